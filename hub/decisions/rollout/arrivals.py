"""Forecasting the soonest that a change could reach each member, from the stages' tasks, windows and freezes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from fleet_api.models.gates import Arrival
from fleet_api.spec.strategy import StageTask, Strategy
from fleet_api.wording import moment, some
from hub.decisions.rollout.holds import ActiveFreeze, Schedule, schedules_of

# A waitTime can reach past the year 9999, where datetime ends.
_FURTHEST = 100 * 365 * 86400
_Members = Mapping[str, Mapping[str, str]]


def forecast(
    strategy: Strategy, freezes: Sequence[ActiveFreeze], staged: _Members, direct: _Members, now: float
) -> list[Arrival]:
    """When a change would reach each member, and what it would wait for. Members with no wait are left out.

    The `staged` members get the change through the stages. The `direct` ones pass no stage, because they lose the
    placement. Each mapping has the members' labels.
    """
    schedules = schedules_of(strategy, freezes, {**staged, **direct}, now)
    groups: dict[tuple[float | None, tuple[str, ...]], list[str]] = defaultdict(list)
    start: float | None = now
    before: list[str] = []

    def reach(members: Sequence[str]) -> float | None:
        """Note what each of these members waits for. Returns when the last of them could be reached."""
        times = []
        for member in members:
            times.append(time := start and schedules[member].first_open(start))
            own = _holds(schedules[member], start or now) if time != start or time is None else []
            groups[time, (*before, *own)].append(member)
        return None if None in times else max(filter(None, times), default=start)

    def wait(tasks: Sequence[StageTask], where: str) -> None:
        nonlocal start
        start = start and min(start + max((task.least_seconds for task in tasks), default=0), now + _FURTHEST)
        words = {"Approval": "approval", "TimedWait": "the wait", "Check": "the check"}
        before.extend(dict.fromkeys(f"{words[task.type]} {where}" for task in tasks))

    reach(list(direct))
    stage_of = {member: strategy.stage_of(labels) for member, labels in staged.items()}
    for stage in strategy.stages:
        wait(stage.before_stage_tasks, f"before stage {stage.name}")
        ends = reach([member for member in staged if stage_of[member] is stage])
        before += [f"stage {stage.name}"] if ends != start else []
        start = ends
        wait(stage.after_stage_tasks, f"after stage {stage.name}")
    reach([member for member in staged if stage_of[member] is None])
    return [_arrival(sorted(members), time, waits, now) for (time, waits), members in groups.items() if waits]


def _holds(schedule: Schedule, start: float) -> list[str]:
    freezes = [each for each in schedule.freezes if each.until is None or each.until > start]
    words = [f"the freeze {each.name} ({each.reason.rstrip('.')})" for each in freezes]
    if schedule.windows:
        words.append(f"the window {' or '.join(each.text for each in schedule.windows)}")
    elif schedule.unreadable_label:
        words.append(f"a time zone in the label {schedule.unreadable_label}")
    return words


def _arrival(members: list[str], time: float | None, waits: Sequence[str], now: float) -> Arrival:
    not_before = datetime.fromtimestamp(time, UTC) if time else None
    when = "at no known time" if not_before is None else f"at {moment(not_before)} at the earliest"
    first = f"It would reach {some(members)} {'after' if time == now else f'{when}, after'}"
    return Arrival(members=members, not_before=not_before, message=f"{first}: {'; '.join(waits)}.")
