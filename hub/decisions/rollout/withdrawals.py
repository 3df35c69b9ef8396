"""Choosing the copies to withdraw from members that are no longer selected."""

from __future__ import annotations

from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Literal

from fleet_api.spec.strategy import resolve_amount
from hub.decisions.rollout.inputs import Rollout, RolloutBinding
from hub.decisions.rollout.state import RolloutState
from hub.decisions.status.bindings import MOVES

WaitReason = Literal[
    "Suspension",
    "Confirmation",
    "Closed",
    "Dependents",
    "Successor",
    "Replacement",
    "NoReplacement",
    "NoMember",
    "DisruptionBudget",
    "MaxUnavailable",
]


@dataclass(slots=True)
class Withdrawals:
    members: set[str] = field(default_factory=set)
    waiting: dict[WaitReason, list[RolloutBinding]] = field(default_factory=dict)
    """The copies that stay for now, by what they wait for."""


def track_replacements(rollout: Rollout, state: RolloutState) -> set[str]:
    """The members that were added while a drain, an eviction or a failover was under way.

    Telling them from the rest means that a member which has long been broken does not hold up every drain.
    """
    moved = [binding for binding in rollout.bindings if binding.deselected_by in MOVES]
    known = set(state.moving)
    added = [binding for binding in rollout.selected if not binding.placed or binding.member in known] if moved else []
    state.moving = sorted(binding.member for binding in (*moved, *added))
    return {binding.member for binding in added}


def choose_withdrawals(rollout: Rollout, replacements: AbstractSet[str], blocked_by_surge: int) -> Withdrawals:
    """The copies to withdraw now. `rollout` already shows this plan's updates, so both never spend the same budget."""
    old = [binding for binding in rollout.bindings if not binding.selected and not binding.withdrawn]
    withdrawals = Withdrawals({binding.member for binding in old if not binding.placed})
    # The least useful go first, and those that have to wait last.
    old = [binding for binding in old if binding.placed]
    old.sort(key=lambda it: (it.schedule.closed, it.awaits_successor, it.available, it.silent, it.member))
    if not old:
        return withdrawals

    selected = rollout.selected
    unfilled = max(0, rollout.wanted - len(selected))
    coming = sum(binding.member in replacements and not rollout.ready(binding) for binding in selected)
    moved = [binding for binding in old if binding.deselected_by in MOVES]
    if rollout.divided and any(not binding.silent and not rollout.ready(binding) for binding in selected):
        coming = len(moved)
    dropped = [binding for binding in old if binding.deselected_by not in MOVES]
    ready = sum(map(rollout.ready, rollout.bindings))

    def withdraw_above(floor: int, binding: RolloutBinding, reason: WaitReason) -> None:
        nonlocal ready
        if binding.suspension and not binding.suspension_is_over(rollout.now):
            withdrawals.waiting.setdefault("Suspension", []).append(binding)
        elif binding.removal_held:
            withdrawals.waiting.setdefault("Confirmation", []).append(binding)
        elif binding.schedule.closed:
            withdrawals.waiting.setdefault("Closed", []).append(binding)
        elif binding.awaits_dependents:
            withdrawals.waiting.setdefault("Dependents", []).append(binding)
        elif binding.awaits_successor:
            withdrawals.waiting.setdefault("Successor", []).append(binding)
        elif binding.down or ready - rollout.ready(binding) >= floor:
            withdrawals.members.add(binding.member)
            ready -= rollout.ready(binding)
        else:
            withdrawals.waiting.setdefault(reason, []).append(binding)

    floor = disruption_floor(rollout, len(replacements) + unfilled)
    for index, binding in enumerate(moved):
        # An eviction names its copy, so that goes even if no other member can take it over.
        if index >= len(moved) - coming - (0 if binding.deselected_by == "Eviction" else unfilled):
            withdrawals.waiting.setdefault("Replacement" if coming else "NoReplacement", []).append(binding)
        else:
            withdraw_above(0 if binding.deselected_by == "Failover" else floor, binding, "DisruptionBudget")

    # The budget is for a passing dip. It is not spent on a new copy that waits at a gate, which may take days.
    gated = sum(not binding.placed for binding in selected) - blocked_by_surge
    policy_floor = _policy_floor(rollout)
    for index, binding in enumerate(dropped):
        if not selected and not rollout.fulfilled:
            # A mistyped name or label must not take the workload off the whole fleet.
            withdrawals.waiting.setdefault("NoMember", []).append(binding)
        elif index >= len(dropped) - gated and not binding.down:
            withdrawals.waiting.setdefault("Replacement", []).append(binding)
        else:
            withdraw_above(policy_floor, binding, "MaxUnavailable")
    return withdrawals


def _policy_floor(rollout: Rollout) -> int:
    limits = rollout.strategy.rolling_update
    wanted = rollout.wanted_of_joined
    unavailable = resolve_amount(limits.max_unavailable, wanted)
    if resolve_amount(limits.max_surge, rollout.wanted):
        # The last available copy waits for its replacement.
        return max(wanted - unavailable, min(wanted, 1))
    # With no surge either, nothing could move.
    return wanted - max(1, unavailable)


def disruption_floor(rollout: Rollout, replacements: int) -> int:
    """How many copies a drain, an eviction or a restart must leave available."""
    budget = rollout.disruption_budget
    if budget is None:
        return 0
    # PickAll stops wanting a drained member instead of replacing it, but the budget is of the copies that there were.
    drained = sum(binding.deselected_by == "Drain" and binding.revision is not None for binding in rollout.bindings)
    size = rollout.wanted + rollout.evicted + max(0, drained - replacements)
    if budget.min_available is not None:
        return resolve_amount(budget.min_available, size)
    return size - resolve_amount(budget.max_unavailable or 0, size)
