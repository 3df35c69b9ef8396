"""Printing each figure beside its goal as soon as it is known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field


class BenchmarkError(Exception):
    """The product did not do the work, so there is nothing to time."""


@dataclass
class Results:
    missed: list[str] = field(default_factory=list)

    def section(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def add(self, what: str, value: float, unit: str, *, goal: float | None = None, detail: str = "") -> None:
        """`goal` is the most that `value` may be."""
        result = ""
        if goal is not None:
            result = f"{'met' if value <= goal else 'MISSED'}: {figure(goal)} {unit}"
            if value > goal:
                self.missed.append(what)
        print(f"  {what:<62} {figure(value):>7} {unit:<3} {result:<18} {detail}".rstrip(), flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percentile(values: Sequence[float], rank: int) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]
