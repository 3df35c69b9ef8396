"""Keeping samples from before a revision out of its check.

An answer bears the time of the query, not that of its samples: a selector takes the newest one of the last five
minutes, and a range takes all that lie in it. So a check waits until its ranges lie after the revision, and asks
separately whether its other selectors have new samples. The query itself is sent as it was written.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

LOOKBACK_SECONDS = 900
"""A selector sees no sample this old. The default of Prometheus is a third of it."""

_STRING = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|`[^`]*+`"""
_MATCHERS = rf"""\{{(?:{_STRING}|\#[^\r\n]*+|[^{{}}"'`])*+\}}"""
_NAME = r"[^\W\d][\w:.]*+|:[\w:.]*+"
# It also reads VictoriaMetrics' MetricsQL, which a parser of PromQL would refuse.
_TOKEN = re.compile(
    rf"""\#[^\r\n]*+ | {_STRING} | \d[\w.]*+
    | (?:by|without|on|ignoring|group_left|group_right) \s*+ \( (?:{_STRING}|[^)])*+ \)
    | (?P<shift> offset\b | @ )
    | (?:and|or|unless|atan2|bool|group_left|group_right|inf|nan|default|if|ifnot|limit|keep_metric_names) (?![\w:.])
    | (?:{_NAME}) (?= \s*+ (?: \( | (?:by|without)\b ) )
    | (?P<selector> (?:{_NAME}) (?:\s*+{_MATCHERS})? | {_MATCHERS} )
    | \[ (?P<range> [^\]:]*+ ) [^\]]*+ \]
    | (?P<open> \( ) | (?P<close> \) )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_DURATION_PART = r"(\d{1,12}+(?:\.\d+)?+)(ms|[smhdwy]|$)"
_UNIT_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


@dataclass(frozen=True)
class Reach:
    """What a query reads of the present. A part with `offset` or `@` is meant to read the past, and is left out."""

    selectors: tuple[str, ...] = ()
    """Those that have no range."""
    seconds: float = 0
    """How far back its ranges go. Infinite if one of them is not a plain duration."""


def reach_of(query: str) -> Reach:
    # For each open parenthesis, the operands so far. A range or an offset belongs to the last of them.
    groups: list[list[Reach]] = [[]]
    for token in _TOKEN.finditer(query):
        operands = groups[-1]
        if token["selector"]:
            operands.append(Reach((token["selector"],)))
        elif token["open"]:
            groups.append([])
        elif token["close"] and len(groups) > 1:
            groups.pop()
            groups[-1].append(_together(operands))
        elif token["shift"] and operands:
            operands[-1] = Reach()
        elif token["range"] is not None and operands:
            # A subquery evaluates its selectors, so those go on looking back.
            looking_back = operands[-1].selectors if ":" in token[0] else ()
            operands[-1] = Reach(looking_back, operands[-1].seconds + _seconds(token["range"].strip()))
    return _together([operand for operands in groups for operand in operands])


def has_only_new_samples(selectors: Sequence[str], since: float) -> str:
    """A query that gives a series unless one of the selectors would take a sample from before that time."""
    return " and on () ".join(f"(min(timestamp({each})) >= {since:.3f} or absent({each}))" for each in selectors)


def _together(parts: Sequence[Reach]) -> Reach:
    selectors = dict.fromkeys(selector for part in parts for selector in part.selectors)
    return Reach(tuple(selectors), max((part.seconds for part in parts), default=0))


def _seconds(duration: str) -> float:
    if not re.fullmatch(f"(?:{_DURATION_PART})+", duration, re.ASCII):
        return math.inf
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, duration))
