"""Handing an agent the works that are new to it, and the manifests of its own works."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import orjson
from sqlalchemy import Text, bindparam, cast, or_, select, update

from fleet_api.base import LENIENT
from fleet_api.identity import Identity
from fleet_api.protocol import STEPS_FEATURE, PendingRequest, Position, SyncReply, SyncRequest, Work, WorkResource
from fleet_api.steps import events_in
from hub.access.agents import AgentRow, find_agent
from hub.store import blobs
from hub.store.rows import Projection, computed, outer
from hub.store.schema import BindingRow, BlobRow, HubRow, LeaseRow, MemberRow, RequestRow, ResourceRow
from hub.store.transaction import Txn

# Small works carry their small manifests. For the rest the agent asks, so that no sync keeps the others waiting.
_INLINE_RESOURCES, _INLINE_BLOB_BYTES, _INLINE_TOTAL_BYTES = 20, 16 * 1024, 1024 * 1024
_BLOB_REPLY_BYTES = 4 * 1024 * 1024


class _WorkRow(Projection):
    """A work and one of its resources. The resource's columns are NULL for a work that has none."""

    work_id = BindingRow.id
    generation = BindingRow.generation
    sequence = BindingRow.sequence
    spec = computed(cast(BindingRow.work, Text))  # left as JSON, since every row repeats it
    id = outer(ResourceRow.id)
    key = ResourceRow.key
    version = ResourceRow.version
    desired = ResourceRow.desired
    step = ResourceRow.step
    keep = ResourceRow.keep
    last_applied = ResourceRow.last_applied
    unconfirmed = ResourceRow.unconfirmed
    uid = ResourceRow.uid
    origin = ResourceRow.origin
    fingerprint = computed(ResourceRow.state["fingerprint"].as_string())
    blocked_by = ResourceRow.blocked_by
    pending = ResourceRow.pending
    inline_manifest = outer(BlobRow.sealed)


_SMALL_AND_DUE = (
    (BlobRow.digest == ResourceRow.desired)
    & (BindingRow.resource_count <= _INLINE_RESOURCES)
    & ResourceRow.pending
    & ResourceRow.desired.is_distinct_from(ResourceRow.last_applied)
    & (BlobRow.size <= _INLINE_BLOB_BYTES)
)
# One statement, so that a work and its resources are of the same generation.
_WORKS = (
    _WorkRow.query()
    .outerjoin_from(BindingRow, ResourceRow)
    .outerjoin_from(ResourceRow, BlobRow, _SMALL_AND_DUE)
    .where(BindingRow.member_id == bindparam("member"), BindingRow.cursor > bindparam("after"))
    .order_by(BindingRow.id, ResourceRow.id)
)
_REQUESTS = select(RequestRow.id, RequestRow.kind).where(
    RequestRow.member_id == bindparam("member"), RequestRow.cursor > bindparam("after"), RequestRow.answer.is_(None)
)
_BEHIND = LeaseRow.member_id == bindparam("member"), LeaseRow.delivered < bindparam("cursor")
_DELIVERED = update(LeaseRow.__table__).where(*_BEHIND).values({LeaseRow.delivered: bindparam("cursor")})
_NAMED_BY_ITS_WORK = [
    BlobRow.digest.in_(select(column).where(ResourceRow.member_id == bindparam("member")))
    for column in (ResourceRow.desired, ResourceRow.last_applied, ResourceRow.unconfirmed)
]
_OWN_SIZES = select(BlobRow.digest, BlobRow.size).where(
    BlobRow.digest.in_(bindparam("digests", expanding=True)), or_(*_NAMED_BY_ITS_WORK)
)


@dataclass(frozen=True)
class SyncResponse:
    member_id: int
    position: tuple[int, int]
    """The epoch and the cursor."""
    content: bytes
    """A SyncReply, as JSON."""
    may_wait: bool
    """The agent would learn nothing from it, so the hub can wait for a change first."""


def respond(txn: Txn, agent: AgentRow, request: SyncRequest, *, may_wait: bool) -> SyncResponse:
    """`request.held` is how far the agent has read. It gets the works published after that, or else all of them."""
    read, is_held = request.held, agent.hold is not None
    reply = SyncReply(
        hub_id=agent.hub_id,
        member=agent.name,
        position=Position(epoch=agent.epoch, cursor=agent.cursor),
        lease_seconds=txn.lease_seconds,
        hold=agent.hold,
        full=read.epoch != agent.epoch or read.cursor > agent.cursor or is_held != request.holding,
    )
    inline: dict[str, orjson.Fragment] = {}
    if reply.full or read.cursor != agent.cursor:
        may_wait, after = False, 0 if reply.full else read.cursor
        rows = txn.rows(_WORKS, member=agent.id, after=after)
        reply.works = [_work(list(group)) for _, group in groupby(rows, key=lambda row: row.work_id)]
        if STEPS_FEATURE not in request.features:
            # It would apply everything at once. The member task is about to say so, or to send what it can do.
            reply.works = [work for work in reply.works if not work.ordered]
        inline = _inline_manifests(txn, rows)
        if agent.has_requests and not is_held:
            found = txn.tuples(_REQUESTS, member=agent.id, after=after)
            reply.requests = [PendingRequest(id=id, kind=kind) for id, kind in found]
            reply.previews = [each.id for each in reply.requests if each.kind == "Preview"]
        if agent.delivered_cursor < agent.cursor and not is_held:
            txn.execute(_DELIVERED, member=agent.id, cursor=agent.cursor)
    # The manifests are JSON already, so they are put in without being parsed.
    content = orjson.dumps({**reply.to_json(), "blobs": inline})
    return SyncResponse(agent.id, (agent.epoch, agent.cursor), content, may_wait)


def _work(rows: Sequence[_WorkRow]) -> Work:
    first = rows[0]
    resources = [_resource(row, row.id) for row in rows if row.id is not None]
    numbers = {"id": first.work_id, "generation": first.generation, "sequence": first.sequence}
    return Work.model_validate({**orjson.loads(first.spec), **numbers, "resources": resources}, context=LENIENT)


def _resource(row: _WorkRow, id: int) -> WorkResource:
    group, kind, namespace, name = Identity.parse(row.key)
    return WorkResource(
        id=id,
        group=group,
        version=row.version,
        kind=kind,
        namespace=namespace,
        name=name,
        digest=row.desired,
        step=row.step,
        hook=events_in(row.key) or None,
        keep=row.keep,
        last_applied=row.last_applied,
        unconfirmed=row.unconfirmed,
        uid=row.uid,
        origin=row.origin,
        fingerprint=row.fingerprint,
        blocked_by=row.blocked_by,
        pending=row.pending,
    )


def _inline_manifests(txn: Txn, rows: Sequence[_WorkRow]) -> dict[str, orjson.Fragment]:
    inline, bytes_left = {}, _INLINE_TOTAL_BYTES
    for row in rows:
        if row.inline_manifest and row.desired and bytes_left > 0 and row.desired not in inline:
            content = txn.keyring.open(row.inline_manifest, row.desired)
            inline[row.desired], bytes_left = orjson.Fragment(content), bytes_left - len(content)
    return inline


def own_blobs(txn: Txn, token: str, digests: Sequence[str]) -> bytes:
    """A JSON object of manifests by digest, in the order asked. Another member's digest is treated as unknown."""
    sizes = dict(txn.tuples(_OWN_SIZES, member=find_agent(txn, token).id, digests=list(digests)))
    chosen: list[str] = []
    total = 0
    for digest in filter(sizes.__contains__, digests):
        total += sizes[digest]
        if chosen and total > _BLOB_REPLY_BYTES:
            break
        chosen.append(digest)
    contents = blobs.read(txn, chosen)
    return orjson.dumps({digest: orjson.Fragment(contents[digest]) for digest in chosen})


def positions(txn: Txn) -> dict[int, tuple[int, int]]:
    """Every member's epoch and cursor, for waking the agents whose hint was lost."""
    epoch = txn.one(HubRow.query()).epoch
    return {id: (epoch, cursor) for id, cursor in txn.tuples(select(MemberRow.id, MemberRow.cursor))}
