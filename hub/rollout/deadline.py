"""The progress deadline: a clock for each member that has the revision and is not available on it."""

from __future__ import annotations

from collections.abc import Iterable

from hub.rollout.inputs import Rollout, RolloutBinding
from hub.rollout.state import RolloutState


def find_overdue(rollout: Rollout, state: RolloutState) -> list[RolloutBinding]:
    """Bring the clocks up to date, and return the bindings whose time is up.

    A clock stops while the revision cannot be blamed, and then starts from zero. So does that of a binding which was
    available and no longer is: a pod that restarts after an hour at a gate is not an hour late.
    """
    earlier, was_overdue = state.clocks, set(state.overdue)
    state.clocks, overdue = {}, []
    for binding in rollout.selected:
        if state.proven or not rollout.updated(binding) or binding.available:
            continue
        restarted = 0 if earlier is None else earlier.get(binding.member, rollout.now)
        late = _expiry(rollout, binding, restarted) <= rollout.now
        # A rollback is not to blame for a broken object that it may not remove yet.
        held_back = binding.waits_for or (binding.removal_held and rollout.restores)
        running = not (rollout.paused or binding.silent or held_back)
        # Only recovery clears a failure. Falling silent does not.
        if running or (late and binding.member in was_overdue):
            state.clocks[binding.member] = restarted
            if late:
                overdue.append(binding)
    overdue.sort(key=lambda binding: binding.member)
    state.overdue = [binding.member for binding in overdue]
    return overdue


def start_clocks(state: RolloutState, given: Iterable[RolloutBinding]) -> None:
    if not state.proven:
        state.clocks = (state.clocks or {}) | {binding.member: 0 for binding in given if not binding.silent}


def expiries(rollout: Rollout, state: RolloutState) -> list[float]:
    clocks = state.clocks or {}
    return [
        _expiry(rollout, binding, clocks[binding.member]) for binding in rollout.bindings if binding.member in clocks
    ]


def _expiry(rollout: Rollout, binding: RolloutBinding, restarted: float) -> float:
    return max(binding.given_at, restarted) + rollout.strategy.progress_deadline_seconds
