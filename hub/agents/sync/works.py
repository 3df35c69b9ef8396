"""Handing agents the works that are new to them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NamedTuple

import orjson
from sqlalchemy import Text, cast, select, update

from fleet_api.base import LENIENT, Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import STEPS_FEATURE, PendingRequest, Position, SyncReply, SyncRequest, Work, WorkResource
from fleet_api.steps import events_in
from hub.decisions.revisions.operation import events_for_agent
from hub.features.access.agents import AgentRow
from hub.store.resources import ITS_RESOURCES
from hub.store.rows import Projection, computed, outer
from hub.store.schema import BindingRow, BlobRow, HubRow, LeaseRow, MemberRow, RequestRow, ResourceRow
from hub.store.sets import NumbersById, among
from hub.store.transaction import Txn

# Small works carry their small manifests. For the rest the agent asks, so that no sync keeps the others waiting.
_INLINE_RESOURCES, _INLINE_BLOB_BYTES, _INLINE_TOTAL_BYTES = 20, 16 * 1024, 1024 * 1024


class _WorkRow(Projection):
    """A work and one of its resources. The resource's columns are NULL for a work that has none."""

    member_id = BindingRow.member_id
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
    release = ResourceRow.release
    from_helm = ResourceRow.from_helm
    from_crds = ResourceRow.from_crds
    pending = ResourceRow.pending
    inline_manifest = outer(BlobRow.sealed)


_SMALL_AND_DUE = (
    (BlobRow.digest == ResourceRow.desired)
    & (BindingRow.resource_count <= _INLINE_RESOURCES)
    & ResourceRow.pending
    & ResourceRow.desired.is_distinct_from(ResourceRow.last_applied)
    & (BlobRow.size <= _INLINE_BLOB_BYTES)
)
_AFTER, _CURSORS = NumbersById("after"), NumbersById("cursors")
_NEW_WORKS = select(BindingRow.member_id, BindingRow.id, BindingRow.resource_count).where(
    BindingRow.member_id == _AFTER.id, BindingRow.cursor > _AFTER.number
)
# One statement, so that a work and its resources are of the same generation.
_WORKS = (
    _WorkRow.query()
    .outerjoin_from(BindingRow, ResourceRow, ITS_RESOURCES)
    .outerjoin_from(ResourceRow, BlobRow, _SMALL_AND_DUE)
    .where(among(BindingRow.id, "ids"))
    .order_by(BindingRow.id, ResourceRow.id)
)
_REQUESTS = select(RequestRow.member_id, RequestRow.id, RequestRow.kind).where(
    RequestRow.member_id == _AFTER.id, RequestRow.cursor > _AFTER.number, RequestRow.answer.is_(None)
)
_POSITIONS = select(MemberRow.id, select(HubRow.epoch).scalar_subquery(), MemberRow.cursor)
_BEHIND = LeaseRow.member_id == _CURSORS.id, LeaseRow.delivered < _CURSORS.number
_DELIVERED = update(LeaseRow.__table__).where(*_BEHIND).values({LeaseRow.delivered: _CURSORS.number})


@dataclass(frozen=True)
class SyncResponse:
    member_id: int
    position: tuple[int, int]
    """The epoch and the cursor."""
    content: bytes
    """A SyncReply, as JSON."""
    may_wait: bool
    """The agent would learn nothing from it, so the hub can wait for a change first."""


class Syncing(NamedTuple):
    agent: AgentRow
    request: SyncRequest
    may_wait: bool

    @property
    def needs_everything(self) -> bool:
        read, agent = self.request.held, self.agent
        return (
            read.epoch != agent.epoch or read.cursor > agent.cursor or (agent.hold is not None) != self.request.holding
        )

    @property
    def is_behind(self) -> bool:
        return self.needs_everything or self.request.held.cursor != self.agent.cursor


def _after(syncing: Iterable[Syncing]) -> dict[int, int]:
    """`request.held` is how far an agent has read. It gets the works published after that, or else all of them."""
    return {
        each.agent.id: 0 if each.needs_everything else each.request.held.cursor for each in syncing if each.is_behind
    }


def new_works(txn: Txn, syncing: Iterable[Syncing]) -> dict[int, dict[int, int]]:
    """For each member that has any, how many objects each has, by its id."""
    sizes: dict[int, dict[int, int]] = defaultdict(dict)
    for member_id, id, objects in txn.tuples(_NEW_WORKS, after=after) if (after := _after(syncing)) else ():
        sizes[member_id][id] = objects
    return sizes


def respond(txn: Txn, syncing: Sequence[Syncing], works: Mapping[int, Iterable[int]]) -> list[SyncResponse]:
    """For agents of different members, with their `new_works`."""
    rows: dict[int, list[_WorkRow]] = defaultdict(list)
    requests: dict[int, list[PendingRequest]] = defaultdict(list)
    ids = [id for each in syncing for id in works.get(each.agent.id, ())]
    for row in txn.rows(_WORKS, ids=ids) if ids else ():
        rows[row.member_id].append(row)
    acting = [each for each in syncing if each.is_behind and each.agent.hold is None]
    if after := _after(each for each in acting if each.agent.has_requests):
        for member_id, id, kind in txn.tuples(_REQUESTS, after=after):
            requests[member_id].append(PendingRequest(id=id, kind=kind))
    if cursors := {agent.id: agent.cursor for agent, _, _ in acting if agent.delivered_cursor < agent.cursor}:
        txn.execute(_DELIVERED, cursors=cursors)
    open_blob = cache(txn.keyring.open)
    return [
        _response(
            txn, each, rows[each.agent.id], requests[each.agent.id], _inline_manifests(rows[each.agent.id], open_blob)
        )
        for each in syncing
    ]


def _response(
    txn: Txn,
    syncing: Syncing,
    rows: Sequence[_WorkRow],
    requests: list[PendingRequest],
    inline: dict[str, orjson.Fragment],
) -> SyncResponse:
    agent, works = syncing.agent, [_work(list(group)) for _, group in groupby(rows, key=lambda row: row.work_id)]
    reply = SyncReply(
        hub_id=agent.hub_id,
        member=agent.name,
        position=Position(epoch=agent.epoch, cursor=agent.cursor),
        lease_seconds=txn.lease_seconds,
        hold=agent.hold,
        full=syncing.needs_everything,
        # An older agent would apply everything at once. The member task is about to say so, or to send what it can do.
        works=[work for work in works if not work.ordered or STEPS_FEATURE in syncing.request.features],
        requests=requests,
        previews=[each.id for each in requests if each.kind == "Preview"],
    )
    # The manifests are JSON already, so they are put in without being parsed.
    content = orjson.dumps({**reply.to_json(), "blobs": inline})
    return SyncResponse(agent.id, (agent.epoch, agent.cursor), content, syncing.may_wait and not syncing.is_behind)


def _work(rows: Sequence[_WorkRow]) -> Work:
    first = rows[0]
    spec = orjson.loads(first.spec)
    resources = [_resource(row, row.id, spec) for row in rows if row.id is not None]
    numbers = {"id": first.work_id, "generation": first.generation, "sequence": first.sequence}
    return Work.model_validate({**spec, **numbers, "resources": resources}, context=LENIENT)


def _resource(row: _WorkRow, id: int, spec: Manifest) -> WorkResource:
    """`spec` is its work, as it is stored."""
    if events := events_in(row.key):
        installing, moved = row.release in spec.get("installing", ()), spec.get("moved", False)
        events = events_for_agent(events, spec.get("operation", "Upgrade"), installing=installing, moved=moved)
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
        hook=events or None,
        keep=row.keep,
        last_applied=row.last_applied,
        unconfirmed=row.unconfirmed,
        uid=row.uid,
        origin=row.origin,
        fingerprint=row.fingerprint,
        blocked_by=row.blocked_by,
        from_crds=row.from_crds,
        from_helm=(from_helm := row.from_helm and not (row.desired or spec.get("withdrawn"))),
        release=row.release if from_helm else None,
        pending=row.pending,
    )


def _inline_manifests(rows: Sequence[_WorkRow], open_blob: Callable[[bytes, str], bytes]) -> dict[str, orjson.Fragment]:
    inline, bytes_left = {}, _INLINE_TOTAL_BYTES
    for row in rows:
        if row.inline_manifest and row.desired and bytes_left > 0 and row.desired not in inline:
            content = open_blob(row.inline_manifest, row.desired)
            inline[row.desired], bytes_left = orjson.Fragment(content), bytes_left - len(content)
    return inline


def positions(txn: Txn) -> dict[int, tuple[int, int]]:
    """Every member's epoch and cursor, for waking the agents whose hint was lost."""
    return {id: (epoch, cursor) for id, epoch, cursor in txn.tuples(_POSITIONS)}
