"""Placements that are about to take over what this one gives up, as after a rename or when a file has moved.

Without a wait for them, the object would be deleted and created again, and would lose its data.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, exists, or_, select

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects
from hub.store.forecasts import forecast_inputs, load_forecasts, request_forecasts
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
_MOST_REQUESTS = 4
"""Of how many placements forecasts are requested at once. In a large commit, most get their turn before that."""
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
    select(PlacementRow.id, _MAY_SELECT, _MAY_LIST_ONE, RevisionRow.id)
    .join_from(PlacementRow, RevisionRow, _ITS_LATEST)
    .where(PlacementRow.id != bindparam("placement"), PlacementRow.deleted_at.is_(None))
    .where(RevisionRow.trial.is_not(None) | _MAY_LIST_ONE)
    .where(_MAY_SELECT | exists().where(BindingRow.placement_id == PlacementRow.id, *_HAS_YET_TO_COME))
)
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
_REVISIONS = RevisionRow.query().where(among(RevisionRow.id, "ids"))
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
_IS_CHANGING = or_(
    IS_UNPLANNED,
    _IS_BEING_SYNCED,
    _IS_BEHIND,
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
_Fleet = Sequence[tuple[Inventory, MemberObjects]]
_Losing = Mapping[int, tuple[Inventory, MemberObjects]]
"""The members that drop objects, by id."""
_WANTS = "another placement, which is about to take over"
_MAY_WANT = "a render of another placement's charts, to see whether they take over"
_CANNOT_TELL = "another placement, whose charts cannot be rendered for this member and may take over"


@dataclass
class Moves:
    """The dropped objects that stay until another placement has claimed them, or is known not to want them."""

    keys: dict[str, Keys] = field(default_factory=dict)
    """By member, as are the others."""
    certain: dict[str, Keys] = field(default_factory=dict)
    """Those that a placement which has selected the member wants there."""
    causes: dict[str, str] = field(default_factory=dict)
    """What its status says that it waits for."""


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
    """Whether the owner of an object that this placement wants may be about to give it up."""
    with txn.every_row():
        owners = txn.tuples(_OWNERS, id=placement.id)
    return any(is_changing or (removal and removal.in_doubt) for is_changing, removal in owners)


def claimed_objects(txn: Txn, placement: PlacementRow, fleet: _Fleet) -> KeysByMember:
    """By member, the dropped objects that another placement has claimed."""
    losing, claimed = _losing(fleet), dict[str, Keys]()
    for member_id, key in txn.tuples(_CLAIMED, **_given(placement, losing)) if losing else ():
        objects = losing[member_id][1]
        claimed[objects.member] = claimed.get(objects.member, NO_KEYS) | (objects.dropped & {key})
    return claimed


def _losing(fleet: _Fleet) -> _Losing:
    return {it.row.member_id: (it, objects) for it, objects in fleet if objects.dropped and not objects.evacuated}


def _dropped(losing: _Losing) -> list[str]:
    return list(NO_KEYS.union(*{objects.dropped for _, objects in losing.values()}))


def _given(placement: PlacementRow, losing: _Losing) -> dict[str, object]:
    return {"placement": placement.id, "members": list(losing), "keys": _dropped(losing)}


def moving_objects(txn: Txn, placement: PlacementRow, fleet: _Fleet, ready: Container[str]) -> Moves:
    """The reads follow the order in which another placement gets on, so it is never missed between two of them."""
    moves = Moves()
    if not (losing := _losing(fleet)) or placement.abandon:
        return moves
    if not (others := txn.tuples(_UNDER_WAY, **_given(placement, losing))):
        return moves
    identities = list(map(Identity.parse, _dropped(losing)))
    places = {each.namespace or each.kind for each in identities}
    # A chart's namespace may be named after the member, and a trial has only one member's.
    namespaces = {*filter(None, find_revision(txn, placement).namespaces), *(each.namespace for each in identities)}
    revisions = {row.id: row for row in txn.rows(_REVISIONS, ids=[each[-1] for each in others])}
    wishes: list[_Wish] = []
    undecided, requests = dict(losing), 0
    for id, may_select, may_list_one, revision_id in sorted(others, key=lambda each: each[0]):
        revision = revisions.get(revision_id)
        if may_list_one or revision is None or _may_reach(txn, revision, namespaces, places):
            wishes += (own := _wishes_of(txn, id, undecided, ready, may_select=may_select))
            requests += any(each.cause == _MAY_WANT for each in own)
        if requests >= _MOST_REQUESTS:
            # Those members keep all for now, whatever the other placements want.
            waiting = {each.member for each in wishes if each.cause == _MAY_WANT}
            if not (undecided := {id: it for id, it in undecided.items() if it[1].member not in waiting}):
                break
    claimed = claimed_objects(txn, placement, fleet) if wishes else {}
    for member, wanted, cause, is_certain in sorted(wishes, key=lambda each: each.cause != _WANTS):
        if keys := wanted - claimed.get(member, NO_KEYS):
            moves.keys[member] = moves.keys.get(member, NO_KEYS) | keys
            moves.causes.setdefault(member, f"{cause} {Identity.parse(min(keys))}")
            if is_certain:
                moves.certain[member] = moves.certain.get(member, NO_KEYS) | keys
    return moves


def _may_reach(txn: Txn, revision: RevisionRow, namespaces: Set[str], places: Set[str]) -> bool:
    """Whether its charts have objects in these namespaces, or name one of these namespaces or cluster-scoped kinds."""
    if not namespaces.isdisjoint(revision.namespaces):
        return True
    charts = contents_of(txn, revision).charts
    return bool(charts and any(map(charts.mention, places)))


class _Wish(NamedTuple):
    """Some of the objects that a member is losing, which another placement wants there, or may want."""

    member: str
    keys: Keys
    cause: str
    is_certain: bool = False


def _wishes_of(txn: Txn, id: int, losing: _Losing, ready: Container[str], *, may_select: bool) -> list[_Wish]:
    """By this placement's latest revision. It requests a forecast where only a trial tells what its charts hold."""
    if (other := txn.row(_PLACEMENT, id=id)) is None:
        return []
    if (revision := find_revision(txn, other)).apply_strategy.type == "ReportDiff":
        return []
    rows = [row for row in load_assignments(txn, other) if row.member_id in losing and not row.deselected_by]
    bound = {each.row.member_id: each for each in inventories_of(txn, other, rows)}
    coming = {each: bound[each] for each in txn.scalars(_MEMBERS_TO_COME, id=id, members=list(bound)) if each in bound}
    for member_id in losing.keys() - bound.keys() if may_select else ():
        coming[member_id] = Inventory(with_values(losing[member_id][0].row, {BindingRow.retained: None}), NO_KEYS)
    contents, wishes, missing = contents_of(txn, revision), [], []
    forecasts = load_forecasts(txn, id) if contents.charts else {}
    for member_id, inventory in coming.items():
        row, dropped, outlook = inventory.row, losing[member_id][1].dropped, inventory.towards(contents)
        wanted = dropped & outlook.wanted
        # An agent that has never reported its version has placed nothing.
        if outlook.is_forecast and row.kubernetes_version:
            tried = contents.tried_keys(row.member_labels, dropped) or NO_KEYS
            wanted |= dropped & tried
            forecast = forecasts.get(member_id)
            if forecast is None or forecast.inputs != forecast_inputs(txn, contents, row.member_labels, row):
                wishes.append(_Wish(row.member, dropped, _MAY_WANT))
                missing += [member_id] if member_id in bound and row.member in ready else []
            elif forecast.error is None:
                wanted |= dropped.intersection(forecast.object_keys)
            else:
                wishes.append(_Wish(row.member, _within_reach(dropped, revision, tried), _CANNOT_TELL))
        wishes.append(_Wish(row.member, wanted, _WANTS, member_id in bound))
    if missing:
        request_forecasts(txn, id, missing)
    return [each for each in wishes if each.keys]


def _within_reach(dropped: Keys, revision: RevisionRow, tried: Keys) -> Keys:
    """Those in the revision's namespaces, and the cluster-scoped ones of a kind that its trial has."""
    kinds, objects = {Identity.parse(key)[:2] for key in tried}, {key: Identity.parse(key) for key in dropped}
    return Keys(
        key for key, it in objects.items() if (it.namespace in revision.namespaces if it.namespace else it[:2] in kinds)
    )
