"""Finding the other placements that are about to change, or may change, on the members which lose objects.

The reads follow the order in which such a placement gets on, so it is never missed between two of them.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from sqlalchemy import exists, or_, select

from hub.features.removals.changing_values import changing_values
from hub.features.removals.successors import (
    IS_BEHIND,
    IS_DUE,
    IS_SELECTED,
    MEMBER_JUST_CHANGED,
    Losing,
    query_parameters,
)
from hub.store.inventories import AWAITS_RENDER, MAY_RENDER_AGAIN
from hub.store.placements import IS_UNPLANNED, ITS_LATEST_REVISION, load_spec
from hub.store.queue import LAGGING
from hub.store.schema import (
    BindingRow,
    PlacementRow,
    QueueRow,
    RevisionObjectRow,
    RevisionRow,
)
from hub.store.sets import among
from hub.store.transaction import Txn
from hub.store.values_objects import values_keys

_IS_RENDERED = RevisionRow.trial.is_not(None)
_MAY_SELECT = IS_UNPLANNED | ((PlacementRow.wants_members | _IS_RENDERED) & MEMBER_JUST_CHANGED)
_HAS_YET_TO_COME = IS_DUE | BindingRow.failure_reason.is_not(None)
_MAY_CHANGE = *IS_SELECTED, _HAS_YET_TO_COME | MAY_RENDER_AGAIN
_OBJECTS = exists().where(RevisionObjectRow.revision_id == RevisionRow.id)
_MAY_LIST_ONE = or_(
    _OBJECTS.where(among(RevisionObjectRow.key, "keys")),
    RevisionRow.per_member & _OBJECTS.where(RevisionObjectRow.key.contains("${")),
)
_UNDER_WAY = (
    select(PlacementRow.id, _MAY_SELECT, _IS_RENDERED, PlacementRow.spec)
    .join_from(PlacementRow, RevisionRow, ITS_LATEST_REVISION)
    .where(PlacementRow.deleted_at.is_(None), _IS_RENDERED | _MAY_LIST_ONE)
    .where(_MAY_SELECT | exists().where(BindingRow.placement_id == PlacementRow.id, *_MAY_CHANGE))
)
# Not the placement's own job: two that wait for each other run in one batch, and each would find the other's queued.
_CHART_JOB_IS_QUEUED = exists().where(QueueRow.kind == "chart", QueueRow.id == PlacementRow.id, LAGGING)
_IS_BEING_RENDERED = (AWAITS_RENDER & ~BindingRow.awaits_dependencies) | (IS_BEHIND & _CHART_JOB_IS_QUEUED)
_AWAITS_DEPENDENCY = _HAS_YET_TO_COME & BindingRow.waits_for.is_not(None)
_TO_COME = (
    select(PlacementRow.id, BindingRow.member_id, _AWAITS_DEPENDENCY, _IS_BEING_RENDERED)
    .join_from(BindingRow, PlacementRow)
    .where(among(PlacementRow.id, "ids"), *_MAY_CHANGE)
)


@dataclass
class UnderWay:
    """A placement that is under way. Members are given by their ids."""

    id: int
    may_select: bool
    """It has yet to be planned, and so may come to any member."""
    values_keys: frozenset[str]
    """The objects that it takes values from."""
    values_are_unplanned: bool = False
    """A placement that has one of those has yet to be planned, so no forecast counts."""
    members: set[int] = field(default_factory=set)
    """Those that it has selected and has yet to reach, and those for which it may be rendered again."""
    being_rendered: set[int] = field(default_factory=set)
    """Those that may be about to get their own render, which is as good as a forecast."""
    awaits_dependency: set[int] = field(default_factory=set)
    """Those that have yet to get one of its dependencies."""
    awaits_values: set[int] = field(default_factory=set)
    """Those that have yet to get a change to an object that it takes values from."""
    is_own: bool = False
    """It is the placement that drops the objects. That counts only for the values which it passes on to others."""


def placements_under_way(txn: Txn, placement: PlacementRow, losing: Losing) -> list[UnderWay]:
    """First those that are the likeliest to make a member wait."""
    others = dict[int, UnderWay]()
    for id, may_select, is_rendered, spec in txn.tuples(_UNDER_WAY, **query_parameters(placement, losing)):
        keys = values_keys(load_spec(txn, spec)) if is_rendered else frozenset[str]()
        others[id] = UnderWay(id, may_select and id != placement.id, keys, is_own=id == placement.id)
    if (own := others.pop(placement.id, None)) and own.values_keys and any(it.values_keys for it in others.values()):
        others[own.id] = own
    to_come = txn.tuples(_TO_COME, ids=list(others), members=list(losing)) if others else ()
    for id, member_id, awaits_dependency, is_being_rendered in to_come:
        other = others[id]
        other.members.add(member_id)
        other.awaits_dependency.update([member_id] if awaits_dependency and not other.is_own else ())
        other.being_rendered.update([member_id] if is_being_rendered else ())
    values = changing_values(txn, placement.id, {key for each in others.values() for key in each.values_keys}, losing)
    for other in (each for each in others.values() if each.values_keys):
        changes = (change for key in other.values_keys for change in values.to_come.get(key, ()))
        # A placement reads an object of its own from the manifest.
        other.awaits_values.update(each.member_id for each in changes if each.holder_id != other.id)
        other.values_are_unplanned = not values.unplanned.isdisjoint(other.values_keys)
    return sorted(others.values(), key=lambda each: (not (each.may_select or each.being_rendered), each.id))
