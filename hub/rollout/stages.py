"""Sorting members into stages, and finding how far through them a revision may go."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import dropwhile
from typing import Literal

from fleet_api.spec.strategy import Stage, resolve_amount
from hub.rollout.memory import Memory
from hub.rollout.state import Copy, Rollout

# No stage can have this name.
UNMATCHED = "(no stage)"


@dataclass(frozen=True, slots=True)
class Gate:
    """The tasks before or after a stage, while any is outstanding."""

    when: Literal["Before", "After"]
    needs_approval: bool
    opens_at: float | None


@dataclass(slots=True)
class Wave:
    """The members of one stage, or those of none, in the order in which they are updated."""

    stage: Stage | None
    copies: list[Copy]
    open: bool = False
    """Its members may be given the revision."""
    cleared: bool = False
    """Nothing of the stage is left to wait for."""
    gate: Gate | None = None
    concurrency: float = math.inf

    @property
    def name(self) -> str:
        return self.stage.name if self.stage else UNMATCHED


def open_waves(rollout: Rollout, memory: Memory) -> list[Wave]:
    """Open each wave that is due, up to the first that is unfinished or at a gate, and note the progress."""
    waves = _sort_into_waves(rollout)
    if memory.finished:
        memory.finished = not _reaches_new_stages(rollout, memory, waves)
    if memory.finished or all(rollout.goes_back(copy) for copy in rollout.selected):
        for wave in waves:
            wave.open = wave.cleared = True
        return waves

    # An empty stage keeps its gates while members follow it: a mistyped canary label must not open production.
    last = max(index for index, wave in enumerate(waves) if wave.copies)
    for index, wave in enumerate(waves[: last + 1]):
        if wave.stage is None:
            wave.open = wave.cleared = True
            break
        wave.concurrency = max(1, resolve_amount(wave.stage.max_concurrency, len(wave.copies), round_up=False))
        if wave.name in memory.passed:
            wave.open = wave.cleared = True
            continue
        wave.gate = _gate(rollout, memory, wave.stage, "Before")
        wave.open = wave.gate is None
        # The unavailable period protects what comes next, so the end of the rollout does not wait for it.
        ends = index == last and not wave.stage.after_stage_tasks
        done = all(rollout.updated(copy) and (copy.available if ends else rollout.ready(copy)) for copy in wave.copies)
        if not wave.open or not done:
            break
        wave.gate = _gate(rollout, memory, wave.stage, "After")
        if wave.gate:
            break
        wave.cleared = True
        memory.passed.append(wave.name)
    return waves


def _reaches_new_stages(rollout: Rollout, memory: Memory, waves: list[Wave]) -> bool:
    """Whether a finished revision has gained members in or behind a stage that it never went through."""
    reached = max((index for index, wave in enumerate(waves) if any(map(rollout.updated, wave.copies))), default=-1)
    memory.passed += [wave.name for wave in waves[: reached + 1] if wave.stage and wave.name not in memory.passed]
    ahead = dropwhile(lambda wave: wave.stage is None or wave.name in memory.passed, waves)
    return any(wave.copies for wave in ahead)


def _sort_into_waves(rollout: Rollout) -> list[Wave]:
    waves = [Wave(stage, []) for stage in (*rollout.strategy.stages, None)]
    for copy in sorted(rollout.selected, key=lambda copy: copy.member):
        for wave in waves:
            if wave.stage is None or wave.stage.label_selector.matches(copy.labels):
                wave.copies.append(copy)
                break
    for wave in waves:
        if wave.stage and (key := wave.stage.sorting_label_key):
            wave.copies.sort(key=lambda copy: _rank(copy.labels.get(key, "")))
    return [wave for wave in waves if wave.stage or wave.copies]


def _rank(label: str) -> float:
    try:
        return int(label)
    except ValueError:
        return math.inf


def _gate(rollout: Rollout, memory: Memory, stage: Stage, when: Literal["Before", "After"]) -> Gate | None:
    tasks = stage.before_stage_tasks if when == "Before" else stage.after_stage_tasks
    if not tasks:
        return None
    opens_at = memory.gates.setdefault(f"{stage.name}/{when}", rollout.now) + max(task.wait_seconds for task in tasks)
    needs_approval = any(task.type == "Approval" for task in tasks) and (stage.name, when) not in rollout.approvals
    if opens_at > rollout.now:
        return Gate(when, needs_approval, opens_at)
    return Gate(when, True, None) if needs_approval else None
