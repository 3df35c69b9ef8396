"""Finding the other placements that are about to change on the members which lose objects.

The reads follow the order in which such a placement gets on, so it is never missed between two of them.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from sqlalchemy import bindparam, exists, or_, select

from hub.features.removals.changing_values import changing_values
from hub.features.removals.successors import IS_DUE, IS_SELECTED, Losing, query_parameters
from hub.store.forecasts import IS_MADE
from hub.store.placements import IS_UNPLANNED
from hub.store.queue import LAGGING, REPLANNING
from hub.store.schema import (
    BindingRow,
    ForecastRow,
    PlacementRow,
    QueueRow,
    RevisionObjectRow,
    RevisionRow,
)
from hub.store.sets import among
from hub.store.transaction import Txn

_JUST_CHANGED = exists().where(QueueRow.kind == "member", among(QueueRow.id, "members"), REPLANNING)
_MAY_SELECT = IS_UNPLANNED | (PlacementRow.wants_members & _JUST_CHANGED)
_HAS_YET_TO_COME = *IS_SELECTED, IS_DUE | BindingRow.failure_reason.is_not(None)
_OBJECTS = exists().where(RevisionObjectRow.revision_id == RevisionRow.id)
_MAY_LIST_ONE = or_(
    _OBJECTS.where(among(RevisionObjectRow.key, "keys")),
    RevisionRow.per_member & _OBJECTS.where(RevisionObjectRow.key.contains("${")),
)
_ITS_LATEST = (RevisionRow.placement_id == PlacementRow.id) & (RevisionRow.number == PlacementRow.revision)
_HAS_WORK_QUEUED = exists().where(QueueRow.kind.in_(("placement", "chart")), QueueRow.id == PlacementRow.id, LAGGING)
_IS_CHANGING = (RevisionRow.trial.is_not(None) | _MAY_LIST_ONE) & (
    _MAY_SELECT | exists().where(BindingRow.placement_id == PlacementRow.id, *_HAS_YET_TO_COME)
)
_UNDER_WAY = (
    select(PlacementRow.id, _MAY_SELECT, _HAS_WORK_QUEUED)
    .join_from(PlacementRow, RevisionRow, _ITS_LATEST)
    .where(PlacementRow.id != bindparam("placement"), PlacementRow.deleted_at.is_(None))
    .where(_IS_CHANGING | among(PlacementRow.id, "readers"))
)
_HAS_FORECAST = exists().where(
    ForecastRow.placement_id == PlacementRow.id, ForecastRow.member_id == BindingRow.member_id, IS_MADE
)
_TO_COME = (
    select(PlacementRow.id, BindingRow.member_id, BindingRow.waits_for, _HAS_FORECAST)
    .join_from(BindingRow, PlacementRow)
    .where(among(PlacementRow.id, "ids"), *_HAS_YET_TO_COME)
)


@dataclass
class UnderWay:
    """A placement that is under way. Members are given by their ids."""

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
    """By member, the time of the last such change."""


def placements_under_way(txn: Txn, placement: PlacementRow, losing: Losing, since: float) -> list[UnderWay]:
    """First those that are the likeliest to make a member wait. Changes to values count from `since`."""
    changes = changing_values(txn, placement.id, losing, since)
    rows = txn.tuples(_UNDER_WAY, readers=list(changes), **query_parameters(placement, losing))
    others = {row[0]: UnderWay(*row) for row in rows}
    for other in others.values():
        for member_id, _, has_arrived, time in changes.get(other.id, ()):
            other.members.add(member_id)
            other.awaits_inputs.update(() if has_arrived else [member_id])
            other.values_changed_at[member_id] = max(time, other.values_changed_at.get(member_id, 0))
    to_come = txn.tuples(_TO_COME, ids=list(others), members=list(losing)) if others else ()
    for id, member_id, dependency, has_forecast in to_come:
        other = others[id]
        other.members.add(member_id)
        other.awaits_inputs.update([member_id] if dependency else ())
        other.lacks_forecast |= not has_forecast
    return sorted(others.values(), key=lambda each: (not (each.has_work_queued and each.lacks_forecast), each.id))
