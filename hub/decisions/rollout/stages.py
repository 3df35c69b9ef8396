"""Sorting members into stages, and finding how far through them a revision may go."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from fleet_api.spec.strategy import Stage, StageTask, Strategy, resolve_amount
from hub.decisions.rollout.checks import CheckRun, When, check_key, tallies_for
from hub.decisions.rollout.inputs import Rollout, RolloutBinding
from hub.decisions.rollout.state import RolloutState

# No stage can have this name.
UNMATCHED = "(no stage)"
_GATES: tuple[When, ...] = ("Before", "After")


@dataclass(frozen=True, slots=True)
class Gate:
    """The tasks before or after a stage, while any is outstanding."""

    when: When
    needs_approval: bool
    opens_at: float | None
    checks: list[CheckRun] = field(default_factory=list)


@dataclass(slots=True)
class StageProgress:
    """The members of one stage, or those of none, in the order in which they are updated."""

    spec: Stage | None
    bindings: list[RolloutBinding]
    open: bool = False
    """The stage's members may be assigned the revision."""
    cleared: bool = False
    """Nothing of the stage is left to wait for."""
    gate: Gate | None = None
    max_concurrency: float = math.inf
    checks: list[CheckRun] = field(default_factory=list)
    """The checks of the gates that this plan came to, passed or not."""

    @property
    def name(self) -> str:
        return self.spec.name if self.spec else UNMATCHED


def open_stages(rollout: Rollout, state: RolloutState) -> list[StageProgress]:
    """Open each stage that is due, up to the first that is unfinished or at a gate, and note the progress."""
    stages = _sort_into_stages(rollout)
    reopened = _reopen_for_relabels(rollout, state, stages)
    if state.finished:
        state.finished = not _reaches_new_stages(rollout, state, stages)
    if (state.finished and not reopened) or all(rollout.skips_gates(binding) for binding in rollout.selected):
        for stage in stages:
            stage.open = stage.cleared = True
        return stages

    # An empty stage keeps its gates while members follow it: a mistyped canary label must not open production.
    last = max(index for index, stage in enumerate(stages) if stage.bindings)
    for index, stage in enumerate(stages[: last + 1]):
        if stage.spec is None:
            stage.open = stage.cleared = True
            break
        stage.max_concurrency = max(1, resolve_amount(stage.spec.max_concurrency, len(stage.bindings), round_up=False))
        if stage.name in state.passed and index >= reopened:
            stage.open = stage.cleared = True
            continue
        stage.gate = _gate(rollout, state, stage, "Before", again=index < reopened)
        stage.open = stage.gate is None
        # The unavailable period protects what comes next, so the end of the rollout does not wait for it.
        ends = index == last and not stage.spec.after_stage_tasks
        done = all(
            rollout.updated(binding) and (binding.available if ends else rollout.ready(binding))
            for binding in stage.bindings
        )
        if not stage.open or not done:
            break
        stage.gate = _gate(rollout, state, stage, "After", again=index < reopened)
        if stage.gate:
            break
        stage.cleared = True
        if stage.name not in state.passed:
            state.passed.append(stage.name)
    return stages


def _reopen_for_relabels(rollout: Rollout, state: RolloutState, stages: list[StageProgress]) -> int:
    """How many stages, from the first, must be gone through again, since a relabel is new content for a member in them.

    Undoing the relabel ends this, and the earlier approvals count again.
    """
    relabelled = {binding.member: binding.relabelled_to for binding in rollout.selected if binding.relabelled_to}
    reopened = max(
        (n for n, stage in enumerate(stages, 1) if any(binding.relabelled_to for binding in stage.bindings)), default=0
    )
    if not relabelled:
        state.relabel_gates, state.stale_approvals = {}, {}
    elif not relabelled.items() <= state.relabelled.items():
        on_the_way = [(stage.name, when) for stage in stages[:reopened] for when in ("Before", "After")][:-1]
        approved_at = {f"{name}/{when}": rollout.approvals.get((name, when)) for name, when in on_the_way}
        state.relabel_gates = {}
        state.stale_approvals = {gate: at for gate, at in approved_at.items() if at is not None}
        state.announced = [key for key in state.announced if key not in approved_at]
    state.relabelled = relabelled
    return reopened


def _reaches_new_stages(rollout: Rollout, state: RolloutState, stages: list[StageProgress]) -> bool:
    """Whether a finished revision has gained members in or behind a stage that it never went through."""
    reached = max(
        (index for index, stage in enumerate(stages) if any(map(rollout.updated, stage.bindings))), default=-1
    )
    state.passed += [stage.name for stage in stages[: reached + 1] if stage.spec and stage.name not in state.passed]
    ahead = dropwhile(lambda stage: stage.spec is None or stage.name in state.passed, stages)
    return any(stage.bindings for stage in ahead)


def _sort_into_stages(rollout: Rollout) -> list[StageProgress]:
    stages = [StageProgress(stage, []) for stage in (*rollout.strategy.stages, None)]
    for binding in sorted(rollout.selected, key=lambda binding: binding.member):
        for stage in stages:
            if stage.spec is None or stage.spec.label_selector.matches(binding.labels):
                stage.bindings.append(binding)
                break
    for stage in stages:
        if stage.spec and (key := stage.spec.sorting_label_key):
            stage.bindings.sort(key=lambda binding: _rank(binding.labels.get(key, "")))
    return [stage for stage in stages if stage.spec or stage.bindings]


def stages_behind(strategy: Strategy, name: str, gate: When) -> list[Stage | None]:
    """The stages that an approval opens, up to the next approval. None stands for the members in no stage."""
    start = [each.name for each in strategy.stages].index(name) + (gate == "After")
    behind: list[Stage | None] = []
    for stage in strategy.stages[start:]:
        if stage.name != name and asks_approval(stage.before_stage_tasks):
            return behind
        behind.append(stage)
        if asks_approval(stage.after_stage_tasks):
            return behind
    return [*behind, None]


def asks_approval(tasks: Sequence[StageTask]) -> bool:
    return any(task.type == "Approval" for task in tasks)


def _rank(label: str) -> float:
    try:
        return int(label)
    except ValueError:
        return math.inf


def unpassed_checks(rollout: Rollout, state: RolloutState, stages: Sequence[StageProgress]) -> list[CheckRun]:
    """The checks that the revision has yet to pass, whether or not the rollout has reached them.

    A member that stops being available takes the rollout away from the gate, and must not hide a breach by that.
    """
    last = max((index for index, stage in enumerate(stages) if stage.bindings), default=-1)
    runs: list[CheckRun] = []
    for stage in (stage for stage in stages[: last + 1] if not stage.cleared):
        runs += stage.checks
        if stage.name not in state.passed:
            reached = {run.when for run in stage.checks}
            for when in (when for when in _GATES if when not in reached):
                runs += _check_runs(rollout, state, stage, when, None)
    return [run for run in runs if run.state != "Passed"]


def _check_runs(
    rollout: Rollout, state: RolloutState, stage: StageProgress, when: When, repeated_at: float | None
) -> list[CheckRun]:
    runs = []
    for task in (task for task in _tasks(stage, when) if task.type == "Check"):
        key = check_key(stage.name, when, task, repeated_at)
        if key not in state.passed_checks:
            assigned_at = {binding.member: binding.assigned_at if when == "After" else 0 for binding in stage.bindings}
            runs.append(CheckRun(key, stage.name, when, task, tallies_for(assigned_at, rollout.tallies.get(key, {}))))
    return runs


def _tasks(stage: StageProgress, when: When) -> list[StageTask]:
    if stage.spec is None:
        return []
    return stage.spec.before_stage_tasks if when == "Before" else stage.spec.after_stage_tasks


def _gate(rollout: Rollout, state: RolloutState, stage: StageProgress, when: When, *, again: bool) -> Gate | None:
    if not (tasks := _tasks(stage, when)):
        return None
    key = f"{stage.name}/{when}"
    reached_at = state.gates.setdefault(key, rollout.now)
    if again:
        reached_at = state.relabel_gates.setdefault(key, rollout.now)
    opens_at = reached_at + max(task.wait_seconds for task in tasks)
    approved = rollout.approvals.get((stage.name, when)) not in (None, state.stale_approvals.get(key))
    needs_approval = asks_approval(tasks) and not approved
    runs = _check_runs(rollout, state, stage, when, reached_at if again else None)
    stage.checks += runs
    checks = [run for run in runs if run.state != "Passed"]
    if opens_at > rollout.now or needs_approval or checks:
        return Gate(when, needs_approval, opens_at if opens_at > rollout.now else None, checks)
    if when == "Before":
        state.passed_checks += [run.key for run in runs]
    return None
