"""Saying where a rollout stands, what it waits for and what to run next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from fleet_api.models.placements import RolloutStatus, StageStatus
from fleet_api.wording import count
from hub.rollout.giving import update_budget
from hub.rollout.leaving import Hold, Leaving
from hub.rollout.stages import Gate, Wave
from hub.rollout.state import Copy, Rollout

_NAMES_SHOWN = 3
# The end of the year 9999, where datetime ends. A waitTime can reach further.
_LAST_TIME = 253402300799
_HOLDS: dict[Hold, str] = {
    "Confirmation": "until its removal is confirmed",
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


def describe_failure(rollout: Rollout, waves: Sequence[Wave], overdue: Sequence[Copy]) -> str:
    reached, selected = sum(map(rollout.updated, rollout.selected)), count(len(rollout.selected), "member")
    stages = [wave.name for wave in waves if wave.stage and overdue[0] in wave.copies]
    return (
        f"Revision {rollout.revision} was not available on {_members(overdue)} within "
        f"{rollout.strategy.progress_deadline_seconds}s{_cause(overdue)}. It stopped "
        f"{f'in stage {stages[0]}, ' if stages else ''}after reaching {reached} of {selected}."
    )


def describe_gate(rollout: Rollout, wave: Wave, gate: Gate) -> str:
    where = f"{gate.when.lower()} stage {wave.name}{'' if wave.copies else ', which has no members'}"
    until = f"until {_time(gate.opens_at):%Y-%m-%d %H:%M:%S} UTC" if gate.opens_at else ""
    if not gate.needs_approval:
        return f"Revision {rollout.revision} waits {until} {where}."
    return (
        f"Revision {rollout.revision} waits {until and f'{until} and '}for approval {where}. "
        f"Run `fleethub approve {rollout.name} {wave.name}`."
    )


def describe(
    rollout: Rollout,
    waves: Sequence[Wave],
    leaving: Leaving,
    *,
    finished: bool,
    failed: str | None,
    overdue: Sequence[Copy],
) -> RolloutStatus:
    late = {copy.member for copy in overdue}
    stages = [_stage(rollout, wave, late) for wave in waves if rollout.strategy.stages]
    status = RolloutStatus(stages=stages, last_available_revision=rollout.last_good)
    gates = [(wave, wave.gate) for wave in waves if wave.gate]
    selected = rollout.selected
    available = sum(rollout.updated(copy) and copy.available for copy in selected)
    progress = f"Revision {rollout.revision} is available on {available} of {count(len(selected), 'member')}."

    if rollout.paused:
        status.state, lines = "Paused", [failed or progress, f"Paused; run `fleethub resume {rollout.name}`."]
    elif failed:
        back = f", or run `fleethub rollback {rollout.name} --to {rollout.last_good}`" if rollout.last_good else ""
        status.state, lines = "Halted", [failed, f"Apply a fix{back}."]
    elif gates:
        wave, gate = gates[0]
        status.state, lines = (
            "AwaitingApproval" if gate.needs_approval else "Waiting",
            [describe_gate(rollout, wave, gate)],
        )
    elif finished and not leaving.held and selected and all(map(rollout.updated, selected)):
        status.state, lines = "Complete", [progress]
    else:
        lines = [progress if selected else "No member is selected.", *_waits(rollout, waves)]
    status.kept = " ".join(
        f"Keeping the old copy on {_members(copies)} {_HOLDS[hold].format(name=rollout.name)}."
        for hold, copies in leaving.held.items()
    )
    if relabelled := [copy for copy in selected if copy.relabelled_to]:
        lines.append(f"New labels change what the overrides make of it on {_members(relabelled)}.")
    status.message = " ".join([*lines, status.kept]).rstrip()
    return status


def _waits(rollout: Rollout, waves: Sequence[Wave]) -> list[str]:
    selected = rollout.selected
    due = [copy for wave in waves if wave.open for copy in wave.copies if not rollout.updated(copy)]
    lines = []
    if down := [copy for wave in waves for copy in wave.copies if copy.down and rollout.updated(copy)]:
        lines.append(f"Waiting for {_members(down)}{_cause(down)}.")
    elif settling := [copy for copy in selected if copy.available and not rollout.ready(copy)]:
        seconds = rollout.strategy.rolling_update.unavailable_period_seconds
        lines.append(
            f"Giving {_members(settling)} {seconds}s (unavailablePeriodSeconds): some objects' health cannot be read."
        )
    if held := [copy for copy in due if copy.waits_for]:
        first = held[0].waits_for
        lines.append(
            f"Waiting for {first} to be available on {_members(c for c in held if c.waits_for == first)}; "
            f"see `fleethub status {first}`."
        )
    if silent := [copy for copy in selected if copy.silent]:
        budget = update_budget(rollout)
        blocks = sum(copy.placed for copy in silent) >= budget and any(copy.available for copy in due)
        lines.append(
            f"No word from {_members(silent)}{_cause(silent)}"
            f"{f', which uses up maxUnavailable ({budget})' if blocks else ''}; "
            f"check the agent, or run `fleethub member drain {min(copy.member for copy in silent)}`."
        )
    return lines


def _stage(rollout: Rollout, wave: Wave, late: set[str]) -> StageStatus:
    updated = [copy for copy in wave.copies if rollout.updated(copy)]
    status = StageStatus(
        name=wave.name,
        state="Pending",
        message=_members(wave.copies) if wave.copies else "no members",
        member_count=len(wave.copies),
        updated_count=len(updated),
        available_count=sum(copy.available for copy in updated),
    )
    if wave.stage is None:
        status.message += ": in no stage, so last"
    if any(copy.member in late for copy in updated):
        status.state = "Failed"
    elif wave.gate:
        status.state = "AwaitingApproval" if wave.gate.needs_approval else "Waiting"
        status.gate = wave.gate.when if wave.gate.needs_approval else None
        status.wait_until = _time(wave.gate.opens_at) if wave.gate.opens_at else None
    elif wave.open:
        status.state = "Succeeded" if status.available_count == status.member_count else "Progressing"
    return status


def _members(copies: Iterable[Copy]) -> str:
    return names(copy.member for copy in copies)


def _cause(copies: Sequence[Copy]) -> str:
    known = next((copy for copy in copies if copy.failure), None)
    if known is None:
        return ""
    return f" ({'' if len(copies) == 1 else f'{known.member}: '}{known.failure.rstrip('.')})"


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(seconds, _LAST_TIME), UTC)
