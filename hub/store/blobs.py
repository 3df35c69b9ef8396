"""Canonical JSON, compressed, encrypted and stored once under its keyed digest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import orjson
from sqlalchemy import bindparam, delete, exists, select

from hub.errors import ReplacedError
from hub.store.engine import upsert
from hub.store.schema import blobs, hub_state, metadata
from hub.store.transaction import Txn, chunks
from hub.store.vault import DIGEST_KEY, keyed_digest

_WANTED = blobs.c.digest.in_(bindparam("digests", expanding=True))
_PIN = select(blobs.c.digest).where(_WANTED).with_for_update(read=True, key_share=True)
_READ = select(blobs.c.digest, blobs.c.sealed).where(_WANTED)
_UNUSED = [
    ~exists().where(key.parent == blobs.c.digest)
    for table in metadata.sorted_tables
    for key in table.foreign_keys
    if key.references(blobs)
]


def canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def digest_of(txn: Txn, value: Any) -> str:
    return keyed_digest(txn.digest_key, canonical(value))


def put(txn: Txn, contents: Sequence[bytes]) -> list[str]:
    """Store canonical JSON. Blobs that are there already stay locked against collection until the commit."""
    digests = [keyed_digest(txn.digest_key, content) for content in contents]
    missing = dict(zip(digests, contents, strict=True))
    for some in chunks(missing):
        for digest in txn.scalars(_PIN, digests=some):
            del missing[digest]
    for some in chunks(sorted(missing), 500):
        rows = [
            {
                "digest": digest,
                "size": len(missing[digest]),
                "key_id": txn.keyring.ids[0],
                "sealed": txn.keyring.seal(missing[digest], digest),
            }
            for digest in some
        ]
        txn.execute(upsert(txn.dialect, blobs).on_conflict_do_nothing(), rows)
    return digests


def require_same_hub(txn: Txn) -> None:
    """A process keeps the digest key that it started with, and a restore can bring another hub's."""
    sealed = txn.scalar(select(hub_state.c.digest_key))
    if sealed is not None and txn.keyring.open(sealed, DIGEST_KEY) != txn.digest_key:
        raise ReplacedError("The database was restored from another hub's backup. Start this process again.")


def put_value(txn: Txn, value: Any) -> str:
    # Every submission stores its spec this way, so none is filed under the wrong digests.
    require_same_hub(txn)
    return put(txn, [canonical(value)])[0]


def read(txn: Txn, digests: Iterable[str]) -> dict[str, bytes]:
    rows = (row for some in chunks(set(digests)) for row in txn.all(_READ, digests=some))
    return {digest: txn.keyring.open(sealed, digest) for digest, sealed in rows}


def load(txn: Txn, digests: Iterable[str]) -> dict[str, Any]:
    return {digest: orjson.loads(content) for digest, content in read(txn, digests).items()}


def load_value(txn: Txn, digest: str) -> Any:
    return load(txn, [digest])[digest]


def collect(txn: Txn, limit: int = 2000) -> int:
    """Delete blobs that nothing refers to, and return how many."""
    unused = txn.scalars(select(blobs.c.digest).where(*_UNUSED).limit(limit).with_for_update(skip_locked=True))
    # Asked again with the locks held: an upload may have committed since the first statement began.
    return txn.execute(delete(blobs).where(blobs.c.digest.in_(unused), *_UNUSED)).rowcount if unused else 0
