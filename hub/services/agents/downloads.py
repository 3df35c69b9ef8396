"""What an agent may read: the manifests of its own work, and its own previews."""

from __future__ import annotations

from collections.abc import Sequence

import orjson
from sqlalchemy import select

from hub.errors import NotFoundError
from hub.services.agents.identity import find_agent
from hub.store import blobs, schema
from hub.store.schema import previews, resources
from hub.store.transaction import Txn

_REPLY_BYTES = 4 * 1024 * 1024


def own_blobs(txn: Txn, token: str, digests: Sequence[str]) -> bytes:
    """A JSON object of manifests by digest. Another member's digest is treated as unknown."""
    agent = find_agent(txn, token)
    named = select(resources.c.desired, resources.c.last_applied, resources.c.unconfirmed)
    own = {digest for row in txn.all(named.where(resources.c.member_id == agent.id)) for digest in row}
    sized = select(schema.blobs.c.digest, schema.blobs.c.size).where(schema.blobs.c.digest.in_(own & set(digests)))
    sizes = dict(txn.all(sized))
    chosen: list[str] = []
    total = 0
    for digest in filter(sizes.__contains__, digests):
        total += sizes[digest]
        if chosen and total > _REPLY_BYTES:
            break
        chosen.append(digest)
    return orjson.dumps({digest: orjson.Fragment(content) for digest, content in blobs.read(txn, chosen).items()})


def own_preview(txn: Txn, token: str, id: int) -> bytes:
    own = previews.c.id == id, previews.c.member_id == find_agent(txn, token).id
    digest = txn.scalar(select(previews.c.request).where(*own))
    if digest is None:
        raise NotFoundError(f"This member has no preview {id}. It may have timed out.")
    return blobs.read(txn, [digest])[digest]
