"""Finding which dropped objects each placement that is under way wants, and asking its charts where that is unknown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam

from hub.decisions.rollout.moves import ExpectedClaim, Successor
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember
from hub.features.removals.reach import Reach
from hub.features.removals.successors import Losing, dropped_keys
from hub.features.removals.under_way import UnderWay
from hub.store.forecasts import Forecast, forecast_inputs, load_forecasts, request_forecasts, values_inputs
from hub.store.inventories import Inventory, inventories_of, load_assignments, may_render_again
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import with_values
from hub.store.schema import BindingRow, PlacementRow
from hub.store.transaction import Txn
from hub.store.values_objects import leaving_keys, load_values_objects

# What a chart's lookups find may change.
_FORECAST_SECONDS, _FAILED_FORECAST_SECONDS = 600, 60
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
Claims = Mapping[str, Sequence[tuple[int, ExpectedClaim]]]
"""By member, each with the id of its placement."""


class PendingRemoval(NamedTuple):
    losing: Losing
    changed_at: float
    """When the placement last changed. A forecast from before then does not count."""
    waived: KeysByMember
    ready: Container[str]
    """The members whose agents can answer a lookup."""
    overdue: Container[str]
    """The members for which a forecast should have come long ago."""
    in_question: Container[str]
    """The members on which a person could end the wait, when it was last judged."""


def expected_claims(txn: Txn, others: Sequence[UnderWay], removal: PendingRemoval) -> Claims:
    """It requests a forecast where only a render tells what another placement's charts hold."""
    expected, undecided = defaultdict[str, list[tuple[int, ExpectedClaim]]](list), dict(removal.losing)
    reach = Reach(txn, others, dropped_keys(removal.losing))
    for other in others:
        if not (losing := {id: each for id, each in undecided.items() if other.may_select or id in other.members}):
            continue
        successors = _successors(txn, other, reach, removal._replace(losing=losing))
        for id, successor in successors.items():
            for claim in successor.expected_claims():
                expected[losing[id][1].member].append((other.id, claim))
        due = {id: it for id, it in successors.items() if it.needs_forecast and losing[id][1].member in removal.ready}
        for id in _ask(txn, other, due):
            objects = losing[id][1]
            # A person decides by what all the placements want.
            is_for_a_person = objects.member in removal.in_question or any(
                claim.cause.is_in_question for _, claim in expected[objects.member]
            )
            if due[id].possible - due[id].waived == objects.dropped and not is_for_a_person:
                # Such a member keeps all for now. So in a large commit, not every placement has to read every other.
                del undecided[id]
    return expected


def _ask(txn: Txn, other: UnderWay, due: Mapping[int, Successor]) -> set[int]:
    """Requests these members' forecasts. Returns those for which an answer is on its way without a new request."""
    is_unplanned = other.may_select or other.values_are_unplanned
    overdue = {id for id, each in due.items() if each.forecasts_are_overdue and each.has_selected}
    missing = overdue | (set() if is_unplanned else due.keys() - other.being_rendered)
    return due.keys() - (request_forecasts(txn, other.id, missing) if missing else ())


def _successors(txn: Txn, other: UnderWay, reach: Reach, removal: PendingRemoval) -> dict[int, Successor]:
    """By member id, going by the other placement's latest revision."""
    if (placement := txn.row(_PLACEMENT, id=other.id)) is None:
        return {}
    losing, revision = removal.losing, find_revision(txn, placement)
    within_reach = reach.of(other, revision)
    if revision.apply_strategy.type == "ReportDiff" or not within_reach:
        return {}
    contents, passed_on = contents_of(txn, revision), reach.read_by_others(other)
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
        if other.is_own and outlook.is_forecast:
            continue
        # An agent that has never reported its version has placed nothing.
        if not (row.kubernetes_version and (outlook.is_forecast or may_render_again(row, contents))):
            successors[id] = Successor(is_bound, wanted)
            continue
        tried = contents.tried_keys(row.member_labels, dropped) if outlook.is_forecast else None
        read = values_inputs(row, values[id]) if is_bound else ()
        forecast = forecasts.get(id)
        if forecast is None or forecast.inputs != forecast_inputs(txn, contents, row.member_labels, row, read):
            forecast = Forecast("")
        # A chart also drops objects with no new revision, as when the values that both of them read are edited.
        dropped_at = max(removal.changed_at, own.row.rendered_at or 0)
        is_fresh = _is_fresh(forecast, dropped_at, txn.now) and not other.values_are_unplanned
        # A forecast has keys only if the render may change. The charts that read those objects have to wait for that.
        changes_values = is_fresh and not passed_on.isdisjoint(forecast.object_keys)
        successors[id] = Successor(
            has_selected=is_bound,
            wanted=wanted | (dropped & (tried or NO_KEYS)),
            possible=dropped & within_reach,
            waived=removal.waived.get(row.member, NO_KEYS),
            forecast=NO_KEYS if other.is_own else dropped & Keys(forecast.object_keys),
            forecast_is_fresh=is_fresh,
            forecast_failed=forecast.error is not None,
            forecasts_are_overdue=row.member in removal.overdue,
            awaits_dependency=id in other.awaits_dependency,
            awaits_values=id in other.awaits_values or changes_values,
            loses_values=bool(leaving_keys(values[id])),
        )
    return successors


def _is_fresh(forecast: Forecast, dropped_at: float, now: float) -> bool:
    lasts = _FORECAST_SECONDS if forecast.error is None else _FAILED_FORECAST_SECONDS
    return forecast.made_at is not None and forecast.made_at >= max(dropped_at, now - lasts)
