"""Counts, lists and times as they read in a message."""

from collections.abc import Iterable
from datetime import UTC, datetime


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], shown: int = 5, *, total: int | None = None) -> str:
    """The first few names, and how many more there are. `total` is for a list that was already cut."""
    listed = sorted(names)
    more = (len(listed) if total is None else total) - len(listed[:shown])
    return ", ".join(listed[:shown]) + (f" and {more:,} more" if more > 0 else "")


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def without_nul(text: str) -> str:
    """The text with a replacement character for each NUL, which PostgreSQL cannot store."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")


def printable(text: str) -> str:
    """The text on one line, with no control character and nothing that reorders or hides other text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\n\t" else ascii(c)[1:-1] for c in text)
