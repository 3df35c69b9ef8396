"""Decrypting and encrypting with the real sops. The plaintext passes through pipes, and is never in a file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleet_api.errors import InputError
from fleet_api.manifests import sops
from fleet_api.manifests.documents import read_stream
from fleet_api.sources.programs import Caps, ProgramResult, run

_Format = Literal["yaml", "json", "binary", "dotenv", "ini"]
_CAPS = Caps(seconds=60, cpu_seconds=60)
_NO_KEY, _CHANGED = (111, 128), (24, 25, 51, 52)
_AGE_METADATA = re.compile(
    r"age|key_groups|shamir_threshold|lastmodified|version|mac(_only_encrypted)?|(un)?encrypted_\w+"
)
_OTHER_KEY_LINE = re.compile(r"(kms|kv|vault|pgp)__(list|map)_", re.IGNORECASE)


@dataclass(frozen=True)
class AgeKey:
    """A repository's key. sops gets nothing else, and so cannot use the hub's own keys or cloud credentials."""

    text: str | None = field(repr=False)


def decrypted(data: bytes, path: str, key: AgeKey | None = None) -> bytes:
    """Any other file comes back as it is. Without `key`, sops finds the user's keys in its usual ways."""
    if b"ENC[AES256_GCM," not in data or not sops.is_encrypted_file(data):
        return data
    # sops reads neither a byte order mark nor, in a dotenv file, Windows line ends.
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if (format := _format(text, path)) is None:
        return data
    if key and not key.text:
        raise InputError(f"{path}: this is encrypted with SOPS, and the repository has no --sops-age-key-file.")
    environment = {"SOPS_AGE_KEY": key.text or "", "HOME": os.devnull} if key else None
    given = _with_age_only(text, format) if key else text
    result = _sops(["decrypt", f"--input-type={format}", f"--output-type={format}"], given.encode(), environment)
    if result.succeeded:
        return result.output
    # sops's own message can hold a hash of the values.
    cause = "sops cannot read it"
    if result.status in _NO_KEY:
        cause = "the repository's age key does not open it" if key else "you have no key for it (SOPS_AGE_KEY_FILE)"
    elif result.status in _CHANGED:
        cause = "it was edited without sops afterwards, so its MAC does not match"
    raise InputError(f"{path}: this is encrypted with SOPS, and {cause}. Check it with: sops -d FILE")


def _format(text: str, path: str) -> _Format | None:
    """By its content, since names such as db.env.enc are common. None if fleethub is not to decrypt it."""
    if re.search(r"^sops_mac=", text, re.MULTILINE):
        return "dotenv"
    if re.search(r"^\[sops\]$", text, re.MULTILINE):
        return "ini"
    contents = [document.content for document in read_stream(text.encode(), path)]
    match contents:
        case [{"sops": {"mac": _}} as first, *_] if not all(map(sops.is_made_for_ciphertext, contents)):
            if len(contents) > 1 or not re.match(r'\s*\{\s*"', text):
                return "yaml"
            whole = first.keys() == {"data", "sops"} and isinstance(first["data"], str)
            return "binary" if whole and not path.endswith(".json") else "json"
    return None


def _with_age_only(text: str, format: _Format) -> str:
    """A file also names the Vault or KMS servers that hold its key, and sops would call them from the hub.

    The MAC does not cover that list.
    """
    if format in ("dotenv", "ini"):
        return "\n".join(line for line in text.split("\n") if not _OTHER_KEY_LINE.search(line))
    if format == "yaml":
        return _yaml_with_age_only(text)
    try:
        content = json.loads(text)
    except ValueError:
        return ""
    # Go reads JSON keys in any case.
    values = {key: value for key, value in content.items() if key.casefold() != "sops"}
    return json.dumps({**values, "sops": _age_metadata(content["sops"])})


def _yaml_with_age_only(text: str) -> str:
    """It works on nodes, since the MAC covers each value as sops's own parser reads it."""
    import yaml  # here, so that commands that read no YAML start sooner

    documents = list(yaml.compose_all(text, yaml.CSafeLoader))
    metadata = yaml.compose(json.dumps(_age_metadata(read_stream(text.encode(), "")[0].content["sops"])))
    for document in documents:
        if isinstance(document, yaml.MappingNode):
            # A tagged key, or a merge, could spell `sops` in a way that only sops sees.
            pairs = [pair for pair in document.value if pair[0].value not in ("sops", "<<")]
            pairs = [pair for pair in pairs if pair[0].tag.endswith((":str", ":int", ":bool", ":float"))]
            document.value = [*pairs, (yaml.compose("sops"), metadata)]
    return yaml.serialize_all(documents, Dumper=yaml.CSafeDumper, allow_unicode=True, width=2**30)


def _age_metadata(metadata: object) -> dict[str, object]:
    given = metadata if isinstance(metadata, dict) else {}
    kept = {key: value for key, value in given.items() if _AGE_METADATA.fullmatch(str(key))}
    if groups := kept.pop("key_groups", None):
        kept["key_groups"] = [_age_metadata(group) for group in groups] if isinstance(groups, list) else []
    return kept


def encrypted(data: bytes, recipient: str, fields: Sequence[str]) -> bytes:
    """A YAML file with the values under these keys encrypted."""
    options = [f"--age={recipient}", f"--encrypted-regex=^({'|'.join(fields)})$", "--input-type=yaml"]
    # Otherwise a .sops.yaml in a folder above would have its say.
    result = _sops([f"--config={os.devnull}", "encrypt", *options, "--output-type=yaml"], data, {"HOME": os.devnull})
    if not result.succeeded:
        raise InputError(
            "sops cannot encrypt to that recipient. Give a public key, as age-keygen -y prints it: age1..."
        )
    return result.output


def _sops(arguments: Sequence[str], data: bytes, environment: Mapping[str, str] | None) -> ProgramResult:
    folder = "/" if environment else None
    return run("sops", [*arguments, "/dev/stdin"], data, environment=environment, folder=folder, caps=_CAPS)
