"""Handing an agent the manifests of its own works."""

from __future__ import annotations

from collections.abc import Sequence
from threading import Lock

from cachetools import LRUCache, cached
from sqlalchemy import bindparam, or_, select

from hub.features.access.agents import find_agent
from hub.store import blobs
from hub.store.schema import BlobRow, ResourceRow
from hub.store.sets import among
from hub.store.transaction import Txn

_REPLY_BYTES = 4 * 1024 * 1024
_NAMED_BY_ITS_WORK = [
    BlobRow.digest.in_(select(column).where(ResourceRow.member_id == bindparam("member")))
    for column in (ResourceRow.desired, ResourceRow.last_applied, ResourceRow.unconfirmed)
]
_OWN_SIZES = select(BlobRow.digest, BlobRow.size).where(among(BlobRow.digest, "digests"), or_(*_NAMED_BY_ITS_WORK))


def own_blobs(txn: Txn, token: str, digests: Sequence[str]) -> bytes:
    """A JSON object of manifests by digest, in the order asked. Another member's digest is treated as unknown."""
    sizes = dict(txn.tuples(_OWN_SIZES, member=find_agent(txn, token).id, digests=list(digests)))
    chosen: list[str] = []
    total = 0
    for digest in filter(sizes.__contains__, digests):
        total += sizes[digest]
        if chosen and total > _REPLY_BYTES:
            break
        chosen.append(digest)
    return _reply(txn, tuple(chosen))


# Replies are cached because, in a rollout, one member after another asks for the same manifests.
@cached(
    LRUCache(64 * 1024 * 1024, getsizeof=lambda reply: len(reply) + 4096), key=lambda txn, digests: digests, lock=Lock()
)
def _reply(txn: Txn, digests: tuple[str, ...]) -> bytes:
    contents = blobs.read(txn, digests)
    return b"{%b}" % b",".join(b'"%b":%b' % (digest.encode(), contents[digest]) for digest in digests)
