"""Choosing the members that get the revision now, within maxUnavailable, maxSurge and maxConcurrency."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet_api.spec.strategy import resolve_amount
from hub.rollout.stages import Wave
from hub.rollout.state import Copy, Rollout


@dataclass(slots=True)
class Giving:
    members: set[str] = field(default_factory=set)
    crowded_out: int = 0
    """New copies that wait only for an old one to go."""


def update_budget(rollout: Rollout) -> int:
    """maxUnavailable for updates. A member is updated in place, so with less than one nothing could move."""
    return max(1, resolve_amount(rollout.strategy.rolling_update.max_unavailable, rollout.wanted))


def choose_recipients(rollout: Rollout, waves: Sequence[Wave], *, failed: bool) -> Giving:
    # A first placement has nothing to protect, so one member's failure does not keep it from the others.
    first = rollout.last_good is None and not rollout.strategy.stages
    due = [
        (wave, copy)
        for wave in waves
        for copy in wave.copies
        if _is_due(rollout, wave, copy) and (not failed or (first and not copy.placed))
    ]
    giving = Giving({copy.member for _, copy in due if _costs_nothing(rollout, copy)})
    due = sorted((pair for pair in due if pair[1].member not in giving.members), key=lambda pair: _turn(pair[1]))

    def on_trial(copy: Copy) -> bool:
        return not rollout.ready(copy) and (rollout.updated(copy) or copy.member in giving.members)

    budget, room = update_budget(rollout), _surge_room(rollout)
    slots = {wave.name: wave.concurrency - sum(map(on_trial, wave.copies)) for wave in waves}
    trials = [copy for copy in rollout.selected if on_trial(copy)]
    at_risk = len(trials)
    spare = budget - sum(copy.placed and not rollout.ready(copy) for copy in rollout.selected)
    overdraft = _may_overdraw(rollout, trials, giving)

    for wave, copy in due:
        if slots[wave.name] <= 0 and not rollout.goes_back(copy):
            continue
        if not copy.placed:
            # Given or crowded out, it is a copy that the placement is short of.
            spare -= 1
            if room <= 0 and not overdraft:
                giving.crowded_out += 1
                continue
            room -= 1
        elif not copy.available:
            # It counts as unavailable already, but may well be serving: such members must not all break at once.
            if at_risk >= budget:
                continue
        elif spare > 0 or overdraft:
            spare -= 1
        else:
            continue
        giving.members.add(copy.member)
        slots[wave.name] -= 1
        at_risk += 1
        overdraft = False
    return giving


def _is_due(rollout: Rollout, wave: Wave, copy: Copy) -> bool:
    if rollout.updated(copy):
        return False
    if rollout.goes_back(copy):
        return copy.placed or not copy.waits_for
    return wave.open and not copy.waits_for


def _costs_nothing(rollout: Rollout, copy: Copy) -> bool:
    """The copy is broken already, or has the same content, or would otherwise return to a revision that was undone."""
    if copy.placed and rollout.goes_back(copy):
        return copy.down or copy.revision == rollout.restores or (copy.silent and copy.revision != rollout.last_good)
    # In flight on a good revision is no fault: dividing replicas anew puts every member there for a moment.
    return copy.down and (copy.health == "Failed" or copy.revision != rollout.last_good)


def _turn(copy: Copy) -> tuple[bool, bool, bool]:
    """New copies go first, since they disturb nothing, and silent ones last, since they would block a slot."""
    return copy.silent, copy.placed, copy.available


def _surge_room(rollout: Rollout) -> int:
    """How many copies may be added. Old ones that may never go are not counted, nor those that await a replacement."""
    selected = rollout.selected
    surge = resolve_amount(rollout.strategy.rolling_update.max_surge, rollout.wanted)
    old = sum(
        copy.leaving == "Policy" and copy.revision is not None and copy.health not in ("Silent", "Failed")
        for copy in rollout.copies
        if not copy.removal_held
    )
    return max(rollout.wanted, len(selected)) + surge - old - sum(copy.placed for copy in selected)


def _may_overdraw(rollout: Rollout, trials: Sequence[Copy], giving: Giving) -> bool:
    """Whether one member may go although the budget is spent, because a fix would otherwise be stuck behind the fault.

    Broken copies in a later stage can spend all of it, and the fix reaches them only through the stages before.
    Likewise a rollback does not wait for a silent member.
    """
    if rollout.retraces:
        return all(copy.silent for copy in trials)
    return not trials and any(copy.down and copy.member not in giving.members for copy in rollout.selected)
