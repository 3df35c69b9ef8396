"""Judging a Check task: from each measurement to a member's tally, and from the tallies to a verdict on the stage."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from fleet_api.models.gates import MeasurementResult
from fleet_api.models.holds import CheckState, CheckSummary
from fleet_api.spec.strategy import StageTask
from fleet_api.wording import count, some

When = Literal["Before", "After"]


class Reading(NamedTuple):
    """What one call to an endpoint found."""

    result: MeasurementResult
    detail: str
    value: float | None = None
    quoted: str = ""
    """The endpoint's own words, or an error's. They join `detail` once any credential in them is masked."""


class Tally(BaseModel):
    """One member's measurements so far. A measurement that found no data is not counted."""

    given_at: float = 0
    """The binding's `assigned_at`, under the name with which it is stored. Other content starts from zero."""
    measured: int = 0
    failed: int = 0
    latest: MeasurementResult | None = None
    detail: str = ""

    def after(self, reading: Reading) -> Tally:
        return Tally(
            given_at=self.given_at,
            measured=self.measured + (reading.result != "NoData"),
            failed=self.failed + (reading.result == "Failed"),
            latest=reading.result,
            detail=reading.detail,
        )

    def state(self, task: StageTask) -> CheckState:
        if self.failed > (task.failure_limit or 0):
            return "Failed"
        if self.measured >= task.measurement_count:
            return "Passed"
        return "NoData" if self.latest == "NoData" else "Running"


Tallies = Mapping[str, Tally]


@dataclass(frozen=True, slots=True)
class CheckRun:
    """A Check task at which the rollout stands, with the tallies of the stage's present members."""

    key: str
    stage: str
    when: When
    task: StageTask
    tallies: Tallies

    @property
    def state(self) -> CheckState:
        states = {tally.state(self.task) for tally in self.tallies.values()} or {"NoData"}
        by_urgency: tuple[CheckState, ...] = ("Failed", "NoData", "Running", "Passed")
        return next(state for state in by_urgency if state in states)

    def summary(self) -> CheckSummary:
        return CheckSummary(stage=self.stage, when=self.when, state=self.state, message=self._message())

    def _message(self) -> str:
        task, state = self.task, self.state
        subject = f"The check {self.when.lower()} stage {self.stage}"
        if not self.tallies:
            return f"{subject} cannot pass: the stage has no members. Correct its labelSelector, or label a member."
        members = sorted(member for member, tally in self.tallies.items() if tally.state(task) == state)
        first = self.tallies[members[0]]
        found = f"{f'on {members[0]}, ' if len(members) > 1 else ''}{first.detail.rstrip('.')}"
        if state == "Failed":
            times = f", in {count(first.failed, 'measurement')}" if task.failure_limit else ""
            return f"{subject} failed on {some(members, 3)}: {found}{times}."
        if state == "NoData":
            return (
                f"{subject} has no data from {task.endpoint} for {some(members, 3)}: {found}. "
                "It waits until there is, or until a deployer changes the check."
            )
        if state == "Passed":
            return f"{subject} passed on {some(members, 3)}."
        done = min(tally.measured for tally in self.tallies.values())
        progress = f"{done} of {task.measurement_count} measurements, one every {task.interval_seconds:g}s"
        return f"{subject} is running on {some(members, 3)}: {progress}{f'; {found}' if first.detail else ''}."


def check_key(stage: str, when: When, task: StageTask, repeated_at: float | None) -> str:
    """The key of a check's tallies. An edited task gets a new key, and so does one that a relabel must pass again."""
    digest = hashlib.sha256(f"{task.model_dump_json(exclude_none=True)}{repeated_at}".encode()).hexdigest()
    return f"{stage}/{when}/{digest[:16]}"


def tallies_for(assigned_at: Mapping[str, float], stored: Tallies) -> dict[str, Tally]:
    """Each member's tally: the stored one, unless the member has since been assigned other content."""
    return {
        member: stored[member] if member in stored and stored[member].given_at == at else Tally(given_at=at)
        for member, at in sorted(assigned_at.items())
    }


def judge_values(task: StageTask, values: Sequence[float]) -> Reading:
    """Every value has to be within the limits. The one that is nearest to a limit, or furthest beyond, is kept."""
    low, high = -math.inf if task.min is None else task.min, math.inf if task.max is None else task.max
    numbers = [value for value in values if not math.isnan(value)]
    if above := [value for value in numbers if value > high]:
        return _reading("Failed", max(above), f", above the max of {high:.10g}")
    if below := [value for value in numbers if value < low]:
        return _reading("Failed", min(below), f", below the min of {low:.10g}")
    if not values:
        return Reading("NoData", "the query matches no series")
    # Prometheus gives NaN for 0/0 and an infinity for 1/0. Neither shows that anything is well.
    if unusable := [value for value in values if not math.isfinite(value)]:
        return Reading("NoData", f"the value is {'NaN' if math.isnan(unusable[0]) else 'infinite'}")
    return _reading("Passed", min(numbers, key=lambda value: min(high - value, value - low)), "")


def _reading(result: MeasurementResult, value: float, remark: str) -> Reading:
    return Reading(result, f"the value is {value:.10g}{remark}", value if math.isfinite(value) else None)
