"""Deciding which dropped objects stay, because another placement wants them on their member, or may want them."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import some
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects, by_member, grouped
from hub.decisions.status.bindings import AWAITS_FORECAST
from hub.decisions.status.removals import KeyGroup, RemovalState, removal_id
from hub.features.removals.successors import Fleet, Losing, claimed_objects, losing_members
from hub.features.removals.under_way import UnderWay, placements_under_way
from hub.principal import within_limits
from hub.store.forecasts import NO_ANSWER, Forecast, forecast_inputs, load_forecasts, request_forecasts
from hub.store.inventories import Inventory, inventories_of, load_assignments, render_is_ready
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import with_values
from hub.store.schema import BindingRow, PlacementRow, RevisionRow
from hub.store.transaction import Txn

# What a chart's lookups find may change.
_FORECAST_SECONDS, _FAILED_FORECAST_SECONDS = 600, 60
# A change that was made longer than this before an object was dropped is not taken for the other half of a move.
_SAME_CHANGE_SECONDS = 600
# Any commit that also changes a chart's dependency makes a prune wait for a moment. That needs no event.
_BRIEF_WAIT_SECONDS = 15
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
_WANTS = "another placement, which is about to take over"
_CANNOT_TELL = "another placement, whose charts cannot be rendered for this member yet and may take over"
_MAY_WANT = AWAITS_FORECAST
_MOST_TELLING_FIRST = _WANTS, _CANNOT_TELL, _MAY_WANT


@dataclass
class Moves:
    """The dropped objects that stay until another placement has claimed them, or is known not to want them."""

    keys: dict[str, Keys] = field(default_factory=dict)
    """By member, as are the next two."""
    certain: dict[str, Keys] = field(default_factory=dict)
    """Those that a placement which has selected the member wants there."""
    causes: dict[str, str] = field(default_factory=dict)
    """What its status says that it waits for."""
    in_question: list[KeyGroup] = field(default_factory=list)
    """Those that stay only for a chart which cannot be rendered yet. A person may let them go."""
    blockers: dict[int, set[str]] = field(default_factory=dict)
    """By the id of each placement with such a chart, those members."""
    dropped_at: dict[str, float] = field(default_factory=dict)
    """By key."""
    under_way: int = 0
    """How many other placements were candidates."""
    claimed: KeysByMember | None = None
    """The dropped objects that another placement has claimed already, if they were read."""


class _Removal(NamedTuple):
    changed_at: float
    """When the placement last changed. A forecast from before then does not count."""
    dropped_at: Mapping[str, float]
    """By key."""
    waived: KeysByMember


class _ExpectedClaim(NamedTuple):
    """Some of the objects that a member is losing, which another placement wants there, or may want."""

    placement_id: int
    member_id: int
    keys: Keys
    cause: str
    is_certain: bool = False


def moving_objects(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, fleet: Fleet, ready: Container[str]
) -> Moves:
    """`ready` has the members whose agents can answer a lookup."""
    losing = {id: each for id, each in losing_members(fleet).items() if spec.strategy.queues or _may_lose_now(*each)}
    if not losing or placement.abandon:
        return Moves()
    removal = _removal(txn, placement, losing)
    others = placements_under_way(txn, placement, losing, min(removal.dropped_at.values()) - _SAME_CHANGE_SECONDS)
    expected, undecided = list[_ExpectedClaim](), set(losing)
    for other in others:
        if members := {id: losing[id] for id in (undecided if other.may_select else undecided & other.members)}:
            expected += (own := _expected_claims(txn, other, members, ready, removal))
            # Such a member keeps all for now. So in a large commit, not every placement has to read every other.
            waiting = (each for each in own if each.cause == _MAY_WANT and other.has_work_queued)
            undecided -= {each.member_id for each in waiting if each.keys == losing[each.member_id][1].dropped}
        if not undecided:
            break
    if not expected:
        return Moves()
    claimed = claimed_objects(txn, placement, fleet)
    moves, in_question, causes = Moves(under_way=len(others), claimed=claimed), dict[str, Keys](), dict[str, str]()
    for claim in sorted(expected, key=lambda each: _MOST_TELLING_FIRST.index(each.cause)):
        member = losing[claim.member_id][1].member
        keys, before = claim.keys - claimed.get(member, NO_KEYS), moves.keys.get(member, NO_KEYS)
        if keys:
            moves.keys[member] = before | keys
            causes.setdefault(member, claim.cause)
        if claim.is_certain:
            moves.certain[member] = moves.certain.get(member, NO_KEYS) | keys
        if keys and claim.cause == _CANNOT_TELL:
            in_question[member] = in_question.get(member, NO_KEYS) | (keys - before)
            moves.blockers.setdefault(claim.placement_id, set()).add(member)
    moves.in_question = grouped(in_question)
    way_out = f". To go ahead without it, run `fleethub confirm {placement.name} --id {removal_id(moves.in_question)}`"
    for member, cause in causes.items():
        keys = (cause == _WANTS and moves.keys[member] - in_question.get(member, NO_KEYS)) or moves.keys[member]
        objects = some([str(Identity.parse(min(keys)))], total=len(keys))
        moves.causes[member] = f"{cause} {objects}{way_out if cause == _CANNOT_TELL else ''}"
    moves.dropped_at = {key: removal.dropped_at[key] for key in sorted(NO_KEYS.union(*set(moves.keys.values())))}
    return moves


def log_blocker(txn: Txn, moves: Moves, logged: tuple[int, int] | None) -> tuple[int, int] | None:
    """Gives one of the blockers an event, and returns it. The status names none, since its reader may not see them."""
    if not moves.blockers or txn.now < min(moves.dropped_at.values()) + _BRIEF_WAIT_SECONDS:
        return logged
    id = logged[0] if logged and logged[0] in moves.blockers else min(moves.blockers)
    if (other := txn.row(_PLACEMENT, id=id)) is None or logged == (id, other.revision):
        return logged
    members = moves.blockers[id]
    message = (
        f"Another placement waits to prune on {some(members)}, since this one's charts cannot be rendered there yet. "
        f"`fleethub status {other.name}` or `fleethub render {other.name} --member {min(members)}` shows the cause."
    )
    txn.log("PruningBlocked", message, placement=other.name, member=members)
    return id, other.revision


def _may_lose_now(inventory: Inventory, objects: MemberObjects) -> bool:
    """A chart takes nothing from a member before it has been rendered for it."""
    return (
        not objects.is_forecast
        or render_is_ready(inventory.row)
        or bool(inventory.row.retained or inventory.row.yielded)
    )


def _removal(txn: Txn, placement: PlacementRow, losing: Losing) -> _Removal:
    changed_at = placement.deleted_at or find_revision(txn, placement).created_at

    def dropped_at(inventory: Inventory) -> float:
        """A member also loses objects with no new revision: when it is deselected, or its labels or values change."""
        awaits_revision = inventory.row.built_revision != placement.revision and not inventory.row.deselected_by
        return changed_at if placement.deleted_at or awaits_revision else txn.now

    dated = {(dropped_at(inventory), objects.dropped) for inventory, objects in losing.values()}
    state, earliest_last = placement.removal or RemovalState(), sorted(dated, key=lambda each: -each[0])
    times = {key: state.dropped_at.get(key, time) for time, keys in earliest_last for key in keys}
    return _Removal(changed_at, times, by_member(state.waived))


def _expected_claims(
    txn: Txn, other: UnderWay, losing: Losing, ready: Container[str], removal: _Removal
) -> list[_ExpectedClaim]:
    """By its latest revision. It requests a forecast where only a render tells what its charts hold."""
    if (placement := txn.row(_PLACEMENT, id=other.id)) is None:
        return []
    if (revision := find_revision(txn, placement)).apply_strategy.type == "ReportDiff":
        return []
    rows = [row for row in load_assignments(txn, placement) if row.member_id in losing and not row.deselected_by]
    bound = {each.row.member_id: each for each in inventories_of(txn, placement, rows)}
    coming = {id: each for id, each in bound.items() if other.may_select or id in other.members}
    for id in losing.keys() - bound.keys() if other.may_select else ():
        coming[id] = Inventory(with_values(losing[id][0].row, {BindingRow.retained: None}), NO_KEYS)
    contents, claims, missing = contents_of(txn, revision), [], []
    forecasts = load_forecasts(txn, other.id) if contents.charts else {}
    for id, inventory in coming.items():
        row, dropped, outlook = inventory.row, losing[id][1].dropped, inventory.towards(contents)
        wanted, values_changed_at = dropped & outlook.wanted, other.values_changed_at.get(id, 0)
        renders_again = id in bound and bool(contents.charts and (values_changed_at or row.read_now or row.outdated))
        possible = _allowed_to_author(dropped, revision) - removal.waived.get(row.member, NO_KEYS)
        # An agent that has never reported its version has placed nothing.
        if (outlook.is_forecast or renders_again) and row.kubernetes_version:
            tried, forecast = contents.tried_keys(row.member_labels, dropped) or NO_KEYS, forecasts.get(id)
            if forecast and forecast.inputs != forecast_inputs(txn, contents, row.member_labels, row):
                forecast = None
            wanted |= dropped & Keys(forecast.object_keys if forecast else ())
            wanted |= dropped & tried if outlook.is_forecast else NO_KEYS
            # A forecast from before its inputs have arrived would tell nothing.
            awaits_inputs, error = id in other.awaits_inputs, forecast.error if forecast else None
            is_fresh = forecast and _is_fresh(forecast, max(removal.changed_at, values_changed_at), txn.now)
            if possible and not (awaits_inputs or is_fresh):
                claims.append(_ExpectedClaim(other.id, id, possible, _MAY_WANT))
                missing += [id] if id in bound and row.member in ready else []
            if awaits_inputs or error is not None:
                # One chart that stays broken must not stop all pruning on its member. Silence says nothing of a chart.
                latest_drop = max(revision.created_at, values_changed_at) + _SAME_CHANGE_SECONDS
                is_silent = error == NO_ANSWER and not awaits_inputs
                with_it = Keys(key for key in possible if is_silent or removal.dropped_at[key] <= latest_drop)
                near = _beside_trial(possible, revision, tried | outlook.wanted)
                claims.append(_ExpectedClaim(other.id, id, with_it | near, _CANNOT_TELL))
            if error is not None and not awaits_inputs:
                # It may be failing because of the very object, so a person must be able to end this wait too.
                claims.append(_ExpectedClaim(other.id, id, wanted & possible, _CANNOT_TELL, id in bound))
                continue
        claims.append(_ExpectedClaim(other.id, id, wanted, _WANTS, id in bound))
    if missing and not other.has_work_queued:
        request_forecasts(txn, other.id, missing)
    return [each for each in claims if each.keys]


def _allowed_to_author(dropped: Keys, revision: RevisionRow) -> Keys:
    limits = revision.namespace_limits
    return Keys(key for key in dropped if within_limits(limits, Identity.parse(key).namespace)) if limits else dropped


def _is_fresh(forecast: Forecast, changed_at: float, now: float) -> bool:
    lasts = _FORECAST_SECONDS if forecast.error is None else _FAILED_FORECAST_SECONDS
    return forecast.made_at is not None and forecast.made_at >= max(changed_at, now - lasts)


def _beside_trial(dropped: Keys, revision: RevisionRow, known: Keys) -> Keys:
    """Those in the revision's namespaces, and the cluster-scoped ones of a kind that is `known`, or all if none is."""
    kinds = {Identity.parse(key)[:2] for key in known}

    def is_beside(each: Identity) -> bool:
        return each.namespace in revision.namespaces if each.namespace else not kinds or each[:2] in kinds

    return Keys(key for key in dropped if is_beside(Identity.parse(key)))
