"""Whole numbers in Helm's values. One from --set is an integer, and one from a values file a float.

A template can tell them apart: the float 10485760 prints as 1.048576e+07. Helm's record of a release cannot.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from pydantic import JsonValue


def whole_numbers(value: JsonValue, key: str = "") -> Iterator[tuple[str, int]]:
    """Yields each whole number in the values, with its key as --set spells it."""
    if isinstance(value, dict):
        for name, item in value.items():
            escaped = re.sub(r"[\\.,=\[]", r"\\\g<0>", name)
            yield from whole_numbers(item, f"{key}.{escaped}" if key else escaped)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from whole_numbers(item, f"{key}[{index}]")
    elif type(value) is int and abs(value) < 2**63:
        yield key, value


def as_float(number: int) -> str:
    """Returns a number as a template prints it when it comes from a values file."""
    if abs(number) < 10**6:
        return str(number)
    digits, _, exponent = f"{Decimal(repr(float(number))).normalize():e}".partition("e+")
    return f"{digits}e+{exponent:0>2}"
