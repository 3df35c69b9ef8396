"""How far a rollback may skip the stages. It must never be a way round an approval."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Past(NamedTuple):
    number: int
    content: Hashable
    good: bool
    """It has been available on every selected member."""


@dataclass(frozen=True, slots=True)
class Restoring:
    retraces: bool = False
    """The whole fleet has run this content before."""
    undoes: frozenset[int] = frozenset()
    """The revisions that never proved good, and whose content is no older than this."""


def trace(history: Sequence[Past]) -> Restoring:
    """`history` is in order, and ends with the rollback. Content is as old as the first revision that had it."""
    good = {each.content for each in history[:-1] if each.good}
    born = {each.content: each.number for each in reversed(history)}
    restored = history[-1].content
    undone = (each.number for each in history if each.content not in good and born[each.content] >= born[restored])
    return Restoring(restored in good, frozenset(undone))
