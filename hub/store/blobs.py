"""Canonical JSON, compressed, encrypted and stored once under its keyed digest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import orjson
from sqlalchemy import bindparam, delete, exists, func, select, update

from fleet_api.base import Manifest
from hub.decisions.revisions.refs import canonical
from hub.decisions.revisions.search_terms import search_terms
from hub.errors import ReplacedError
from hub.store.database import Database
from hub.store.engine import upsert
from hub.store.keyring import DIGEST_KEY
from hub.store.rows import Row
from hub.store.schema import BlobRow, HubRow
from hub.store.sets import among
from hub.store.transaction import Txn, chunks

_RESEALED_AT_ONCE = 25
_WANTED = among(BlobRow.digest, "digests")
_PIN = select(BlobRow.digest).where(_WANTED).with_for_update(read=True, key_share=True)
_READ = select(BlobRow.digest, BlobRow.sealed).where(_WANTED)
_DIGEST_KEY = select(HubRow.digest_key)
_PUT = {each: upsert(each, BlobRow.__table__).on_conflict_do_nothing() for each in ("sqlite", "postgresql")}
_UNUSED = [
    ~exists().where(key.parent == BlobRow.digest)
    for table in Row.metadata.sorted_tables
    for key in table.foreign_keys
    if key.references(BlobRow.__table__)
]
_SET_TERMS = update(BlobRow.__table__).where(BlobRow.digest == bindparam("of")).values(search_terms=bindparam("terms"))
MaskManifest = Callable[[Manifest], Manifest]


def put(txn: Txn, contents: Sequence[bytes], masks: Mapping[bytes, MaskManifest] | None = None) -> list[str]:
    """Store canonical JSON. Blobs that are there already stay locked against collection until the commit.

    Search terms are not encrypted, so those of a manifest are taken from what its entry in `masks` gives.
    """
    digests = [txn.digest_of(content) for content in contents]
    missing = {digest: data for digest, data in zip(digests, contents, strict=True) if digest not in txn.blobs_put}
    txn.blobs_put.update(digests)
    for digest in txn.scalars(_PIN, digests=list(missing)) if missing else ():
        del missing[digest]
    for batch in chunks(sorted(missing.items()), 500):
        rows = [
            {
                "digest": digest,
                "size": len(data),
                "key_id": txn.keyring.ids[0],
                "sealed": txn.keyring.seal(data, digest),
                "search_terms": _terms(data, (masks or {}).get(data)),
            }
            for digest, data in batch
        ]
        txn.connection.execute(_PUT[txn.dialect], rows)
    return digests


def _terms(content: bytes, mask: MaskManifest | None) -> str:
    terms = search_terms(content)
    return search_terms(canonical(mask(orjson.loads(content)))) if terms and mask else terms


def mask_search_terms(txn: Txn, digests: Iterable[str], mask: MaskManifest) -> None:
    """Rewrites the search terms of manifests that were stored before it was known what is secret in them."""
    if rows := [{"of": digest, "terms": _terms(data, mask)} for digest, data in sorted(read(txn, digests).items())]:
        txn.connection.execute(_SET_TERMS, rows)


def require_same_hub(txn: Txn) -> None:
    """Raises ReplacedError if a restore has brought another hub's digest key since this process started."""
    if txn.is_same_hub:
        return
    sealed = txn.scalar(_DIGEST_KEY)
    if sealed is not None and txn.keyring.open(sealed, DIGEST_KEY) != txn.digest_key:
        raise ReplacedError("The database was restored from another hub's backup. Start this process again.")
    txn.is_same_hub = True


def put_value(txn: Txn, value: object) -> str:
    # Every submission stores its spec this way, so none is filed under the wrong digests.
    require_same_hub(txn)
    return put(txn, [canonical(value)])[0]


def read(txn: Txn, digests: Iterable[str]) -> dict[str, bytes]:
    rows = txn.tuples(_READ, digests=wanted) if (wanted := list(set(digests))) else ()
    return {digest: txn.keyring.open(sealed, digest) for digest, sealed in rows}


def load_manifests(txn: Txn, digests: Iterable[str]) -> dict[str, Manifest]:
    return {digest: orjson.loads(content) for digest, content in read(txn, digests).items()}


def collect(txn: Txn, limit: int = 2000) -> int:
    """Delete blobs that nothing refers to, and return how many."""
    unused = txn.scalars(select(BlobRow.digest).where(*_UNUSED).limit(limit).with_for_update(skip_locked=True))
    # Asked again now that they are locked: an upload may have committed since the first statement began.
    return txn.execute(delete(BlobRow).where(BlobRow.digest.in_(unused), *_UNUSED)) if unused else 0


def rotate(database: Database) -> tuple[int, int]:
    """Encrypt everything anew with the first key. Digests stay as they are, so no member notices.

    Returns how many blobs were done, and how many have been stored with another key meanwhile. Each short transaction
    stands alone, so it can be interrupted and run again.
    """
    done, after = 0, ""
    while digests := database.write(_reseal_blobs, after):
        done, after = done + len(digests), digests[-1]
    database.write(_reseal_digest_key)
    behind = select(func.count()).where(BlobRow.key_id != database.keyring.ids[0])
    return done, database.read(lambda txn: txn.scalar(behind)) or 0


def _reseal_blobs(txn: Txn, after: str) -> Sequence[str]:
    keyring = txn.keyring
    old = BlobRow.query().where(BlobRow.digest > after, BlobRow.key_id != keyring.ids[0])
    rows = txn.rows(old.order_by(BlobRow.digest).limit(_RESEALED_AT_ONCE))
    for row in rows:
        sealed = keyring.seal(keyring.open(row.sealed, row.digest), row.digest)
        txn.execute(update(BlobRow).where(BlobRow.digest == row.digest).values(key_id=keyring.ids[0], sealed=sealed))
    return [row.digest for row in rows]


def _reseal_digest_key(txn: Txn) -> None:
    hub = txn.one(HubRow.query().with_for_update())
    sealed = txn.keyring.seal(txn.keyring.open(hub.digest_key, DIGEST_KEY), DIGEST_KEY)
    txn.update(HubRow, {hub.id: {HubRow.digest_key: sealed}})
