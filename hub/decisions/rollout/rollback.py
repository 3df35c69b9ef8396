"""Which members a rollback reaches without passing the stages' gates. It must never be a way round an approval."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleet_api.spec.strategy import Strategy


class PastRevision(NamedTuple):
    number: int
    content: Hashable
    good: bool
    """It has been available on every selected member."""


@dataclass(frozen=True, slots=True)
class RollbackScope:
    restores_proven_content: bool = False
    """Every member skips the gates, because the whole fleet has already run this content."""
    undone_revisions: frozenset[int] = frozenset()
    """Otherwise only the members on these revisions skip them: they go back from unproven content to older content."""


def restricted_gates(strategy: Strategy, members: Iterable[Mapping[str, str]]) -> list[tuple[str, str]]:
    """The approvals that only some may give, and that a member with these labels is behind."""
    stages = strategy.stages
    last = max((stages.index(it) if (it := strategy.stage_of(each)) else len(stages) for each in members), default=-1)
    gates = [(each.name, "Before", each.before_stage_tasks) for each in stages[: last + 1]]
    gates += [(each.name, "After", each.after_stage_tasks) for each in stages[: max(last, 0)]]
    return [(name, gate) for name, gate, tasks in gates if any(each.approvers or each.second_person for each in tasks)]


def rollback_scope(history: Sequence[PastRevision], approved: Iterable[Collection[int]] = ()) -> RollbackScope:
    """`history` is in order, and ends with the rollback.

    Content is dated by the first revision that had it. Say revision 2 waits for approval, and 3 goes back to 1. A
    rollback to 2 then makes revision 4, but its content is newer than what members run, so it still needs approval.

    `approved` has, for each restricted gate, the revisions that were approved at it. An author can make content
    available on every selected member by selecting none behind the gate, so that alone proves nothing there.
    """
    *earlier, rollback = history
    proven = {each.content for each in earlier if each.good}
    first_seen = {each.content: each.number for each in reversed(history)}
    no_older = (each for each in history if first_seen[each.content] >= first_seen[rollback.content])
    undone = frozenset(each.number for each in no_older if each.content not in proven)
    restores_proven = rollback.content in proven
    for numbers in approved:
        passed = {each.content for each in history if each.number in numbers}
        if rollback.content not in passed:
            restores_proven = False
            undone -= {each.number for each in history if each.content in passed}
    return RollbackScope(restores_proven, undone)
