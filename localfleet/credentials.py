"""A control plane's certificates, keys, tokens and kubeconfigs."""

import base64
import csv
import datetime
import ipaddress
import secrets
from collections.abc import Sequence
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from fleet_api.context import write_private

ADMIN_USER = "admin"
AGENT_USER = "fleethub-agent"
COMPONENT_USER = "control-plane"


class Credentials:
    """Made on first use and kept in `directory`. Every user is a cluster administrator."""

    def __init__(self, directory: Path, server_names: Sequence[str]) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.ca_certificate = directory / "ca.crt"
        self.server_certificate = directory / "server.crt"
        self.server_key = directory / "server.key"
        self.service_account_key = directory / "service-account.key"
        self.token_file = directory / "tokens.csv"

        ca_key = _key(directory / "ca.key")
        _key(self.service_account_key)
        if not self.ca_certificate.exists():
            write_private(self.ca_certificate, _certificate(ca_key, ca_key, []))
        # Issued anew each time, since the names may have changed.
        write_private(self.server_certificate, _certificate(_key(self.server_key), ca_key, server_names))
        if not self.token_file.exists():
            users = (ADMIN_USER, AGENT_USER, COMPONENT_USER)
            rows = [f"{secrets.token_hex(24)},{user},{user},system:masters\n" for user in users]
            write_private(self.token_file, "".join(rows))
        self.tokens = {user: token for token, user, *_ in csv.reader(self.token_file.read_text().splitlines())}

    def kubeconfig(self, name: str, url: str, token: str) -> str:
        """The text of a kubeconfig that needs no other file."""
        authority = base64.b64encode(self.ca_certificate.read_bytes()).decode()
        return yaml.safe_dump(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority-data": authority}}],
                "users": [{"name": name, "user": {"token": token}}],
                "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
                "current-context": name,
            }
        )


def _key(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        write_private(path, pem.decode())
    key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _certificate(key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey, names: Sequence[str]) -> str:
    is_ca = key is ca_key
    issuer = x509.Name.from_rfc4514_string("CN=fleethub local CA")
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    # Python 3.13 refuses a chain without key usages and key identifiers.
    builder = (
        x509.CertificateBuilder()
        .subject_name(issuer if is_ca else x509.Name.from_rfc4514_string("CN=kube-apiserver"))
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=3650 if is_ca else 365))
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
    )
    if not is_ca:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_alternative_name, names)), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
