"""Placements that are about to take over what this one gives up, as after a rename or when a file has moved.

Without a wait for them, the object would be deleted and created again, and would lose its data.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import bindparam, exists, or_, select

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects
from hub.store.inventories import Inventory, inventories_of, load_assignments
from hub.store.placements import IS_UNPLANNED, load_spec
from hub.store.queue import REPLANNING
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import with_values
from hub.store.schema import (
    UNBUILT,
    BindingRow,
    MemberRow,
    PlacementRow,
    QueueRow,
    RepositoryRow,
    ResourceRow,
    RevisionObjectRow,
    RevisionRow,
)
from hub.store.sets import among
from hub.store.transaction import Txn

RECHECK_SECONDS = 1
_UNSCHEDULED = PlacementRow.observed_generation != PlacementRow.generation
_IS_BEHIND = BindingRow.built_revision.is_distinct_from(PlacementRow.revision)
_AWAITED = BindingRow.placement_id == PlacementRow.id, BindingRow.deselected_by.is_(None), _IS_BEHIND
_JUST_CHANGED = exists().where(QueueRow.kind == "member", among(QueueRow.id, "members"), REPLANNING)
_MAY_SELECT = IS_UNPLANNED | (PlacementRow.wants_members & _JUST_CHANGED)
_HAS_YET_TO_COME = (
    BindingRow.deselected_by.is_(None),
    among(BindingRow.member_id, "members"),
    or_(_IS_BEHIND, UNBUILT, BindingRow.relabelled, BindingRow.failure_reason.is_not(None)),
)
_OBJECTS = exists().where(RevisionObjectRow.revision_id == RevisionRow.id)
_MAY_LIST_ONE = or_(
    _OBJECTS.where(among(RevisionObjectRow.key, "keys")),
    RevisionRow.per_member & _OBJECTS.where(RevisionObjectRow.key.contains("${")),
)
_ITS_LATEST = (RevisionRow.placement_id == PlacementRow.id) & (RevisionRow.number == PlacementRow.revision)
_UNDER_WAY = (
    select(PlacementRow.id, _MAY_SELECT, _MAY_LIST_ONE, RevisionRow.namespaces)
    .join_from(PlacementRow, RevisionRow, _ITS_LATEST)
    .where(PlacementRow.id != bindparam("placement"), PlacementRow.deleted_at.is_(None))
    .where(RevisionRow.trial.is_not(None) | _MAY_LIST_ONE)
    .where(_MAY_SELECT | exists().where(BindingRow.placement_id == PlacementRow.id, *_HAS_YET_TO_COME))
)
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
_MEMBERS_TO_COME = (
    select(BindingRow.member_id).join(PlacementRow).where(PlacementRow.id == bindparam("id"), *_HAS_YET_TO_COME)
)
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
_BLOCKED_BY_A_CHANGE = (
    select(ResourceRow.id)
    .join(PlacementRow, PlacementRow.name == ResourceRow.blocked_by)
    .join(BindingRow, (BindingRow.placement_id == PlacementRow.id) & (BindingRow.member_id == ResourceRow.member_id))
    .where(ResourceRow.placement_id == bindparam("id"), ResourceRow.blocked_by.is_not(None))
    .where(
        or_(
            IS_UNPLANNED,
            _IS_BEING_SYNCED,
            _IS_BEHIND,
            UNBUILT,
            BindingRow.deselected_by.is_not(None),
            PlacementRow.deleted_at.is_not(None),
        )
    )
    .limit(1)
)
_Fleet = Sequence[tuple[Inventory, MemberObjects]]


def describe_wait(keys: Collection[str]) -> str:
    return f"another placement, which is about to take over {Identity.parse(min(keys))}"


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


def blocked_claims(txn: Txn, placement: PlacementRow, fleet: _Fleet) -> KeysByMember:
    """By member, the dropped objects for which another placement's claim waits."""
    losing, blocked = _losing(fleet), dict[str, Keys]()
    for member_id, key in txn.tuples(_BLOCKED_BY, name=placement.name) if losing else ():
        if member_id in losing and key in (objects := losing[member_id][1]).dropped:
            blocked[objects.member] = blocked.get(objects.member, NO_KEYS) | {key}
    return blocked


def is_blocked_for_now(txn: Txn, placement: PlacementRow) -> bool:
    """Whether the owner of an object that this placement wants is changing, and so may be about to give it up."""
    with txn.every_row():
        return txn.scalar(_BLOCKED_BY_A_CHANGE, id=placement.id) is not None


def _losing(fleet: _Fleet) -> dict[int, tuple[Inventory, MemberObjects]]:
    return {it.row.member_id: (it, objects) for it, objects in fleet if objects.dropped and not objects.evacuated}


def moving_objects(txn: Txn, placement: PlacementRow, fleet: _Fleet) -> KeysByMember:
    """By member, the dropped objects that another placement wants there, and has yet to claim.

    The reads follow the order in which that placement gets on, so it is never missed between two of them.
    """
    if not (losing := _losing(fleet)) or placement.abandon:
        return {}
    dropped = {key for keys in {objects.dropped for _, objects in losing.values()} for key in keys}
    given = {"placement": placement.id, "members": list(losing), "keys": list(dropped)}
    if not (others := txn.tuples(_UNDER_WAY, **given)):
        return {}
    # A chart's namespace may be named after the member, and a trial has only one member's.
    namespaces = {*filter(None, find_revision(txn, placement).namespaces)}
    namespaces.update(Identity.parse(key).namespace for key in dropped)
    moving, untried = dict.fromkeys(losing, NO_KEYS), _untried(fleet, dropped)
    for id, may_select, may_list_one, its_namespaces in others:
        if may_list_one or not namespaces.isdisjoint(its_namespaces):
            for member_id, keys in _wanted_by(txn, id, losing, untried, may_select=may_select).items():
                moving[member_id] |= keys
    for member_id, key in txn.tuples(_CLAIMED, **given) if any(moving.values()) else ():
        moving[member_id] -= {key}
    return {losing[id][1].member: keys for id, keys in moving.items() if keys}


def _untried(fleet: _Fleet, dropped: Iterable[str]) -> Keys:
    """The dropped objects of the kinds that a trial of this placement has missed. Another's trial may miss them too.

    One that has been yielded stays among them, since the render that had it may be gone by now.
    """
    renders = (render for each, _ in fleet for render in (each.newest_render, each.replaced_render) if render)
    missed = {key for render in renders for key in render.unforeseen}
    kinds, yielded = (
        {Identity.parse(key)[:2] for key in missed},
        {key for it, _ in fleet for key in it.row.yielded or ()},
    )
    return Keys(key for key in dropped if key in yielded or Identity.parse(key)[:2] in kinds)


def _wanted_by(
    txn: Txn, id: int, losing: Mapping[int, tuple[Inventory, MemberObjects]], untried: Keys, *, may_select: bool
) -> dict[int, Keys]:
    """By member id, those of the dropped objects that this placement's latest revision has, or may have."""
    if (other := txn.row(_PLACEMENT, id=id)) is None:
        return {}
    if (revision := find_revision(txn, other)).apply_strategy.type == "ReportDiff":
        return {}
    rows = [row for row in load_assignments(txn, other) if row.member_id in losing and not row.deselected_by]
    bound = {each.row.member_id: each for each in inventories_of(txn, other, rows)}
    coming = {each: bound[each] for each in txn.scalars(_MEMBERS_TO_COME, id=id, members=list(bound)) if each in bound}
    for member_id in losing.keys() - bound.keys() if may_select else ():
        coming[member_id] = Inventory(with_values(losing[member_id][0].row, {BindingRow.retained: None}), NO_KEYS)
    contents, wanted = contents_of(txn, revision), {}
    for member_id, inventory in coming.items():
        dropped, outlook = losing[member_id][1].dropped, inventory.towards(contents)
        wanted[member_id] = dropped & outlook.wanted
        if outlook.is_forecast:
            tried = contents.tried_keys(inventory.row.member_labels, dropped)
            unknown = dropped if tried is None else dropped & untried
            in_reach = (key for key in unknown if Identity.parse(key).namespace in ("", *revision.namespaces))
            wanted[member_id] |= dropped.intersection(tried or ()).union(in_reach)
    return wanted
