"""Bringing the bindings in line with the policy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, func, select, update

from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import some
from hub.decisions.scheduling.schedule import Schedule
from hub.decisions.status.bindings import BindingStatus
from hub.features.members.selection import (
    choose_members,
    members_in_doubt,
    policy_digest,
    reads_properties,
    selected_members,
    stored_weights,
    weigh,
)
from hub.store.bindings import Transitions, bind, lock_bindings
from hub.store.placements import load_spec
from hub.store.revisions import lock_unproven
from hub.store.rows import Values
from hub.store.schema import ForecastRow, PlacementRow, PolicyRow, RevisionRow
from hub.store.transaction import Lock, Txn

# How soon a forecast that has failed is made again.
_RECHECK_SECONDS = 15
_NEWEST_POLICY = select(func.max(PolicyRow.id)).where(PolicyRow.placement_id == bindparam("placement"))
_RECORD_SELECTED = update(PolicyRow.__table__).where(
    PolicyRow.id == _NEWEST_POLICY.scalar_subquery(), PolicyRow.selected.is_(None)
)


def may_move(placement: PlacementRow, spec: PlacementSpec, bindings: Sequence[BindingStatus]) -> bool:
    """False if no change to the fleet could alter the choice, which saves reading every member."""
    selected = [each.row for each in bindings if each.selected]
    return (
        placement.observed_generation != placement.generation
        or placement.awaits_forecasts
        or placement.wants_members
        or spec.failover is not None
        or spec.policy.selector is not None
        or len(selected) != placement.wanted
        or any(row.draining or row.removing for row in selected)
    )


def select_members(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, bindings: Sequence[BindingStatus]
) -> PlacementRow:
    """Save the new choice, and return the placement with the columns that describe it.

    If the result `awaits_forecasts`, no choice has been made.
    """
    doubts = [each.doubt for each in members_in_doubt(txn, placement, spec, placement.member_scope).values()]
    recheck_at = txn.now + _RECHECK_SECONDS if doubts else None
    txn.enqueue("chart", [placement.id] if doubts else [])
    if any(each and not each.error for each in doubts):
        waiting: Values = {PlacementRow.awaits_forecasts: True, PlacementRow.reschedule_at: recheck_at}
        return txn.change(PlacementRow, placement.id, waiting)
    if spec.policy.placement_type == "PickN":
        # One at a time, so that each counts what the last has placed.
        txn.lock(Lock.PICK)
    choice, chosen = choose_members(txn, placement.name, placement, spec, placement.member_scope, bindings)
    weights = weigh(spec, chosen.values(), stored_weights(bindings), _planned_options(txn, placement, spec))
    transitions = Transitions(txn)
    for row in (each.row for each in bindings):
        deselected_by = None if row.member in choice.selected else choice.dropped.get(row.member, row.deselected_by)
        weight = weights.get(row.member, row.weight)
        if (deselected_by, weight) != (row.deselected_by, row.weight):
            transitions.reselect(row, deselected_by, weight)
    if transitions:
        # The rollout saves again. Locks taken in two rounds would be out of order, and could deadlock with a batch.
        lock_unproven(txn, placement.id, placement.revision)
        lock_bindings(txn, placement.id)
        transitions.save()
    bound = {each.row.member_id for each in bindings}
    bind(txn, placement.id, {id: weights.get(each.name) for id, each in chosen.items() if id not in bound})
    _record(txn, placement, selected_members(bindings), choice)
    if choice.fulfilled and spec.is_rendered and spec.policy.placement_type == "PickN":
        txn.execute(delete(ForecastRow).where(ForecastRow.placement_id == placement.id))

    wants_members = (
        spec.policy.placement_type == "PickAll"
        or not choice.fulfilled
        or bool(choice.evicted)
        or spec.replica_scheduling is not None
        or any(each.draining or (spec.failover and each.state == "Silent") for each in chosen.values())
    )
    if wants_members and not placement.wants_members:
        # A member that joined during this run did not know to ask for another.
        txn.enqueue("placement", [placement.id], replan=True, urgent=False)
    failover_at = None if choice.recheck_seconds is None else txn.now + choice.recheck_seconds
    scheduled: Values = {
        PlacementRow.scheduled_policy: policy_digest(txn, spec, placement.member_scope),
        PlacementRow.wants_members: wants_members,
        PlacementRow.reads_properties: reads_properties(spec.policy) or spec.replica_scheduling is not None,
        PlacementRow.evicted: sorted(choice.evicted) or None,
        PlacementRow.awaits_forecasts: False,
        PlacementRow.wanted: choice.wanted,
        PlacementRow.fulfilled: choice.fulfilled,
        PlacementRow.schedule_message: choice.message,
        PlacementRow.reschedule_at: min(filter(None, (failover_at, recheck_at)), default=None),
    }
    return txn.change(PlacementRow, placement.id, scheduled)


def _planned_options(txn: Txn, placement: PlacementRow, spec: PlacementSpec) -> PlacementSpec | None:
    """The options of the revision that the stored weights were made for."""
    if not spec.replica_scheduling:
        return None
    planned = RevisionRow.placement_id == placement.id, RevisionRow.number == placement.summary.revision
    digest = txn.scalar(select(RevisionRow.options).where(*planned))
    return load_spec(txn, digest) if digest else None


def _record(txn: Txn, placement: PlacementRow, before: set[str], choice: Schedule) -> None:
    """Record the choice of members in the event log, and in the history of the policy."""
    dropped = defaultdict(list)
    for member in before & choice.dropped.keys():
        dropped[choice.dropped[member].lower()].append(member)
    changes = [f"Selected {some(gained, 10)}."] if (gained := choice.selected - before) else []
    changes += [f"Deselected {some(names, 10)} ({why})." for why, names in sorted(dropped.items())]
    if changes:
        txn.log("Scheduled", " ".join(changes), placement=placement.name)
    new_generation = placement.observed_generation != placement.generation
    if not choice.fulfilled and (placement.fulfilled or new_generation):
        txn.log("Unfulfilled", choice.message, placement=placement.name)
    if new_generation:
        txn.execute(_RECORD_SELECTED, placement=placement.id, selected=sorted(choice.selected))
