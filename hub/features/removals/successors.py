"""Placements that are about to take over what this one gives up, as after a rename or when a file has moved.

Without a wait for them, the object would be deleted and created again, and would lose its data.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import bindparam, exists, or_, select

from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects
from hub.store.inventories import Inventory
from hub.store.placements import IS_UNPLANNED, load_spec
from hub.store.queue import REPLANNING
from hub.store.schema import (
    UNBUILT,
    BindingRow,
    MemberRow,
    PlacementRow,
    QueueRow,
    RepositoryRow,
    ResourceRow,
)
from hub.store.sets import among
from hub.store.transaction import Txn

RECHECK_SECONDS = 1
_UNSCHEDULED = PlacementRow.observed_generation != PlacementRow.generation
IS_BEHIND = BindingRow.built_revision.is_distinct_from(PlacementRow.revision)
IS_DUE = or_(IS_BEHIND, UNBUILT, BindingRow.relabelled, BindingRow.render_wanted.is_not(None))
IS_SELECTED = BindingRow.deselected_by.is_(None), among(BindingRow.member_id, "members")
MEMBER_JUST_CHANGED = exists().where(QueueRow.kind == "member", among(QueueRow.id, "members"), REPLANNING)
"""The placements that this concerns have yet to be told."""
_AWAITED = BindingRow.placement_id == PlacementRow.id, BindingRow.deselected_by.is_(None), IS_BEHIND
_CLAIMED = select(ResourceRow.member_id, ResourceRow.key).where(
    among(ResourceRow.member_id, "members"),
    among(ResourceRow.key, "keys"),
    ResourceRow.placement_id != bindparam("placement"),
    ResourceRow.desired.is_not(None),
    ResourceRow.claims,
)
_BLOCKED_BY = select(ResourceRow.member_id, ResourceRow.key).where(
    ResourceRow.blocked_by == bindparam("name"), ResourceRow.desired.is_not(None)
)
_IS_BEING_SYNCED = exists().where(
    RepositoryRow.name == PlacementRow.repository, ~RepositoryRow.complete, RepositoryRow.error.is_(None)
)
_IS_CHANGING = or_(
    IS_UNPLANNED,
    _IS_BEING_SYNCED,
    IS_BEHIND,
    UNBUILT,
    BindingRow.deselected_by.is_not(None),
    PlacementRow.deleted_at.is_not(None),
)
_OWNERS = (
    select(_IS_CHANGING, PlacementRow.removal)
    .join_from(ResourceRow, PlacementRow, PlacementRow.name == ResourceRow.blocked_by)
    .join(BindingRow, (BindingRow.placement_id == PlacementRow.id) & (BindingRow.member_id == ResourceRow.member_id))
    .where(ResourceRow.placement_id == bindparam("id"), ResourceRow.blocked_by.is_not(None))
    .where(_IS_CHANGING | PlacementRow.removal.is_not(None))
)
Fleet = Sequence[tuple[Inventory, MemberObjects]]
Losing = Mapping[int, tuple[Inventory, MemberObjects]]
"""The members that drop objects, by id."""


def awaited_releases(txn: Txn, spec: PlacementSpec, members: Collection[str]) -> dict[str, str]:
    """By member, what its withdrawal waits for. Without the wait, the release would be deleted and installed again."""
    releases, waits = _releases(spec), dict[str, str]()
    under_way = PlacementRow.query().where(PlacementRow.deleted_at.is_(None), _UNSCHEDULED | exists().where(*_AWAITED))
    for other in txn.rows(under_way) if releases and members else ():
        if shared := releases & _releases(load_spec(txn, other.spec)):
            selected = select(MemberRow.name).select_from(PlacementRow).join(BindingRow).join(MemberRow)
            scheduled = other.observed_generation == other.generation
            names = txn.scalars(selected.where(PlacementRow.id == other.id, *_AWAITED)) if scheduled else members
            waits |= dict.fromkeys(names, f"another placement, which is about to take over the release {min(shared)}")
    return {member: cause for member, cause in waits.items() if member in members}


def _releases(spec: PlacementSpec) -> set[str]:
    return {f"{each.namespace}/{each.release_name}" for each in spec.helm_sources}


def blocked_claims(txn: Txn, placement: PlacementRow, fleet: Fleet) -> KeysByMember:
    """By member, the dropped objects for which another placement's claim waits."""
    losing, blocked = losing_members(fleet), dict[str, Keys]()
    for member_id, key in txn.tuples(_BLOCKED_BY, name=placement.name) if losing else ():
        if member_id in losing and key in (objects := losing[member_id][1]).dropped:
            blocked[objects.member] = blocked.get(objects.member, NO_KEYS) | {key}
    return blocked


def is_blocked_for_now(txn: Txn, placement: PlacementRow) -> bool:
    """Whether the owner of an object that this placement wants may be about to give it up."""
    with txn.every_row():
        owners = txn.tuples(_OWNERS, id=placement.id)
    return any(is_changing or (removal and removal.in_doubt) for is_changing, removal in owners)


def claimed_objects(txn: Txn, placement: PlacementRow, fleet: Fleet) -> KeysByMember:
    """By member, the dropped objects that another placement has claimed."""
    losing, claimed = losing_members(fleet), dict[str, Keys]()
    for member_id, key in txn.tuples(_CLAIMED, **query_parameters(placement, losing)) if losing else ():
        objects = losing[member_id][1]
        claimed[objects.member] = claimed.get(objects.member, NO_KEYS) | (objects.dropped & {key})
    return claimed


def losing_members(fleet: Fleet) -> Losing:
    return {it.row.member_id: (it, objects) for it, objects in fleet if objects.dropped and not objects.evacuated}


def dropped_keys(losing: Losing) -> Keys:
    return NO_KEYS.union(*{objects.dropped for _, objects in losing.values()})


def query_parameters(placement: PlacementRow, losing: Losing) -> dict[str, object]:
    return {"placement": placement.id, "members": list(losing), "keys": list(dropped_keys(losing))}
