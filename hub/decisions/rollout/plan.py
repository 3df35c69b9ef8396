"""One step of a rollout: from where every binding stands to what happens next."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from fleet_api.spec.strategy import UNPROBED_MIN_AVAILABLE_SECONDS, Strategy
from hub.decisions.rollout import conditions
from hub.decisions.rollout.checks import CheckRun
from hub.decisions.rollout.gates import unpassed_checks
from hub.decisions.rollout.holds import Schedule, describe_holds, schedules_of
from hub.decisions.rollout.inputs import Plan, Rollout, RolloutBinding
from hub.decisions.rollout.restarts import Restarts, choose_restarts
from hub.decisions.rollout.resumptions import Resumptions, choose_resumptions
from hub.decisions.rollout.stage_progress import StageProgress
from hub.decisions.rollout.stages import busy_stages, note_releases, open_stages
from hub.decisions.rollout.state import RolloutState
from hub.decisions.rollout.updates import Updates, choose_joiners, choose_updates
from hub.decisions.rollout.withdrawals import Withdrawals, choose_withdrawals, track_replacements


def plan(rollout: Rollout) -> Plan:
    """Decide which members get the revision now, and which lose the placement.

    Call this when a binding, an approval or the spec changes, and at the last plan's `due_at`.
    """
    state = rollout.state.for_revision(rollout.revision)
    rollout, schedules = _with_schedules(replace(rollout, state=state))
    stages = open_stages(rollout, state)
    unpassed = unpassed_checks(rollout, state, stages) if rollout.strategy.has_checks else []
    awaited = [binding for stage in stages for binding in stage.awaited]
    fully_available = bool(awaited) and all(rollout.updated(binding) and binding.available for binding in awaited)
    is_latest, with_members = rollout.others.is_latest, [stage for stage in stages if stage.bindings]
    # Under a stream of revisions, the first stage has moved on by the time that the last one has finished.
    fully_available |= not is_latest and bool(awaited) and all(stage.name in state.ran_well for stage in with_members)
    fully_available &= not (unpassed or state.only)
    state.proven |= fully_available or rollout.proven
    state.finished |= fully_available and all(stage.cleared for stage in with_members)

    overdue = find_overdue(rollout, state)
    failed = conditions.describe_failure(rollout, stages, overdue) if overdue else None
    crashed = any(map(rollout.crashed, overdue))
    breached = [run for run in unpassed if run.state == "Failed"]
    failed = conditions.describe_breach(rollout, breached[0]) if breached else failed
    if state.crashing:
        failed, crashed = failed or f"A workload of revision {rollout.revision} keeps crashing.", True
    note_releases(rollout, state, stages, failed=bool(failed))
    replacements = track_replacements(rollout, state)
    updates = Updates() if rollout.paused else choose_updates(rollout, stages, failed=bool(failed))

    # From here on, the bindings are as they will be once the plan is carried out.
    rollout = _after_updates(rollout, stages, dict.fromkeys(updates.members, rollout.revision))
    # The latest revision's plan decides what is no one revision's business.
    changes_selection = is_latest and not rollout.paused
    joined = choose_joiners(rollout, state, stages, failed=bool(failed)) if changes_selection else {}
    rollout = _after_updates(rollout, stages, joined) if joined else rollout
    start_clocks(state, (binding for binding in rollout.bindings if binding.member in updates.members))
    withdrawals = (
        choose_withdrawals(rollout, replacements, updates.blocked_by_surge) if changes_selection else Withdrawals()
    )
    resumptions = choose_resumptions(rollout, failed=bool(failed)) if is_latest else Resumptions()
    restarts = choose_restarts(_without(rollout, withdrawals.members), stages) if is_latest else Restarts()
    reachable = rollout.bindings if is_latest else [each for stage in stages if stage.open for each in stage.bindings]
    waiting = {binding.member: binding.schedule for binding in reachable if rollout.awaits_change(binding)}
    waiting |= {member: schedules[member] for member in rollout.removing if member in schedules and is_latest}
    held = {member: schedule for member, schedule in waiting.items() if schedule.closed}
    status = conditions.describe(
        rollout,
        stages,
        withdrawals,
        describe_holds(rollout.name, held),
        finished=state.finished,
        failed=failed,
        overdue=overdue,
        breached=breached,
    )
    status.awaits_checks, status.restart = bool(unpassed), restarts.status
    if restarts.status and status.state == "Complete":
        status.state = "Progressing"

    events = _announce(rollout, state, stages, failed)
    if updates.members:
        why = ", rendered for new labels, APIs or values" if updates.members <= state.relabelled.keys() else ""
        events.append(("RolloutStep", f"Revision {rollout.revision} goes to {conditions.names(updates.members)}{why}."))
    for number in sorted(set(joined.values())):
        new = conditions.names(member for member in joined if joined[member] == number)
        events.append(("RolloutStep", f"Revision {number}, which their stage was last given, goes to {new}."))
    if withdrawals.members:
        events.append(("RolloutStep", f"Withdrawing from {conditions.names(withdrawals.members)}."))
    if restarts.members:
        events.append(("RolloutStep", f"Restarting on {conditions.names(restarts.members)}."))

    timers = [*expiries(rollout, state), *(stage.gate.opens_at or 0 for stage in stages if stage.gate)]
    # A window that closes changes what status should say, as one that opens changes what may be done.
    timers += [schedule.window_changes_at or 0 for schedule in waiting.values()]
    timers += [freeze.until or 0 for freeze in rollout.freezes]
    if status.state != "Complete":
        timers += [rollout.ready_at(binding) for binding in rollout.bindings if binding.available]
    return Plan(
        update=frozenset(updates.members),
        joined=joined,
        busy=frozenset() if failed or is_latest else busy_stages(rollout, state, stages),
        withdraw=frozenset(withdrawals.members),
        restart=restarts.members,
        resume=frozenset(resumptions.members - withdrawals.members),
        not_resumed=resumptions.waiting,
        status=status,
        state=state,
        due_at=min((time for time in timers if time > rollout.now), default=None),
        fully_available=fully_available,
        checks=[run for stage in stages for run in stage.checks],
        schedules=schedules,
        held=held,
        failed=failed,
        crashed=crashed,
        roll_back=bool(failed) and (not state.proven or crashed) and _may_roll_back(rollout, overdue, breached),
        rollback_target=rollout.rollback_target if failed else None,
        events=events,
    )


def _with_schedules(rollout: Rollout) -> tuple[Rollout, dict[str, Schedule]]:
    strategy = rollout.strategy
    if not (rollout.freezes or strategy.windows or any(stage.windows for stage in strategy.stages)):
        return rollout, {}
    labels = {binding.member: binding.labels for binding in rollout.bindings}
    schedules = schedules_of(strategy, rollout.freezes, labels, rollout.now)
    schedules |= schedules_of(Strategy(), rollout.freezes, rollout.removing, rollout.now)
    bindings = [replace(binding, schedule=schedules[binding.member]) for binding in rollout.bindings]
    return replace(rollout, bindings=bindings), schedules


def _may_roll_back(rollout: Rollout, overdue: Sequence[RolloutBinding], breached: Sequence[CheckRun]) -> bool:
    if rollout.strategy.on_failure != "Rollback" or rollout.paused:
        return False
    if rollout.restores is not None:
        # A rollback that fails halts, unless it has gone on to a stage in which its content is on trial.
        failing = {*map(rollout.stage_of, overdue), *(run.stage for run in breached)}
        is_restored = rollout.restores_proven_content or not failing.isdisjoint(rollout.rollback_scope.restored_stages)
        if is_restored or rollout.state.only:
            return False
    return rollout.rollback_target is not None or not rollout.others.is_latest


def _after_updates(rollout: Rollout, stages: Sequence[StageProgress], assigned: Mapping[str, int]) -> Rollout:
    updated = {
        binding.member: binding.assigned(assigned[binding.member], rollout.now)
        for binding in rollout.bindings
        if binding.member in assigned
    }
    for stage in stages:
        stage.bindings = [updated.get(binding.member, binding) for binding in stage.bindings]
    return replace(rollout, bindings=[updated.get(binding.member, binding) for binding in rollout.bindings])


def _without(rollout: Rollout, withdrawn: Container[str]) -> Rollout:
    if not withdrawn:
        return rollout
    bindings = [replace(each, withdrawn=True) if each.member in withdrawn else each for each in rollout.bindings]
    return replace(rollout, bindings=bindings)


def _announce(
    rollout: Rollout, state: RolloutState, stages: Sequence[StageProgress], failed: str | None
) -> list[tuple[str, str]]:
    """The events for milestones that have not had one. A rollout that recovers can halt again."""
    milestones = {}
    for stage in stages:
        if stage.gate and stage.gate.needs_approval:
            milestones[f"{stage.name}/{stage.gate.when}"] = (
                "AwaitingApproval",
                conditions.describe_gate(rollout, stage, stage.gate),
            )
        for run in stage.checks:
            if run.state in ("Passed", "NoData") and not failed:
                milestones[f"{run.key}/{run.state}"] = (f"Check{run.state}", run.summary().message)
    if state.finished:
        which = "selected member" if all(each.joined for each in rollout.selected) else "member that has joined"
        if suspended := [each.member for each in rollout.selected if each.suspension]:
            which += f" but the suspended {conditions.names(suspended)}"
        what = f"is available on every {which}" if rollout.others.is_latest else "has passed every stage"
        milestones["complete"] = ("RolloutComplete", f"Revision {rollout.revision} {what}.")
    if failed:
        milestones["halted"] = ("RolloutHalted", failed)
    events = [event for key, event in milestones.items() if key not in state.announced]
    state.announced = sorted({*state.announced} - {"halted"} | {*milestones})
    return events


def find_overdue(rollout: Rollout, state: RolloutState) -> list[RolloutBinding]:
    """Bring the clocks up to date, and return the bindings whose time is up.

    A clock stops while the revision cannot be blamed, and then starts from zero. So does that of a binding which was
    available and no longer is: a pod that restarts after an hour at a gate is not an hour late.
    """
    earlier, was_overdue = state.clocks, set(state.overdue)
    state.clocks, overdue = {}, []
    for binding in rollout.selected:
        crashed = rollout.crashed(binding)
        if (state.proven and not crashed) or not rollout.updated(binding) or binding.available or binding.fails_alone:
            continue
        restarted = 0 if earlier is None else earlier.get(binding.member, rollout.now)
        late = binding.hook_failed or crashed or _expiry(rollout, binding, restarted) <= rollout.now
        # A rollback is not to blame for a broken object that it may not remove yet.
        held = (binding.removal_held and rollout.restores) or (binding.adjusting and binding.schedule.closed)
        running = not (rollout.paused or binding.silent or not binding.takes_part or binding.waits_for or held)
        # Only recovery clears a failure. Falling silent does not.
        if running or (late and binding.member in was_overdue):
            state.clocks[binding.member] = restarted
            if late:
                overdue.append(binding)
    overdue.sort(key=lambda binding: binding.member)
    state.overdue = [binding.member for binding in overdue]
    return overdue


def start_clocks(state: RolloutState, updated: Iterable[RolloutBinding]) -> None:
    if not state.proven:
        state.clocks = (state.clocks or {}) | {
            binding.member: 0 for binding in updated if not (binding.silent or binding.suspension)
        }


def expiries(rollout: Rollout, state: RolloutState) -> list[float]:
    clocks = state.clocks or {}
    return [
        _expiry(rollout, binding, clocks[binding.member]) for binding in rollout.bindings if binding.member in clocks
    ]


def _expiry(rollout: Rollout, binding: RolloutBinding, restarted: float) -> float:
    strategy = rollout.strategy
    deadline = max(binding.assigned_at, restarted) + strategy.progress_deadline_seconds
    if not binding.settling or binding.health == "Failed":
        return deadline
    # The deadline is for becoming available. What is available by then may finish showing that it stays so.
    least = UNPROBED_MIN_AVAILABLE_SECONDS if strategy.min_available_seconds is None else strategy.min_available_seconds
    return deadline + least + strategy.rolling_update.unavailable_period_seconds
