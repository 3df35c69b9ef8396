"""Encrypting what is stored anew with the first key. Digests stay as they are, so no member notices."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select, update

from hub.store.database import Database
from hub.store.schema import blobs, hub_state
from hub.store.transaction import Txn
from hub.store.vault import DIGEST_KEY

_BATCH = 25
_RESEAL = update(blobs).where(blobs.c.digest == bindparam("row_digest"))


def rotate(database: Database) -> tuple[int, int]:
    """Returns how many blobs were encrypted anew, and how many have been stored with another key meanwhile.

    Each short transaction stands alone, so it can be interrupted and run again.
    """
    done, after = 0, ""
    while digests := database.write(_reseal_blobs, after):
        done, after = done + len(digests), digests[-1]
    database.write(_reseal_digest_key)
    behind = select(func.count()).where(blobs.c.key_id != database.keyring.ids[0])
    return done, database.read(lambda txn: txn.scalar(behind))


def _reseal_blobs(txn: Txn, after: str) -> Sequence[str]:
    keyring = txn.keyring
    old = select(blobs.c.digest, blobs.c.sealed).where(blobs.c.digest > after, blobs.c.key_id != keyring.ids[0])
    rows = txn.all(old.order_by(blobs.c.digest).limit(_BATCH))
    for digest, sealed in rows:
        fresh = keyring.seal(keyring.open(sealed, digest), digest)
        txn.execute(_RESEAL, {"row_digest": digest, "key_id": keyring.ids[0], "sealed": fresh})
    return [digest for digest, _ in rows]


def _reseal_digest_key(txn: Txn) -> None:
    key = txn.keyring.open(txn.scalar(select(hub_state.c.digest_key).with_for_update()), DIGEST_KEY)
    txn.execute(update(hub_state).values(digest_key=txn.keyring.seal(key, DIGEST_KEY)))
