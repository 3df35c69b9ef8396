"""Guessing what a chart calls an object on one member, from what it called it in a trial for another."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set


def as_named_on(
    keys: frozenset[str], tried: Mapping[str, str], labels: Mapping[str, str], existing: Set[str]
) -> frozenset[str]:
    """These keys, with the member's own name and labels in place of those in `tried`.

    A key changes only into one that the member has, so a word that merely looks like a name does no harm.
    """
    swaps = {value: labels[key] for key, value in tried.items() if value and labels.get(key, value) != value}
    if not (swaps and (unmatched := existing - keys)):
        return keys
    attempts = [swaps, *({old: new} for old, new in swaps.items())]

    def own(key: str) -> str:
        return next((found for each in attempts if (found := _swapped(key, each)) in unmatched), key)

    return frozenset(key if key in existing else own(key) for key in keys)


def _swapped(key: str, swaps: Mapping[str, str]) -> str:
    """Swaps whole words in the namespace and the name."""
    group, kind, rest = key.split("/", 2)
    words = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    swapped = re.sub(f"(?<![a-z0-9])(?:{words})(?![a-z0-9])", lambda match: swaps[match[0]], rest)
    return f"{group}/{kind}/{swapped}"
