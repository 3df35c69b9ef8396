"""One step of a rollout: from where every copy stands to what happens next."""

from __future__ import annotations

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

from hub.rollout import story
from hub.rollout.deadline import expiries, find_overdue, start_clocks
from hub.rollout.giving import Giving, choose_recipients
from hub.rollout.leaving import Leaving, choose_withdrawals, track_replacements
from hub.rollout.memory import Memory
from hub.rollout.stages import Wave, open_waves
from hub.rollout.state import Copy, Plan, Rollout


def plan(rollout: Rollout) -> Plan:
    """Call this when a copy, an approval or the spec changes, and at the last plan's `due_at`."""
    memory = Memory.recall(rollout.memory, rollout.revision)
    selected = rollout.selected
    fully_available = bool(selected) and all(rollout.updated(copy) and copy.available for copy in selected)
    waves = open_waves(rollout, memory)
    memory.proven |= fully_available or rollout.proven
    memory.finished |= fully_available and all(wave.cleared for wave in waves if wave.copies)

    overdue = find_overdue(rollout, memory)
    failed = story.describe_failure(rollout, waves, overdue) if overdue else None
    replacements = track_replacements(rollout, memory)
    giving = Giving() if rollout.paused else choose_recipients(rollout, waves, failed=bool(failed))

    # From here on, the copies are as they will be once the plan is carried out.
    rollout = _after_giving(rollout, waves, giving.members)
    start_clocks(memory, (copy for copy in rollout.copies if copy.member in giving.members))
    leaving = Leaving() if rollout.paused else choose_withdrawals(rollout, replacements, giving.crowded_out)
    status = story.describe(rollout, waves, leaving, finished=memory.finished, failed=failed, overdue=overdue)

    events = _announce(rollout, memory, waves, failed)
    if giving.members:
        why = ", rendered for new labels" if giving.members <= memory.relabelled.keys() else ""
        events.append(("RolloutStep", f"Revision {rollout.revision} goes to {story.names(giving.members)}{why}."))
    if leaving.members:
        events.append(("RolloutStep", f"Withdrawing from {story.names(leaving.members)}."))

    timers = [*expiries(rollout, memory), *(wave.gate.opens_at or 0 for wave in waves if wave.gate)]
    if status.state != "Complete":
        timers += [rollout.settles_at(copy) for copy in rollout.copies if copy.available]
    return Plan(
        give=frozenset(giving.members),
        withdraw=frozenset(leaving.members),
        status=status,
        memory=memory.to_json(),
        due_at=min((time for time in timers if time > rollout.now), default=None),
        fully_available=fully_available,
        failed=failed,
        roll_back=bool(failed) and _may_roll_back(rollout),
        events=events,
    )


def _may_roll_back(rollout: Rollout) -> bool:
    # A rollback that fails halts, or two revisions could take turns for ever.
    wanted = rollout.strategy.on_failure == "Rollback" and not rollout.paused
    return wanted and rollout.last_good is not None and rollout.restores is None


def _after_giving(rollout: Rollout, waves: Sequence[Wave], members: AbstractSet[str]) -> Rollout:
    given = {
        copy.member: Copy(
            copy.member,
            copy.labels,
            revision=rollout.revision,
            given_at=rollout.now,
            health="Silent" if copy.silent else "InFlight",
        )
        for copy in rollout.copies
        if copy.member in members
    }
    for wave in waves:
        wave.copies = [given.get(copy.member, copy) for copy in wave.copies]
    return replace(rollout, copies=[given.get(copy.member, copy) for copy in rollout.copies])


def _announce(rollout: Rollout, memory: Memory, waves: Sequence[Wave], failed: str | None) -> list[tuple[str, str]]:
    """The events for milestones that have not had one. A rollout that recovers can halt again."""
    news = {}
    for wave in waves:
        if wave.gate and wave.gate.needs_approval:
            news[f"{wave.name}/{wave.gate.when}"] = ("AwaitingApproval", story.describe_gate(rollout, wave, wave.gate))
    if memory.finished:
        news["complete"] = ("RolloutComplete", f"Revision {rollout.revision} is available on every selected member.")
    if failed:
        news["halted"] = ("RolloutHalted", failed)
    events = [event for key, event in news.items() if key not in memory.announced]
    memory.announced = sorted({*memory.announced} - {"halted"} | {*news})
    return events
