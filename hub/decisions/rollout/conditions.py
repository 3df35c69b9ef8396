"""Saying where a rollout stands, what it waits for and what to run next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from fleet_api.models.holds import Hold
from fleet_api.models.placements import RolloutStatus, StageStatus
from fleet_api.waiting import hold_lines
from fleet_api.wording import count
from hub.decisions.rollout.checks import CheckRun
from hub.decisions.rollout.inputs import Rollout, RolloutBinding
from hub.decisions.rollout.stage_progress import Gate, StageProgress
from hub.decisions.rollout.updates import max_unavailable
from hub.decisions.rollout.withdrawals import WaitReason, Withdrawals

NO_SUCH_PLACEMENT = "there is no such placement"
_NAMES_SHOWN = 3
# The end of the year 9999, where datetime ends. A waitTime can reach further.
_LAST_TIME = 253402300799
_WAIT_REASONS: dict[WaitReason, str] = {
    "Suspension": "until its suspension ends",
    "Confirmation": "until its removal is confirmed",
    "Closed": "until no window or freeze holds it",
    "Dependents": "until the placements that depend on it have left",
    "Successor": "for another placement, which may take over some of the objects",
    "Replacement": "until a replacement is available",
    "NoReplacement": "because no other member can take over; see `fleethub explain {name}`",
    "NoMember": "until the policy selects a member; to withdraw it everywhere, run `fleethub delete {name}`",
    "DisruptionBudget": "until the disruptionBudget allows",
    "MaxUnavailable": "until enough other members are available (maxUnavailable)",
}


def names(members: Iterable[str]) -> str:
    listed = sorted(members)
    if len(listed) > _NAMES_SHOWN + 1:
        listed[_NAMES_SHOWN:] = [f"{len(listed) - _NAMES_SHOWN} more"]
    return " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))


def describe_failure(rollout: Rollout, stages: Sequence[StageProgress], overdue: Sequence[RolloutBinding]) -> str:
    reached, selected = sum(map(rollout.updated, rollout.selected)), count(len(rollout.selected), "member")
    stopped_in = [stage.name for stage in stages if stage.spec and overdue[0] in stage.bindings]
    deadline = rollout.strategy.progress_deadline_seconds
    what = f"Revision {rollout.revision} was not available on {_members(overdue)} within {deadline}s"
    if crashed := [binding for binding in overdue if rollout.crashed(binding)]:
        what = f"Revision {rollout.revision} keeps crashing on {_members(crashed)}"
    if hooks := [binding for binding in overdue if binding.hook_failed]:
        what = f"A hook of revision {rollout.revision} failed on {_members(hooks)}"
    where = f"stopped {f'in stage {stopped_in[0]}, ' if stopped_in else ''}after reaching"
    if crashed and reached == len(rollout.selected):
        # A late crash loop may show first on a canary that the revision passed long ago.
        where = "had reached"
    return f"{what}{_cause(hooks or crashed or overdue)}. It {where} {reached} of {selected}."


def describe_breach(rollout: Rollout, run: CheckRun) -> str:
    reached, selected = sum(map(rollout.updated, rollout.selected)), count(len(rollout.selected), "member")
    return f"{run.summary().message} Revision {rollout.revision} stopped after reaching {reached} of {selected}."


def describe_gate(rollout: Rollout, stage: StageProgress, gate: Gate) -> str:
    waits = [_describe_wait(rollout, stage, gate)] if gate.needs_approval or gate.opens_at else []
    return " ".join([*waits, *(run.summary().message for run in gate.checks)])


def _describe_wait(rollout: Rollout, stage: StageProgress, gate: Gate) -> str:
    where = f"{gate.when.lower()} stage {stage.name}{'' if stage.bindings else ', which has no members'}"
    until = f"until {_time(gate.opens_at):%Y-%m-%d %H:%M:%S} UTC" if gate.opens_at else ""
    if not gate.needs_approval:
        return f"Revision {rollout.revision} waits {until} {where}."
    which = "" if rollout.others.is_latest else f" --revision {rollout.revision}"
    if approver := _approver(stage, gate):
        where += f", from {approver}"
    return (
        f"Revision {rollout.revision} waits {until and f'{until} and '}for approval {where}. "
        f"Run `fleethub approve {rollout.name} {stage.name}{which}`."
    )


def _approver(stage: StageProgress, gate: Gate) -> str | None:
    assert stage.spec, "only a stage of the spec has a gate"
    tasks = stage.spec.before_stage_tasks if gate.when == "Before" else stage.spec.after_stage_tasks
    task = next(task for task in tasks if task.type == "Approval")
    if not (task.approvers or task.second_person):
        return None
    who = "a second person" if task.second_person else "someone"
    return f"{who} with the grant {' or '.join(task.approvers)}" if task.approvers else who


def describe(
    rollout: Rollout,
    stages: Sequence[StageProgress],
    withdrawals: Withdrawals,
    holds: list[Hold],
    *,
    finished: bool,
    failed: str | None,
    overdue: Sequence[RolloutBinding],
    breached: Sequence[CheckRun],
) -> RolloutStatus:
    late = {binding.member for binding in overdue}
    shown = [_stage(rollout, stage, late, breached) for stage in stages if rollout.strategy.stages]
    checks = breached or [run for stage in stages if stage.gate for run in stage.gate.checks]
    status = RolloutStatus(
        stages=shown, checks=[run.summary() for run in checks], holds=holds, last_available_revision=rollout.last_good
    )
    gates = [(stage, stage.gate) for stage in stages if stage.gate]
    selected, is_latest = rollout.selected, rollout.others.is_latest
    joined = [binding for binding in selected if binding.joined]
    available = sum(rollout.updated(binding) and binding.available for binding in selected)
    progress = f"Revision {rollout.revision} is available on {available} of {count(len(selected), 'member')}."

    if rollout.paused:
        status.state, lines = "Paused", [failed or progress, f"Paused; run `fleethub resume {rollout.name}`."]
    elif failed:
        target = (rollout.rollback_target or rollout.last_good) if is_latest else None
        back = f", or run `fleethub rollback {rollout.name} --to {target}`" if target else ""
        again = [f"To measure again, run `fleethub retry {rollout.name}`."] if breached else []
        status.state, lines = "Halted", [failed, f"Apply a fix{back}.", *again]
    elif gates:
        stage, gate = gates[0]
        status.state, lines = (
            "AwaitingApproval" if gate.needs_approval else "Waiting",
            [describe_gate(rollout, stage, gate)],
        )
    elif queued := next((stage for stage in stages if stage.queued_behind), None):
        wait = f"waits for stage {queued.name} to finish revision {queued.queued_behind}"
        status.state, lines = "Waiting", [f"Revision {rollout.revision} {wait}."]
    elif finished and not (withdrawals.waiting or holds) and joined and all(map(rollout.updated, joined)):
        status.state, lines = "Complete", [progress, *_not_joined(stages)]
    else:
        lines = [progress if selected else "No member is selected.", *_waits(rollout, stages)]
        if holds and all(_is_idle(rollout, stage) for stage in stages if stage.open):
            status.state = "Waiting"
    if status.state in ("Progressing", "Waiting") and (stage_name := _suspended_stage(stages)):
        status.state, status.suspended_stage = "Waiting", stage_name
        lines.append(f"Stage {stage_name} has only suspended members, so nothing has tested the revision there.")
    unjoined = (stage for stage in stages if stage.spec and not any(each.joined for each in stage.bindings))
    status.unjoined_stage = None if finished else next((stage.name for stage in unjoined if stage.bindings), None)
    status.kept = " ".join(
        f"Keeping the old copy on {_members(bindings)} {_WAIT_REASONS[reason].format(name=rollout.name)}."
        for reason, bindings in withdrawals.waiting.items()
    )
    if relabelled := [binding for binding in selected if binding.relabelled_to]:
        lines.append(f"New labels, APIs or values on {_members(relabelled)} change what it places there.")
    status.message = " ".join([*lines, *hold_lines(holds if is_latest else []), status.kept]).rstrip()
    return status


def _suspended_stage(stages: Sequence[StageProgress]) -> str | None:
    unfinished = (stage for stage in stages if stage.open and not stage.cleared)
    return next((stage.name for stage in unfinished if any(each.health == "Suspended" for each in stage.awaited)), None)


def _is_idle(rollout: Rollout, stage: StageProgress) -> bool:
    """Whether each of its members has either finished or is closed."""
    return all(binding.available if rollout.updated(binding) else binding.schedule.closed for binding in stage.bindings)


def _waits(rollout: Rollout, stages: Sequence[StageProgress]) -> list[str]:
    selected = rollout.selected
    due = [binding for stage in stages if stage.open for binding in stage.bindings if not rollout.updated(binding)]
    lines = []
    if down := [binding for stage in stages for binding in stage.bindings if binding.down and rollout.updated(binding)]:
        lines.append(f"Waiting for {_members(down)}{_cause(down)}.")
    elif settling := [binding for binding in selected if binding.available and not rollout.ready(binding)]:
        seconds = rollout.strategy.rolling_update.unavailable_period_seconds
        lines.append(
            f"Giving {_members(settling)} {seconds}s (unavailablePeriodSeconds): some objects' health cannot be read."
        )
    if dependents := [binding for binding in due if binding.waits_for]:
        first = str(dependents[0].waits_for)
        name, colon, cause = first.partition(":")
        advice = "" if cause.strip() == NO_SUCH_PLACEMENT else f"; see `fleethub status {name}`"
        lines.append(
            f"Waiting for {name} to be available on {_members(c for c in dependents if c.waits_for == first)}"
            f"{colon}{cause}{advice}."
        )
    if silent := [binding for binding in selected if binding.silent and binding.joined]:
        budget = max_unavailable(rollout)
        blocks = sum(binding.placed for binding in silent) >= budget and any(binding.available for binding in due)
        lines.append(
            f"No word from {_members(silent)}{_cause(silent)}"
            f"{f', which uses up maxUnavailable ({budget})' if blocks else ''}; "
            f"check the agent, or run `fleethub member drain {min(binding.member for binding in silent)}`."
        )
    return lines + _not_joined(stages)


def _not_joined(stages: Sequence[StageProgress]) -> list[str]:
    absent = [binding for stage in stages for binding in stage.bindings if not binding.joined]
    lines = [f"Not joined yet: {_members(absent)}."] if absent else []
    for stage in stages:
        if stage.open and not stage.cleared and stage.awaited and not any(binding.joined for binding in stage.awaited):
            lines.append(
                f"No member of stage {stage.name} has joined, so nothing has tested the revision there; start an "
                f"agent, or run `fleethub member drain {stage.bindings[0].member}`."
            )
    return lines


def _stage(rollout: Rollout, stage: StageProgress, late: set[str], breached: Sequence[CheckRun]) -> StageStatus:
    updated = [binding for binding in stage.bindings if rollout.updated(binding)]
    status = StageStatus(
        name=stage.name,
        state="Pending",
        revision=rollout.revision,
        message=_members(stage.bindings) if stage.bindings else "no members",
        member_count=len(stage.bindings),
        updated_count=len(updated),
        available_count=sum(binding.available for binding in updated),
    )
    if stage.spec is None:
        status.message += ": in no stage, so last"
    if any(binding.member in late for binding in updated) or any(run.stage == stage.name for run in breached):
        status.state = "Failed"
    elif stage.gate:
        status.state = "AwaitingApproval" if stage.gate.needs_approval else "Waiting"
        status.gate = stage.gate.when if stage.gate.needs_approval else None
        status.approver = _approver(stage, stage.gate) if stage.gate.needs_approval else None
        status.wait_until = _time(stage.gate.opens_at) if stage.gate.opens_at else None
    elif stage.queued_behind:
        status.state = "Waiting"
    elif stage.open:
        done = status.available_count + sum(map(rollout.is_ahead, stage.bindings))
        status.state = "Succeeded" if done == len(stage.awaited) else "Progressing"
        if status.state == "Progressing" and _is_idle(rollout, stage):
            status.state = "Waiting"
    return status


def _members(bindings: Iterable[RolloutBinding]) -> str:
    return names(binding.member for binding in bindings)


def _cause(bindings: Sequence[RolloutBinding]) -> str:
    known = next((binding for binding in bindings if binding.failure), None)
    if known is None:
        return ""
    return f" ({'' if len(bindings) == 1 else f'{known.member}: '}{known.failure.rstrip('.')})"


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(seconds, _LAST_TIME), UTC)
