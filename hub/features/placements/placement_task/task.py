"""One run of the placement task, in one transaction that locks the placement."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.strategy import Strategy
from hub.decisions.rollout.holds import ALWAYS_OPEN, Schedule, causes, describe_holds, schedules_of
from hub.decisions.rollout.releases import kept_revisions
from hub.decisions.status.bindings import BindingStatus
from hub.decisions.status.placements import StoredSummary, summarize
from hub.features.placements.placement_task.dependencies import (
    DEPENDENTS_FIRST,
    members_with_leaving_dependents,
    wake_dependencies,
)
from hub.features.placements.placement_task.health import fail_overdue, send_new_settings
from hub.features.placements.placement_task.outcomes import fail_earlier_revisions, record_outcomes
from hub.features.placements.placement_task.pacing import may_poll, poll_interval, rest_after
from hub.features.placements.placement_task.rollout import next_step
from hub.features.placements.placement_task.selection import may_move, select_members
from hub.features.placements.placement_task.suspensions import end_suspension, is_over, next_end
from hub.features.removals.holding import judge_removals
from hub.features.removals.successors import RECHECK_SECONDS, awaited_releases, is_blocked_for_now
from hub.store import queue
from hub.store.bindings import Transitions, binding_statuses
from hub.store.checks import lock_checks, save_checks
from hub.store.freezes import freezes_for, use_allowances
from hub.store.inventories import load_assignments
from hub.store.placements import load_spec, lock_placement
from hub.store.revisions import collect_revisions, find_revision
from hub.store.rows import Values, with_values
from hub.store.schema import DependencyRow, PlacementRow
from hub.store.summed_events import log_pending_events
from hub.store.transaction import Txn

_DEPENDENTS = select(DependencyRow.placement_id).where(DependencyRow.needs == bindparam("name"))


class Run(NamedTuple):
    due_at: float | None = None
    """When to run again even if nothing changes."""
    polls: bool = False


def reconcile_placement(txn: Txn, id: int) -> None:
    started = time.monotonic()
    placement = lock_placement(txn, id)
    for job in queue.waiting(txn.connection, "placement", [id]):
        run = run_job(txn, job, placement) if placement else Run()
        txn.finish(job, run.due_at, rest=rest_after(time.monotonic() - started), polls=run.polls)


def run_job(txn: Txn, job: queue.Job, placement: PlacementRow) -> Run:
    """The caller has locked the placement, has read the job after that, and has to finish it."""
    started, id = time.monotonic(), placement.id
    if (placement.awaits_change_until or 0) > txn.now:
        # New labels under the old spec could take a copy away that the new spec keeps.
        return Run(placement.awaits_change_until)
    txn.enqueue("placement", dependents := txn.scalars(_DEPENDENTS, name=placement.name), urgent=False)
    spec, bindings = load_spec(txn, placement.spec), binding_statuses(txn, id)
    # The change that it waits for would have cleared this.
    if has_waited := placement.awaits_change_until is not None:
        # A confirmation was for the whole change.
        removal = placement.removal and placement.removal.model_copy(update={"confirmed": []})
        cut_short = {PlacementRow.awaits_change_until: None, PlacementRow.cut_short_at_revision: placement.revision}
        placement = txn.change(PlacementRow, id, {**cut_short, PlacementRow.removal: removal})
    if job.replan or job.polls or has_waited:
        log_pending_events(txn, placement)
    if job.replan and spec.depends_on:
        wake_dependencies(txn, placement)
    if placement.deleted_at is None:
        run = _advance(txn, placement, spec, bindings, replan=job.replan or has_waited)
    else:
        run = _withdraw(txn, placement, spec, bindings)
    is_awaited = dependents or (spec.depends_on and placement.deleted_at is not None)
    timers = [run.due_at, next_end(bindings, txn.now)]
    if polls := run.polls and not is_awaited:
        polling = queue.count_polling(txn.connection, "placement") + (not job.polls)
        timers.append(txn.now + (took := time.monotonic() - started) + poll_interval(took, polling))
    return Run(min(filter(None, timers), default=None), polls)


def _advance(
    txn: Txn,
    placement: PlacementRow,
    spec: PlacementSpec,
    bindings: Sequence[BindingStatus],
    *,
    replan: bool,
) -> Run:
    """Schedule, judge removals and take a step of the rollout."""
    new_generation = placement.observed_generation != placement.generation
    timer_due = placement.reschedule_at is not None and placement.reschedule_at <= txn.now
    if (replan or new_generation or timer_due) and may_move(placement, spec, bindings):
        placement = select_members(txn, placement, spec, bindings)
        bindings = binding_statuses(txn, placement.id)
    if placement.awaits_forecasts and (new_generation or not bindings):
        # The rollout would go to the members of the old policy, or end a caller's wait as Unscheduled.
        return Run(placement.reschedule_at)

    revision, transitions = find_revision(txn, placement), Transitions(txn)
    is_crashing = any(each.crashed_after is not None for each in bindings)
    crashing_since = fail_earlier_revisions(txn, placement, spec) if is_crashing else None
    # Read once: a relabel between two reads could be rolled out without its removal being judged.
    assignments = cache(lambda: load_assignments(txn, placement))
    freezes, allowances = freezes_for(txn, placement)
    # A rollback goes through a freeze, but what it would prune has to stay.
    frozen = bool(freezes and revision.rollback)
    removals = judge_removals(txn, placement, spec, bindings, assignments, frozen=frozen)
    plans, new_objects = next_step(
        txn, placement, spec, revision, bindings, assignments, removals, transitions, freezes, crashing_since
    )
    plan = plans.latest
    for number, each in (*plans.earlier.items(), (revision.number, plan)):
        for type, message in each.events:
            txn.log(type, message, placement=placement.name)
        if each.failed and not each.roll_back:
            fail_overdue(txn, placement, bindings, number, each.state.overdue, transitions)
    if new_generation and revision.generation != placement.generation:
        send_new_settings(txn, spec.strategy, bindings, transitions)
    if record_outcomes(txn, placement, spec, revision, plans):
        return Run()
    # A chart's objects are known once they are rendered, which may be after the window has closed.
    closed = {
        name for name, each in plan.schedules.items() if each.freezes or (each.closed and name not in new_objects)
    }
    removal = removals.retain(transitions, new_objects, plan.withdraw, paused=placement.paused, closed=closed)
    if allowances and plan.status.state == "Complete" and not removals.held:
        use_allowances(txn, allowances)
    planned: Values = {PlacementRow.rollout: plan.status, PlacementRow.rollout_state: plan.state}
    if placement.cut_short_at_revision and plan.status.state == "Complete" and not transitions:
        planned = {**planned, PlacementRow.cut_short_at_revision: None}
    polls = _save(txn, placement, bindings, transitions, {**planned, PlacementRow.removal: removal})
    if new_generation or plan.state.proven != placement.rollout_state.proven:
        collect_revisions(txn, placement, spec.revision_history_limit, kept_revisions(plan.state, spec.strategy))
    timers = [plan.due_at, placement.reschedule_at, *(each.due_at for each in plans.earlier.values())]
    timers.append(removals.recheck_seconds and txn.now + removals.recheck_seconds)
    # A stage's checks and timers start when its own members are done.
    return Run(min(filter(None, timers), default=None), polls and not spec.strategy.stages)


def _withdraw(txn: Txn, placement: PlacementRow, spec: PlacementSpec, bindings: Sequence[BindingStatus]) -> Run:
    """Take a deleted placement off its members, unless a freeze or a successor delays that."""
    removals = judge_removals(txn, placement, spec, bindings, lambda: load_assignments(txn, placement))
    if not bindings and not removals.state.holds_history:
        txn.execute(delete(PlacementRow).where(PlacementRow.id == placement.id))
        txn.log("PlacementDeleted", "Withdrawn from every member.", placement=placement.name)
        return Run()
    transitions = Transitions(txn)
    frozen = _frozen(txn, placement)
    # One that left its repository lacks the flag, so that it is held: its history would go with it.
    abandon = placement.abandon or spec.strategy.delete_strategy.propagation_policy == "Abandon"
    suspended = {each.row.member for each in bindings if each.row.suspension and not is_over(each.row, txn.now)}
    staying = {*removals.held, *frozen, *(() if abandon else suspended)}
    free = [each.row for each in bindings if each.row.member not in staying]
    awaited = (
        {} if placement.abandon else awaited_releases(txn, spec, {row.member for row in free if not row.withdrawn})
    )
    recheck = RECHECK_SECONDS if awaited else removals.recheck_seconds
    leaving = set() if abandon else {row.member for row in free if row.revision and not row.withdrawn}
    ordered = members_with_leaving_dependents(txn, placement, leaving)
    awaited = {member: cause for member in leaving if (cause := removals.waits_for(member))} | awaited
    free = [row for row in free if row.member not in awaited and row.member not in ordered]
    for row in (each.row for each in bindings):
        held_by = ", and ".join(causes(frozen.get(row.member, ALWAYS_OPEN))) or awaited.get(row.member)
        held_by = held_by or (DEPENDENTS_FIRST if row.member in ordered else None)
        if held_by != row.held_by:
            transitions.hold(row, held_by)
        if is_over(row, txn.now) and row.member not in frozen:
            end_suspension(txn, placement, row, transitions)
    for row in free:
        if not row.withdrawn or row.abandon != abandon:
            transitions.withdraw(row, abandon=abandon)
    removal = removals.retain(transitions, {}, {row.member for row in free}, paused=placement.paused, closed=frozen)
    if placement.rollout.checks:
        save_checks(txn, placement, lock_checks(txn, placement), {})
    status = placement.rollout.model_copy(update={"holds": describe_holds(placement.name, frozen), "checks": []})
    planned = {PlacementRow.removal: removal, PlacementRow.rollout: status}
    polls = _save(txn, placement, bindings, transitions, planned)
    if awaited and recheck:
        return Run(txn.now + recheck)
    thaws = (freeze.until for each in frozen.values() for freeze in each.freezes if freeze.until)
    return Run(min(thaws, default=None), polls)


def _frozen(txn: Txn, placement: PlacementRow) -> dict[str, Schedule]:
    """The members that a deletion may not touch. As with a pause, no window holds what a person has asked for."""
    freezes, _ = freezes_for(txn, placement)
    if placement.abandon or not freezes:
        return {}
    assignments = load_assignments(txn, placement)
    placed = {row.member: row.member_labels for row in assignments if row.revision and not row.withdrawn}
    return {member: each for member, each in schedules_of(Strategy(), freezes, placed, txn.now).items() if each.closed}


def _save(
    txn: Txn, placement: PlacementRow, bindings: Sequence[BindingStatus], transitions: Transitions, planned: Values
) -> bool:
    """Returns whether the task may poll."""
    if transitions:
        transitions.save()
        bindings = binding_statuses(txn, placement.id)
    planned = {**planned, PlacementRow.observed_generation: placement.generation, PlacementRow.task_error: None}
    stored, placement = placement, with_values(placement, planned)
    summary = StoredSummary(**dict(summarize(placement, bindings, txn.now)), alarmed=placement.summary.alarmed)
    summary.stuck = summary.stuck and not is_blocked_for_now(txn, placement)
    if summary.held_removal:
        summary.held_removal.groups = []
    if summary.member_counts.failed and not summary.alarmed:
        summary.alarmed = True
        cause = next(f"{each.row.member}: {each.message}" for each in bindings if each.failing)
        txn.log("Failed", cause if summary.phase != "Failed" else summary.message, placement=placement.name)
    elif summary.alarmed and summary.phase == "Available":
        summary.alarmed = False
        txn.log("Recovered", summary.message, placement=placement.name)
    planned = {**planned, PlacementRow.summary: summary}
    if any(getattr(stored, column.key) != value for column, value in planned.items()):
        txn.update(PlacementRow, {placement.id: planned})
    return may_poll(placement, bindings)
