"""Placements that are about to take over what this one gives up, as after a rename or when a file has moved.

Without a wait for them, the object would be deleted and created again, and would lose its data.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import bindparam, exists, or_, select

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from fleet_api.steps import events_in
from hub.decisions.revisions.contents import Contents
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


def moving_objects(txn: Txn, placement: PlacementRow, fleet: Sequence[tuple[Inventory, MemberObjects]]) -> KeysByMember:
    """By member, the dropped objects that another placement wants there, and has yet to claim.

    The reads follow the order in which that placement gets on, so it is never missed between two of them.
    """
    losing = {it.row.member_id: (it, objects) for it, objects in fleet if objects.dropped and not objects.evacuated}
    if not losing or placement.abandon:
        return {}
    dropped = {key for keys in {objects.dropped for _, objects in losing.values()} for key in keys}
    given = {"placement": placement.id, "members": list(losing), "keys": [key for key in dropped if not events_in(key)]}
    if not (others := txn.tuples(_UNDER_WAY, **given)):
        return {}
    # A chart's namespace may be named after the member, and a trial has only one member's.
    namespaces = {*filter(None, find_revision(txn, placement).namespaces)}
    namespaces.update(Identity.parse(key).namespace for key in dropped)
    moving = dict.fromkeys(losing, NO_KEYS)
    for id, may_select, may_list_one, its_namespaces in others:
        if may_list_one or not namespaces.isdisjoint(its_namespaces):
            for member_id, keys in _wanted_by(txn, id, losing, may_select=may_select).items():
                moving[member_id] |= keys
    for member_id, key in txn.tuples(_CLAIMED, **given) if any(moving.values()) else ():
        moving[member_id] -= {key}
    return {losing[id][1].member: keys for id, keys in moving.items() if keys}


def _wanted_by(
    txn: Txn, id: int, losing: Mapping[int, tuple[Inventory, MemberObjects]], *, may_select: bool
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
    contents = contents_of(txn, revision)
    return {member_id: _among(losing[member_id][1].dropped, each, contents) for member_id, each in coming.items()}


def _among(dropped: Keys, inventory: Inventory, contents: Contents) -> Keys:
    outlook, labels = inventory.towards(contents), inventory.row.member_labels
    found = dropped & outlook.wanted
    if (charts := contents.charts) and outlook.is_forecast:
        if contents.selection(labels) not in charts.trial.forecasts:
            outlook = replace(outlook, wanted=charts.sample)
        found |= dropped & outlook.wanted if charts.sample else dropped
        if contents.labels_in_values(labels):
            # Its own render may give the trial's new objects other names.
            kinds = {Identity.parse(key)[:2] for key in outlook.gained & charts.sample if not events_in(key)}
            found |= {key for key in dropped if Identity.parse(key)[:2] in kinds}
    return Keys(key for key in found if not events_in(key))
