"""Choosing the copies to withdraw from members that are no longer selected."""

from __future__ import annotations

from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Literal

from fleet_api.spec.strategy import resolve_amount
from hub.rollout.memory import Memory
from hub.rollout.state import Copy, Rollout

Hold = Literal["Confirmation", "Replacement", "NoReplacement", "NoMember", "DisruptionBudget", "MaxUnavailable"]


@dataclass(slots=True)
class Leaving:
    members: set[str] = field(default_factory=set)
    held: dict[Hold, list[Copy]] = field(default_factory=dict)
    """The copies that stay for now, by what they wait for."""


def track_replacements(rollout: Rollout, memory: Memory) -> set[str]:
    """The members that were added while a drain or failover was under way.

    Telling them from the rest means that a member which has long been broken does not hold up every drain.
    """
    moved = [copy for copy in rollout.copies if copy.leaving in ("Drain", "Failover")]
    known = set(memory.moving)
    added = [copy for copy in rollout.selected if not copy.placed or copy.member in known] if moved else []
    memory.moving = sorted(copy.member for copy in (*moved, *added))
    return {copy.member for copy in added}


def choose_withdrawals(rollout: Rollout, replacements: AbstractSet[str], crowded_out: int) -> Leaving:
    """`rollout` already shows what this plan gives, so updates and withdrawals never spend the same budget."""
    old = [copy for copy in rollout.copies if not copy.selected and not copy.withdrawn]
    leaving = Leaving({copy.member for copy in old if not copy.placed})
    # The least useful go first.
    old = sorted((copy for copy in old if copy.placed), key=lambda c: (c.available, c.silent, c.member))
    if not old:
        return leaving

    selected = rollout.selected
    unfilled = max(0, rollout.wanted - len(selected))
    coming = sum(copy.member in replacements and not rollout.ready(copy) for copy in selected)
    moved = [copy for copy in old if copy.leaving in ("Drain", "Failover")]
    if rollout.divided and any(not copy.silent and not rollout.ready(copy) for copy in selected):
        coming = len(moved)
    dropped = [copy for copy in old if copy.leaving not in ("Drain", "Failover")]
    ready = sum(map(rollout.ready, rollout.copies))

    def withdraw_above(floor: int, copy: Copy, hold: Hold) -> None:
        nonlocal ready
        if copy.removal_held:
            leaving.held.setdefault("Confirmation", []).append(copy)
        elif copy.down or ready - rollout.ready(copy) >= floor:
            leaving.members.add(copy.member)
            ready -= rollout.ready(copy)
        else:
            leaving.held.setdefault(hold, []).append(copy)

    drain_floor = _drain_floor(rollout, len(replacements) + unfilled)
    for index, copy in enumerate(moved):
        if index >= len(moved) - coming - unfilled:
            leaving.held.setdefault("Replacement" if coming else "NoReplacement", []).append(copy)
        else:
            withdraw_above(drain_floor if copy.leaving == "Drain" else 0, copy, "DisruptionBudget")

    # The budget is for a passing dip. It is not spent on a new copy that waits at a gate, which may take days.
    gated = sum(not copy.placed for copy in selected) - crowded_out
    policy_floor = _policy_floor(rollout)
    for index, copy in enumerate(dropped):
        if not selected and not rollout.fulfilled:
            # A mistyped name or label must not take the workload off the whole fleet.
            leaving.held.setdefault("NoMember", []).append(copy)
        elif index >= len(dropped) - gated and not copy.down:
            leaving.held.setdefault("Replacement", []).append(copy)
        else:
            withdraw_above(policy_floor, copy, "MaxUnavailable")
    return leaving


def _policy_floor(rollout: Rollout) -> int:
    limits = rollout.strategy.rolling_update
    unavailable = resolve_amount(limits.max_unavailable, rollout.wanted)
    if resolve_amount(limits.max_surge, rollout.wanted):
        # The last available copy waits for its replacement.
        return max(rollout.wanted - unavailable, min(rollout.wanted, 1))
    # With no surge either, nothing could move.
    return rollout.wanted - max(1, unavailable)


def _drain_floor(rollout: Rollout, replacements: int) -> int:
    """How many copies a drain must leave available."""
    budget = rollout.disruption_budget
    if budget is None:
        return 0
    # PickAll stops wanting a drained member instead of replacing it, but the budget is of the copies that there were.
    drained = sum(copy.leaving == "Drain" and copy.revision is not None for copy in rollout.copies)
    size = rollout.wanted + max(0, drained - replacements)
    if budget.min_available is not None:
        return resolve_amount(budget.min_available, size)
    return size - resolve_amount(budget.max_unavailable or 0, size)
