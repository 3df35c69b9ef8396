"""Laying out one member's measurements against a check's limits, for the template to draw as SVG."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from fleet_api.models.gates import Check, Measurement, MeasurementResult, MemberCheck

# The frame, within a viewBox of 400 by 130. The room on its left is for the limits' labels.
_LEFT, _RIGHT, _TOP, _BOTTOM = 78, 390, 12, 96
_NO_VALUE = 104
# Each result has a shape as well as a colour: a dot, a cross and a dash.
_MARKS = {"Passed": "h0", "Failed": "m-3 -3l6 6m0 -6l-6 6", "NoData": "m-2 0h4"}


@dataclass(frozen=True)
class Plot:
    lines: list[str]
    """The points of each polyline. A measurement with no value breaks the line."""
    marks: dict[MeasurementResult, str]
    """A path for each result."""
    limits: list[tuple[float, str]]
    scale: list[tuple[float, str]]
    """Heights with their labels."""


def plot(check: Check, member: MemberCheck) -> Plot:
    limits = {word: limit for word, limit in (("min", check.task.min), ("max", check.task.max)) if limit is not None}
    values = [each.value for each in member.measurements if each.value is not None]
    low, high = min([*values, *limits.values(), 0]), max([*values, *limits.values(), 0])
    start = member.measurements[0].time
    seconds = max((member.measurements[-1].time - start).total_seconds(), check.task.least_seconds, 1)

    def height(value: float) -> float:
        # Halved, since the difference of two very large numbers can overflow.
        return round(_BOTTOM - (value / 2 - low / 2) / (high / 2 - low / 2 or 1) * (_BOTTOM - _TOP), 1)

    def point(each: Measurement) -> str:
        x = _LEFT + (each.time - start).total_seconds() / seconds * (_RIGHT - _LEFT)
        return f"{x:.1f},{_NO_VALUE if each.value is None else height(each.value)}"

    marks: dict[MeasurementResult, str] = defaultdict(str)
    for each in member.measurements:
        marks[each.result] += f"M{point(each)}{_MARKS[each.result]}"
    runs = groupby(member.measurements, lambda each: each.value is not None)
    drawn = [(height(limit), f"{word} {limit:.4g}") for word, limit in limits.items()]
    ends = [(height(value), f"{value:.4g}") for value in sorted({low, high})] if values or limits else []
    return Plot(
        lines=[" ".join(map(point, run)) for has_value, run in runs if has_value],
        marks=dict(marks),
        limits=drawn,
        scale=[(y, label) for y, label in ends if all(abs(y - other) > 12 for other, _ in drawn)],
    )
