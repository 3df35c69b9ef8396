"""What an agent may read: the manifests of its own work, and its own previews."""

from __future__ import annotations

from collections.abc import Sequence

import orjson
from sqlalchemy import bindparam, or_, select

from hub.errors import NotFoundError
from hub.services.agents.identity import find_agent
from hub.store import blobs, schema
from hub.store.schema import previews, resources
from hub.store.transaction import Txn

_REPLY_BYTES = 4 * 1024 * 1024
_blob = schema.blobs.c
_NAMED = [
    select(column).where(resources.c.member_id == bindparam("member"))
    for column in resources.c["desired", "last_applied", "unconfirmed"]
]
_OWN_SIZES = select(_blob.digest, _blob.size).where(
    _blob.digest.in_(bindparam("digests", expanding=True)), or_(*map(_blob.digest.in_, _NAMED))
)


def own_blobs(txn: Txn, token: str, digests: Sequence[str]) -> bytes:
    """A JSON object of manifests by digest, in the order asked. Another member's digest is treated as unknown."""
    agent = find_agent(txn, token)
    sizes = dict(txn.all(_OWN_SIZES, member=agent.id, digests=list(digests)))
    chosen: list[str] = []
    total = 0
    for digest in filter(sizes.__contains__, digests):
        total += sizes[digest]
        if chosen and total > _REPLY_BYTES:
            break
        chosen.append(digest)
    contents = blobs.read(txn, chosen)
    return orjson.dumps({digest: orjson.Fragment(contents[digest]) for digest in chosen})


def own_preview(txn: Txn, token: str, id: int) -> bytes:
    own = previews.c.id == id, previews.c.member_id == find_agent(txn, token).id
    digest = txn.scalar(select(previews.c.request).where(*own))
    if digest is None:
        raise NotFoundError(f"This member has no preview {id}. It may have timed out.")
    return blobs.read(txn, [digest])[digest]
