"""Finding the dropped objects that another placement is on its way to a member with.

The reads follow the order in which that placement gets on, so it is never missed between two of them.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, exists, or_, select

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects
from hub.features.removals.successors import (
    IS_BEHIND,
    Fleet,
    Losing,
    claimed_objects,
    losing_members,
    query_parameters,
)
from hub.principal import within_limits
from hub.store.forecasts import IS_MADE, Forecast, forecast_inputs, load_forecasts, request_forecasts
from hub.store.inventories import Inventory, inventories_of, load_assignments, render_is_ready
from hub.store.placements import IS_UNPLANNED
from hub.store.queue import LAGGING, REPLANNING
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import with_values
from hub.store.schema import (
    UNBUILT,
    BindingRow,
    ForecastRow,
    PlacementRow,
    QueueRow,
    RevisionObjectRow,
    RevisionRow,
)
from hub.store.sets import among
from hub.store.transaction import Txn

# What a chart's lookups find may change.
_FORECAST_SECONDS, _FAILED_FORECAST_SECONDS = 600, 60
# A chart that had shown its failure for this long when an object was dropped is not part of the same change.
_SAME_CHANGE_SECONDS = 600
_JUST_CHANGED = exists().where(QueueRow.kind == "member", among(QueueRow.id, "members"), REPLANNING)
_MAY_SELECT = IS_UNPLANNED | (PlacementRow.wants_members & _JUST_CHANGED)
_HAS_YET_TO_COME = (
    BindingRow.deselected_by.is_(None),
    among(BindingRow.member_id, "members"),
    or_(IS_BEHIND, UNBUILT, BindingRow.relabelled, BindingRow.failure_reason.is_not(None)),
)
_OBJECTS = exists().where(RevisionObjectRow.revision_id == RevisionRow.id)
_MAY_LIST_ONE = or_(
    _OBJECTS.where(among(RevisionObjectRow.key, "keys")),
    RevisionRow.per_member & _OBJECTS.where(RevisionObjectRow.key.contains("${")),
)
_ITS_LATEST = (RevisionRow.placement_id == PlacementRow.id) & (RevisionRow.number == PlacementRow.revision)
_HAS_WORK_QUEUED = exists().where(QueueRow.kind.in_(("placement", "chart")), QueueRow.id == PlacementRow.id, LAGGING)
_UNDER_WAY = (
    select(PlacementRow.id, _MAY_SELECT, _HAS_WORK_QUEUED)
    .join_from(PlacementRow, RevisionRow, _ITS_LATEST)
    .where(PlacementRow.id != bindparam("placement"), PlacementRow.deleted_at.is_(None))
    .where(RevisionRow.trial.is_not(None) | _MAY_LIST_ONE)
    .where(_MAY_SELECT | exists().where(BindingRow.placement_id == PlacementRow.id, *_HAS_YET_TO_COME))
)
_HAS_FORECAST = exists().where(
    ForecastRow.placement_id == PlacementRow.id, ForecastRow.member_id == BindingRow.member_id, IS_MADE
)
_TO_COME = (
    select(PlacementRow.id, BindingRow.member_id, BindingRow.failing_since, _HAS_FORECAST)
    .join_from(BindingRow, PlacementRow)
    .where(among(PlacementRow.id, "ids"), *_HAS_YET_TO_COME)
)
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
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
    under_way: int = 0
    """How many other placements were candidates."""
    dropped_at: float | None = None
    """As in RemovalState, if a chart cannot be rendered."""
    claimed: KeysByMember | None = None
    """The dropped objects that another placement has claimed already, if they were read."""


@dataclass
class _Other:
    """A placement that is under way."""

    id: int
    may_select: bool
    """It has yet to be planned, and so may come to any member."""
    has_work_queued: bool
    """It may be about to get its own render, so no forecast is requested yet."""
    failing_since: dict[int, float | None] = field(default_factory=dict)
    """By id, for each member that it has selected and has yet to reach."""
    lacks_forecast: bool = False


class _Removal(NamedTuple):
    changed_at: float
    """When the placement last changed. A forecast from before then does not count."""
    dropped_at: float


class _ExpectedClaim(NamedTuple):
    """Some of the objects that a member is losing, which another placement wants there, or may want."""

    member_id: int
    keys: Keys
    cause: str
    is_certain: bool = False


def moving_objects(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, fleet: Fleet, ready: Container[str]
) -> Moves:
    """`ready` has the members whose agents can answer a lookup."""
    losing = {id: each for id, each in losing_members(fleet).items() if spec.strategy.queues or _may_lose_now(*each)}
    if not losing or placement.abandon or not (others := _under_way(txn, placement, losing)):
        return Moves()
    expected, undecided, removal = list[_ExpectedClaim](), set(losing), _removal(txn, placement, losing)
    for other in others:
        ids = undecided if other.may_select else undecided.intersection(other.failing_since)
        if members := {id: losing[id] for id in ids}:
            expected += (own := _expected_claims(txn, other, members, ready, removal))
            # Such a member keeps all for now. So in a large commit, not every placement has to read every other.
            undecided -= {each.member_id for each in own if each.cause == _MAY_WANT and other.has_work_queued}
        if not undecided:
            break
    if not expected:
        return Moves()
    claimed = claimed_objects(txn, placement, fleet)
    moves = Moves(under_way=len(others), claimed=claimed)
    for member_id, wanted, cause, is_certain in sorted(expected, key=lambda each: each.cause != _WANTS):
        member = losing[member_id][1].member
        if keys := wanted - claimed.get(member, NO_KEYS):
            moves.keys[member] = moves.keys.get(member, NO_KEYS) | keys
            moves.causes.setdefault(member, f"{cause} {Identity.parse(min(keys))}")
            if is_certain:
                moves.certain[member] = moves.certain.get(member, NO_KEYS) | keys
            if cause == _CANNOT_TELL:
                moves.dropped_at = removal.dropped_at
    return moves


def _removal(txn: Txn, placement: PlacementRow, losing: Losing) -> _Removal:
    changed_at = placement.deleted_at or find_revision(txn, placement).created_at
    # A member is deselected with no new revision.
    only_deselects = placement.deleted_at is None and all(each.row.deselected_by for each, _ in losing.values())
    stored = placement.removal and placement.removal.dropped_at
    return _Removal(changed_at, stored or (txn.now if only_deselects else changed_at))


def _may_lose_now(inventory: Inventory, objects: MemberObjects) -> bool:
    """A chart takes nothing from a member before it has been rendered for it."""
    return (
        not objects.is_forecast
        or render_is_ready(inventory.row)
        or bool(inventory.row.retained or inventory.row.yielded)
    )


def _under_way(txn: Txn, placement: PlacementRow, losing: Losing) -> list[_Other]:
    """First those that are the likeliest to make a member wait."""
    others = {row[0]: _Other(*row) for row in txn.tuples(_UNDER_WAY, **query_parameters(placement, losing))}
    to_come = txn.tuples(_TO_COME, ids=list(others), members=list(losing)) if others else ()
    for id, member_id, failing_since, has_forecast in to_come:
        other = others[id]
        other.failing_since[member_id] = failing_since
        other.lacks_forecast |= not has_forecast
    return sorted(others.values(), key=lambda each: (not (each.has_work_queued and each.lacks_forecast), each.id))


def _expected_claims(
    txn: Txn, other: _Other, losing: Losing, ready: Container[str], removal: _Removal
) -> list[_ExpectedClaim]:
    """By its latest revision. It requests a forecast where only a trial tells what its charts hold."""
    if (placement := txn.row(_PLACEMENT, id=other.id)) is None:
        return []
    if (revision := find_revision(txn, placement)).apply_strategy.type == "ReportDiff":
        return []
    rows = [row for row in load_assignments(txn, placement) if row.member_id in losing and not row.deselected_by]
    bound = {each.row.member_id: each for each in inventories_of(txn, placement, rows)}
    coming = {id: each for id, each in bound.items() if other.may_select or id in other.failing_since}
    for id in losing.keys() - bound.keys() if other.may_select else ():
        coming[id] = Inventory(with_values(losing[id][0].row, {BindingRow.retained: None}), NO_KEYS)
    contents, claims, missing = contents_of(txn, revision), [], []
    forecasts = load_forecasts(txn, other.id) if contents.charts else {}
    for id, inventory in coming.items():
        row, dropped, outlook = inventory.row, losing[id][1].dropped, inventory.towards(contents)
        wanted = dropped & outlook.wanted
        # An agent that has never reported its version has placed nothing.
        if outlook.is_forecast and row.kubernetes_version and (allowed := _allowed_to_author(dropped, revision)):
            tried, forecast = contents.tried_keys(row.member_labels, dropped) or NO_KEYS, forecasts.get(id)
            if forecast and forecast.inputs != forecast_inputs(txn, contents, row.member_labels, row):
                forecast = None
            wanted |= dropped & tried.union(forecast.object_keys if forecast else ())
            if not (forecast and _is_fresh(forecast, removal.changed_at, txn.now)):
                claims.append(_ExpectedClaim(id, allowed, _MAY_WANT))
                missing += [id] if id in bound and row.member in ready else []
            elif forecast.error is not None:
                if _failed_long_before(removal, revision, other.failing_since.get(id)):
                    allowed = _beside_trial(allowed, revision, tried)
                claims.append(_ExpectedClaim(id, allowed - {forecast.obstacle}, _CANNOT_TELL))
        claims.append(_ExpectedClaim(id, wanted, _WANTS, id in bound))
    if missing and not other.has_work_queued:
        request_forecasts(txn, other.id, missing)
    return [each for each in claims if each.keys]


def _allowed_to_author(dropped: Keys, revision: RevisionRow) -> Keys:
    limits = revision.namespace_limits
    return Keys(key for key in dropped if within_limits(limits, Identity.parse(key).namespace)) if limits else dropped


def _failed_long_before(removal: _Removal, revision: RevisionRow, failing_since: float | None) -> bool:
    """One chart that stays broken must not stop all pruning on its member."""
    if failing_since is None:
        return False
    return max(failing_since, revision.created_at) < removal.dropped_at - _SAME_CHANGE_SECONDS


def _is_fresh(forecast: Forecast, changed_at: float, now: float) -> bool:
    lasts = _FORECAST_SECONDS if forecast.error is None else _FAILED_FORECAST_SECONDS
    return forecast.made_at is not None and forecast.made_at >= max(changed_at, now - lasts)


def _beside_trial(dropped: Keys, revision: RevisionRow, tried: Keys) -> Keys:
    """Those in the revision's namespaces, and the cluster-scoped ones of a kind that its trial has."""
    kinds, objects = {Identity.parse(key)[:2] for key in tried}, {key: Identity.parse(key) for key in dropped}
    return Keys(
        key for key, it in objects.items() if (it.namespace in revision.namespaces if it.namespace else it[:2] in kinds)
    )
