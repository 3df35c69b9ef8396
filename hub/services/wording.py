"""Counts and lists as they read in a message."""

from collections.abc import Iterable


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], shown: int = 5) -> str:
    listed = sorted(names)
    rest = f" and {len(listed) - shown:,} more" if len(listed) > shown else ""
    return ", ".join(listed[:shown]) + rest
