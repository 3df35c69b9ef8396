"""Which members a rollback reaches without passing the stages' gates. It must never be a way round an approval."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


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


def rollback_scope(history: Sequence[PastRevision]) -> RollbackScope:
    """`history` is in order, and ends with the rollback.

    Content is dated by the first revision that had it. Say revision 2 waits for approval, and 3 goes back to 1. A
    rollback to 2 then makes revision 4, but its content is newer than what members hold, so it still needs approval.
    """
    *earlier, rollback = history
    proven = {each.content for each in earlier if each.good}
    first_seen = {each.content: each.number for each in reversed(history)}
    no_older = (each for each in history if first_seen[each.content] >= first_seen[rollback.content])
    undone = frozenset(each.number for each in no_older if each.content not in proven)
    return RollbackScope(rollback.content in proven, undone)
