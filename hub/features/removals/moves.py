"""Finding the dropped objects that stay on a member for another placement's sake, and asking its charts about them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import some
from hub.decisions.revisions.contents import Contents
from hub.decisions.rollout.moves import Cause, ExpectedClaim, KeptObjects, Successor, kept_objects
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects, by_member, grouped
from hub.decisions.status.removals import MoveState, RemovalState, removal_id
from hub.features.removals.successors import Fleet, Losing, claimed_objects, dropped_keys, losing_members
from hub.features.removals.under_way import UnderWay, placements_under_way
from hub.principal import within_limits
from hub.store.forecasts import Forecast, forecast_inputs, load_forecasts, request_forecasts, values_inputs
from hub.store.inventories import Inventory, inventories_of, load_assignments, may_render_again, render_is_ready
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import with_values
from hub.store.schema import BindingRow, PlacementRow, RevisionRow
from hub.store.transaction import Txn
from hub.store.values_objects import leaving_keys, load_values_objects

# What a chart's lookups find may change.
_FORECAST_SECONDS, _FAILED_FORECAST_SECONDS = 600, 60
# Any commit that also changes a chart's dependency makes a prune wait for a moment. That needs no event.
_BRIEF_WAIT_SECONDS = 15
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
_WAITS_FOR = {
    Cause.WANTED: "another placement, which is about to take over",
    Cause.UNRENDERABLE: "another placement, whose charts cannot be rendered for this member yet and may take over",
    Cause.FORECAST_DUE: "a render of another placement's charts, to see whether they take over",
}


@dataclass
class Moves:
    """The dropped objects that stay until another placement has claimed them, or is known not to want them."""

    keys: dict[str, Keys] = field(default_factory=dict)
    """By member, as are the next two."""
    certain: dict[str, Keys] = field(default_factory=dict)
    """Those that a placement which has selected the member wants there."""
    causes: dict[str, str] = field(default_factory=dict)
    """What its status says that it waits for."""
    state: MoveState | None = None
    """What to store with the placement, if any object stays."""
    under_way: int = 0
    """How many other placements were candidates."""
    claimed: KeysByMember | None = None
    """The dropped objects that another placement has claimed already, if they were read."""


class _Removal(NamedTuple):
    losing: Losing
    changed_at: float
    """When the placement last changed. A forecast from before then does not count."""
    waived: KeysByMember


def moving_objects(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, fleet: Fleet, ready: Container[str]
) -> Moves:
    """`ready` has the members whose agents can answer a lookup."""
    losing = {id: each for id, each in losing_members(fleet).items() if spec.strategy.queues or _may_lose_now(*each)}
    if not losing or placement.abandon:
        return Moves()
    stored = placement.removal or RemovalState()
    before, is_new = stored.moves or MoveState(), placement.observed_generation != placement.generation
    removal = _Removal(losing, txn.now if is_new else before.changed_at, by_member(stored.waived))
    others = placements_under_way(txn, placement, losing)
    if not (expected := _expected_claims(txn, others, removal, ready)):
        return Moves()
    claimed = claimed_objects(txn, placement, fleet)
    moves, kept = Moves(under_way=len(others), claimed=claimed), dict[str, KeptObjects]()
    for member, claims in expected.items():
        if (objects := kept_objects((claim for _, claim in claims), claimed.get(member, NO_KEYS))).by_cause:
            kept[member], moves.keys[member], moves.certain[member] = objects, objects.keys, objects.certain
    if not kept:
        return moves
    in_question = {member: each.by_cause.get(Cause.UNRENDERABLE, NO_KEYS) for member, each in kept.items()}
    moves.state = state = MoveState(changed_at=removal.changed_at, in_question=grouped(in_question))
    way_out = f". To go ahead without it, run `fleethub confirm {placement.name} --id {removal_id(state.in_question)}`"
    for member, objects in sorted(kept.items()):
        cause, keys = min(objects.by_cause.items())
        names = some([str(Identity.parse(min(keys)))], total=len(keys))
        moves.causes[member] = f"{_WAITS_FOR[cause]} {names}{way_out if cause is Cause.UNRENDERABLE else ''}"
        if cause is Cause.FORECAST_DUE:
            state.awaiting_forecasts.append(member)
    state.logged_blocker = before.logged_blocker
    if state.in_question:
        state.blocked_since = before.blocked_since or txn.now
        if txn.now >= state.blocked_since + _BRIEF_WAIT_SECONDS:
            state.logged_blocker = _log_blocker(txn, expected, in_question, before.logged_blocker)
    return moves


_Claims = Mapping[str, list[tuple[int, ExpectedClaim]]]
"""By member, each with the id of its placement."""


def _log_blocker(
    txn: Txn, expected: _Claims, in_question: KeysByMember, logged: tuple[int, int] | None
) -> tuple[int, int] | None:
    """Gives one of the blockers an event, and returns it. The status names none, since its reader may not see them."""
    blockers = defaultdict[int, set[str]](set)
    for member, keys in in_question.items():
        for id, claim in expected[member]:
            if claim.cause is Cause.UNRENDERABLE and claim.keys & keys:
                blockers[id].add(member)
    id = logged[0] if logged and logged[0] in blockers else min(blockers)
    if (other := txn.row(_PLACEMENT, id=id)) is None or logged == (id, other.revision):
        return logged
    members = blockers[id]
    message = (
        f"Another placement waits to prune on {some(members)}, since this one's charts cannot be rendered there yet. "
        f"`fleethub status {other.name}` or `fleethub render {other.name} --member {min(members)}` shows the cause, "
        "unless they wait for a placement that is changing their values."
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


def _expected_claims(txn: Txn, others: list[UnderWay], removal: _Removal, ready: Container[str]) -> _Claims:
    """It requests a forecast where only a render tells what another placement's charts hold."""
    expected, undecided = defaultdict[str, list[tuple[int, ExpectedClaim]]](list), dict(removal.losing)
    for other in others:
        losing = {id: each for id, each in undecided.items() if other.may_select or id in other.members}
        successors, missing = _successors(txn, other, removal._replace(losing=losing)) if losing else {}, []
        for id, successor in successors.items():
            objects = losing[id][1]
            for claim in successor.expected_claims():
                expected[objects.member].append((other.id, claim))
            if not successor.needs_forecast:
                continue
            if other.has_work_queued and successor.possible == objects.dropped:
                # Such a member keeps all for now. So in a large commit, not every placement has to read every other.
                del undecided[id]
            elif successor.has_selected and objects.member in ready:
                missing.append(id)
        if missing and not (other.has_work_queued or other.values_are_unplanned):
            request_forecasts(txn, other.id, missing)
    return expected


def _successors(txn: Txn, other: UnderWay, removal: _Removal) -> dict[int, Successor]:
    """By member id, going by the other placement's latest revision."""
    if (placement := txn.row(_PLACEMENT, id=other.id)) is None:
        return {}
    losing, revision = removal.losing, find_revision(txn, placement)
    contents = contents_of(txn, revision)
    within_reach = _within_reach(dropped_keys(losing), revision, contents)
    if revision.apply_strategy.type == "ReportDiff" or not within_reach:
        return {}
    rows = [row for row in load_assignments(txn, placement) if row.member_id in losing and not row.deselected_by]
    bound = {each.row.member_id: each for each in inventories_of(txn, placement, rows)}
    unbound = (losing[id][0].row for id in (losing.keys() - bound.keys() if other.may_select else ()))
    coming = bound | {it.member_id: Inventory(with_values(it, {BindingRow.retained: None}), NO_KEYS) for it in unbound}
    forecasts = load_forecasts(txn, other.id) if contents.charts else {}
    values, successors = load_values_objects(txn, other.values_keys, bound), {}
    for id, inventory in coming.items():
        row, (own, objects), outlook = inventory.row, losing[id], inventory.towards(contents)
        dropped, is_bound = objects.dropped, id in bound
        wanted = dropped & outlook.wanted
        # An agent that has never reported its version has placed nothing.
        if not (row.kubernetes_version and (outlook.is_forecast or (contents.charts and may_render_again(row)))):
            successors[id] = Successor(is_bound, wanted)
            continue
        tried = contents.tried_keys(row.member_labels, dropped) if outlook.is_forecast else None
        read = values_inputs(row, values[id]) if is_bound else ()
        forecast = forecasts.get(id)
        if forecast is None or forecast.inputs != forecast_inputs(txn, contents, row.member_labels, row, read):
            forecast = Forecast("")
        # A chart also drops objects with no new revision, as when the values that both of them read are edited.
        dropped_at = max(removal.changed_at, own.row.rendered_at or 0)
        successors[id] = Successor(
            has_selected=is_bound,
            wanted=wanted | (dropped & (tried or NO_KEYS)),
            possible=(dropped & within_reach) - removal.waived.get(row.member, NO_KEYS),
            forecast=dropped & Keys(forecast.object_keys),
            forecast_is_fresh=_is_fresh(forecast, dropped_at, txn.now) and not other.values_are_unplanned,
            forecast_failed=forecast.error is not None,
            awaits_inputs=id in other.awaits_inputs,
            loses_values=bool(leaving_keys(values[id])),
        )
    return successors


def _within_reach(dropped: Keys, revision: RevisionRow, contents: Contents) -> Keys:
    """Those that the revision could give any member, whatever its values are."""
    if not contents.charts:
        return dropped
    if not contents.charts.sources:
        listed = {key for key, _ in contents.every_listed()}
        if not any("${" in key for key in listed):
            return dropped & listed
    limits = revision.namespace_limits
    return Keys(key for key in dropped if within_limits(limits, Identity.parse(key).namespace)) if limits else dropped


def _is_fresh(forecast: Forecast, dropped_at: float, now: float) -> bool:
    lasts = _FORECAST_SECONDS if forecast.error is None else _FAILED_FORECAST_SECONDS
    return forecast.made_at is not None and forecast.made_at >= max(dropped_at, now - lasts)
