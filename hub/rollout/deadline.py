"""The progress deadline: a clock for each member that has the revision and is not available on it."""

from __future__ import annotations

from collections.abc import Iterable

from hub.rollout.memory import Memory
from hub.rollout.state import Copy, Rollout


def find_overdue(rollout: Rollout, memory: Memory) -> list[Copy]:
    """Bring the clocks up to date, and return the copies whose time is up.

    A clock stops while the revision cannot be blamed, and then starts from zero. So does that of a copy which was
    available and no longer is: a pod that restarts after an hour at a gate is not an hour late.
    """
    earlier, was_overdue = memory.clocks, set(memory.overdue)
    memory.clocks, overdue = {}, []
    for copy in rollout.selected:
        if memory.proven or not rollout.updated(copy) or copy.available:
            continue
        restarted = 0 if earlier is None else earlier.get(copy.member, rollout.now)
        late = _expiry(rollout, copy, restarted) <= rollout.now
        running = not (rollout.paused or copy.silent or copy.waits_for)
        # Only recovery clears a failure. Falling silent does not.
        if running or (late and copy.member in was_overdue):
            memory.clocks[copy.member] = restarted
            if late:
                overdue.append(copy)
    overdue.sort(key=lambda copy: copy.member)
    memory.overdue = [copy.member for copy in overdue]
    return overdue


def start_clocks(memory: Memory, given: Iterable[Copy]) -> None:
    if not memory.proven:
        memory.clocks = (memory.clocks or {}) | {copy.member: 0 for copy in given if not copy.silent}


def expiries(rollout: Rollout, memory: Memory) -> list[float]:
    clocks = memory.clocks or {}
    return [_expiry(rollout, copy, clocks[copy.member]) for copy in rollout.copies if copy.member in clocks]


def _expiry(rollout: Rollout, copy: Copy, restarted: float) -> float:
    return max(copy.given_at, restarted) + rollout.strategy.progress_deadline_seconds
