"""Finding the other placements that are about to change on the members which lose objects.

The reads follow the order in which such a placement gets on, so it is never missed between two of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import bindparam, exists, func, or_, select
from sqlalchemy.orm import aliased

from hub.decisions.revisions.variables import key_of
from hub.features.removals.successors import IS_BEHIND, Losing, query_parameters
from hub.store.forecasts import IS_MADE
from hub.store.inventories import ITS_RENDER
from hub.store.placements import IS_UNPLANNED, load_spec
from hub.store.queue import LAGGING, REPLANNING
from hub.store.schema import (
    UNBUILT,
    BindingRow,
    ForecastRow,
    PlacementRow,
    QueueRow,
    RenderRow,
    ResourceRow,
    RevisionObjectRow,
    RevisionRow,
)
from hub.store.sets import among
from hub.store.transaction import Txn

_JUST_CHANGED = exists().where(QueueRow.kind == "member", among(QueueRow.id, "members"), REPLANNING)
_MAY_SELECT = IS_UNPLANNED | (PlacementRow.wants_members & _JUST_CHANGED)
_IS_SELECTED = BindingRow.deselected_by.is_(None), among(BindingRow.member_id, "members")
_IS_DUE = or_(IS_BEHIND, UNBUILT, BindingRow.relabelled, BindingRow.render_wanted.is_not(None))
_HAS_YET_TO_COME = *_IS_SELECTED, _IS_DUE | BindingRow.failure_reason.is_not(None)
_OBJECTS = exists().where(RevisionObjectRow.revision_id == RevisionRow.id)
_MAY_LIST_ONE = or_(
    _OBJECTS.where(among(RevisionObjectRow.key, "keys")),
    RevisionRow.per_member & _OBJECTS.where(RevisionObjectRow.key.contains("${")),
)
_ITS_LATEST = (RevisionRow.placement_id == PlacementRow.id) & (RevisionRow.number == PlacementRow.revision)
_HAS_WORK_QUEUED = exists().where(QueueRow.kind.in_(("placement", "chart")), QueueRow.id == PlacementRow.id, LAGGING)
_IS_ANOTHER = PlacementRow.id != bindparam("placement"), PlacementRow.deleted_at.is_(None)
_UNDER_WAY = (
    select(PlacementRow.id, _MAY_SELECT, _HAS_WORK_QUEUED)
    .join_from(PlacementRow, RevisionRow, _ITS_LATEST)
    .where(*_IS_ANOTHER, RevisionRow.trial.is_not(None) | _MAY_LIST_ONE)
    .where(_MAY_SELECT | exists().where(BindingRow.placement_id == PlacementRow.id, *_HAS_YET_TO_COME))
)
_HAS_FORECAST = exists().where(
    ForecastRow.placement_id == PlacementRow.id, ForecastRow.member_id == BindingRow.member_id, IS_MADE
)
_TO_COME = (
    select(PlacementRow.id, BindingRow.member_id, BindingRow.waits_for, _HAS_FORECAST)
    .join_from(BindingRow, PlacementRow)
    .where(among(PlacementRow.id, "ids"), *_HAS_YET_TO_COME)
)

_HAS_READ = exists().where(
    BindingRow.placement_id == PlacementRow.id, *_IS_SELECTED, ITS_RENDER, RenderRow.read_digest.is_not(None)
)
_READERS = select(PlacementRow.id, PlacementRow.spec, _HAS_WORK_QUEUED).where(*_IS_ANOTHER, _HAS_READ)
_Earlier, _EarlierObject = aliased(RevisionRow), aliased(RevisionObjectRow)
_REVISION_BEFORE = (
    select(func.max(_Earlier.id))
    .where(_Earlier.placement_id == PlacementRow.id, _Earlier.created_at < bindparam("since"))
    .correlate(PlacementRow)
    .scalar_subquery()
)
_IS_UNCHANGED = exists().where(
    _EarlierObject.revision_id == _REVISION_BEFORE,
    _EarlierObject.key == RevisionObjectRow.key,
    _EarlierObject.digest == RevisionObjectRow.digest,
)
_CHANGED_OBJECTS = (
    select(PlacementRow.id, RevisionObjectRow.key, RevisionRow.created_at, IS_UNPLANNED)
    .join_from(PlacementRow, RevisionRow, _ITS_LATEST)
    .join(RevisionObjectRow, RevisionObjectRow.revision_id == RevisionRow.id)
    .where(PlacementRow.deleted_at.is_(None), RevisionRow.created_at >= bindparam("since"))
    .where(among(RevisionObjectRow.key, "keys"), ~_IS_UNCHANGED)
)
_IS_UNWRITTEN = exists().where(
    ResourceRow.binding_id == BindingRow.id,
    among(ResourceRow.key, "keys"),
    ResourceRow.last_applied.is_distinct_from(ResourceRow.desired),
)
_DELIVERIES = (
    select(PlacementRow.id, BindingRow.member_id, _IS_DUE | _IS_UNWRITTEN)
    .join_from(BindingRow, PlacementRow)
    .where(among(PlacementRow.id, "ids"), *_IS_SELECTED)
)


@dataclass
class UnderWay:
    """A placement that is. Members are given by their ids."""

    id: int
    may_select: bool
    """It has yet to be planned, and so may come to any member."""
    has_work_queued: bool
    """It may be about to get its own render, so no forecast is requested yet."""
    members: set[int] = field(default_factory=set)
    """Those that it has selected and has yet to reach, and those where its values change."""
    lacks_forecast: bool = False
    awaits_inputs: set[int] = field(default_factory=set)
    """Those that have yet to get one of its dependencies, or a change to an object that it takes values from."""
    values_changed_at: dict[int, float] = field(default_factory=dict)
    """By member, when such an object was changed in the placement that has it."""


def placements_under_way(txn: Txn, placement: PlacementRow, losing: Losing, since: float) -> list[UnderWay]:
    """First those that are the likeliest to make a member wait. Changes to values count from `since`."""
    others = {each.id: each for each in _readers_of_changed_values(txn, placement, losing, since)}
    for id, may_select, has_work_queued in txn.tuples(_UNDER_WAY, **query_parameters(placement, losing)):
        other = others.setdefault(id, UnderWay(id, may_select, has_work_queued))
        other.may_select, other.has_work_queued = may_select, has_work_queued
    to_come = txn.tuples(_TO_COME, ids=list(others), members=list(losing)) if others else ()
    for id, member_id, dependency, has_forecast in to_come:
        other = others[id]
        other.members.add(member_id)
        other.awaits_inputs.update([member_id] if dependency else ())
        other.lacks_forecast |= not has_forecast
    return sorted(others.values(), key=lambda each: (not (each.has_work_queued and each.lacks_forecast), each.id))


def _readers_of_changed_values(txn: Txn, placement: PlacementRow, losing: Losing, since: float) -> Iterator[UnderWay]:
    """They get no new revision, and find the change only when they next read the member."""
    members, readers = list(losing), defaultdict[str, list[UnderWay]](list)
    for id, spec, has_work_queued in txn.tuples(_READERS, placement=placement.id, members=members):
        reader = UnderWay(id, may_select=False, has_work_queued=has_work_queued)
        for key in set(map(key_of, load_spec(txn, spec).references)):
            readers[key].append(reader)
    if not (changed := txn.tuples(_CHANGED_OBJECTS, keys=list(readers), since=since) if readers else ()):
        return
    ids, keys = [row[0] for row in changed], [row[1] for row in changed]
    is_due = defaultdict[int, dict[int, bool]](dict)
    for id, member_id, due in txn.tuples(_DELIVERIES, ids=ids, keys=keys, members=members):
        is_due[id][member_id] = due
    for id, key, changed_at, is_unplanned in changed:
        for reader in (each for each in readers[key] if each.id != id):
            for member_id, due in (dict.fromkeys(members, True) if is_unplanned else is_due[id]).items():
                reader.members.add(member_id)
                reader.awaits_inputs.update([member_id] if due else ())
                reader.values_changed_at[member_id] = max(changed_at, reader.values_changed_at.get(member_id, 0))
            yield reader
