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
    reopened = _reopen_for_relabels(rollout, memory, waves)
    if memory.finished:
        memory.finished = not _reaches_new_stages(rollout, memory, waves)
    if (memory.finished and not reopened) or all(rollout.goes_back(copy) for copy in rollout.selected):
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
        if wave.name in memory.passed and index >= reopened:
            wave.open = wave.cleared = True
            continue
        wave.gate = _gate(rollout, memory, wave.stage, "Before", again=index < reopened)
        wave.open = wave.gate is None
        # The unavailable period protects what comes next, so the end of the rollout does not wait for it.
        ends = index == last and not wave.stage.after_stage_tasks
        done = all(rollout.updated(copy) and (copy.available if ends else rollout.ready(copy)) for copy in wave.copies)
        if not wave.open or not done:
            break
        wave.gate = _gate(rollout, memory, wave.stage, "After", again=index < reopened)
        if wave.gate:
            break
        wave.cleared = True
        if wave.name not in memory.passed:
            memory.passed.append(wave.name)
    return waves


def _reopen_for_relabels(rollout: Rollout, memory: Memory, waves: list[Wave]) -> int:
    """How many waves, from the first, must be gone through again, since a relabel is new content for a member in them.

    Undoing the relabel ends this, and the earlier approvals count again.
    """
    relabelled = {copy.member: copy.relabelled_to for copy in rollout.selected if copy.relabelled_to}
    reopened = max((n for n, wave in enumerate(waves, 1) if any(copy.relabelled_to for copy in wave.copies)), default=0)
    if not relabelled:
        memory.relabel_gates, memory.stale_approvals = {}, {}
    elif not relabelled.items() <= memory.relabelled.items():
        on_the_way = [(wave.name, when) for wave in waves[:reopened] for when in ("Before", "After")][:-1]
        given = {f"{name}/{when}": rollout.approvals.get((name, when)) for name, when in on_the_way}
        memory.relabel_gates, memory.stale_approvals = {}, {gate: at for gate, at in given.items() if at is not None}
        memory.announced = [key for key in memory.announced if key not in given]
    memory.relabelled = relabelled
    return reopened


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


def _gate(
    rollout: Rollout, memory: Memory, stage: Stage, when: Literal["Before", "After"], *, again: bool
) -> Gate | None:
    tasks = stage.before_stage_tasks if when == "Before" else stage.after_stage_tasks
    if not tasks:
        return None
    key = f"{stage.name}/{when}"
    reached_at = memory.gates.setdefault(key, rollout.now)
    if again:
        reached_at = memory.relabel_gates.setdefault(key, rollout.now)
    opens_at = reached_at + max(task.wait_seconds for task in tasks)
    approved = rollout.approvals.get((stage.name, when)) not in (None, memory.stale_approvals.get(key))
    needs_approval = any(task.type == "Approval" for task in tasks) and not approved
    if opens_at > rollout.now:
        return Gate(when, needs_approval, opens_at)
    return Gate(when, True, None) if needs_approval else None
