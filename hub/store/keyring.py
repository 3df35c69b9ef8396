"""Encryption at rest, and the keyed digest that addresses a blob."""

from __future__ import annotations

import base64
import hashlib
import hmac
import secrets

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fleet_api.errors import FleethubError

DIGEST_KEY = "digest key"
_ID_BYTES, _NONCE_BYTES = 4, 12


class MissingKeyError(FleethubError):
    def __init__(self, key_id: str) -> None:
        super().__init__(
            f"The database holds data encrypted with key {key_id}, which is not among this process's keys. "
            "Add that key to FLEETHUB_ENCRYPTION_KEYS."
        )
        self.key_id = key_id


def new_key() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


class Keyring:
    """The hub's encryption keys, of which the first encrypts and any decrypts.

    Sealed data is the key's id, a nonce, and AES-GCM over zstd.
    """

    def __init__(self, keys: str, source: str = "FLEETHUB_ENCRYPTION_KEYS") -> None:
        self._ciphers: dict[str, AESGCM] = {}
        for number, text in enumerate(keys.replace(",", " ").split() or [""], 1):
            try:
                key = base64.urlsafe_b64decode(text + "==")
            except ValueError:
                key = b""
            if len(key) != 32:
                raise FleethubError(
                    f"Key {number} in {source} is not 32 bytes in base64, as fleethub keys generate prints them."
                )
            self._ciphers[hmac.digest(key, b"key id", "sha256")[:_ID_BYTES].hex()] = AESGCM(key)
        self.ids = list(self._ciphers)

    def seal(self, data: bytes, name: str) -> bytes:
        """Compresses and encrypts `data`. `name` is authenticated too, so one row cannot stand in for another."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        encrypted = self._ciphers[self.ids[0]].encrypt(nonce, zstandard.compress(data), name.encode())
        return bytes.fromhex(self.ids[0]) + nonce + encrypted

    def open(self, sealed: bytes, name: str) -> bytes:
        key_id, start = sealed[:_ID_BYTES].hex(), _ID_BYTES + _NONCE_BYTES
        if key_id not in self._ciphers:
            raise MissingKeyError(key_id)
        try:
            compressed = self._ciphers[key_id].decrypt(sealed[_ID_BYTES:start], sealed[start:], name.encode())
        except InvalidTag:
            raise FleethubError(f"The stored data named {name} is damaged. Restore it from a backup.") from None
        return zstandard.decompress(compressed)


def keyed_digest(key: bytes, data: bytes) -> str:
    """The digest of `data` under a key. A plain hash would let anyone who sees it guess a weak Secret."""
    return hmac.new(key, data, hashlib.sha256).hexdigest()[:32]
