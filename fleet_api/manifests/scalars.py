"""What an unquoted YAML scalar means to kubectl, whose rules are neither YAML 1.1's nor YAML 1.2's."""

from __future__ import annotations

import math
import re
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: math.inf for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_INTEGER = re.compile(
    r"(?P<octal>[-+]?0[0-7]*+)|0b(?P<binary>[-+][01]++)"
    r"|[-+]?(?:[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]++|0[oO][0-7]++|0[bB][01]++)"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_FRACTION = re.compile(r"\.[0-9]++(?:_[0-9]++){0,99}(?:[eE][-+]?[0-9]++(?:_[0-9]++){0,99})?")
_NUMBER_STARTS = frozenset("+-.0123456789")
INT64 = range(-(2**63), 2**63)


def resolve(text: str) -> Scalar:
    """The value of a plain scalar. `.inf` and `.nan` come back as such, for the caller to refuse."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or (text[0] == "." and not _FRACTION.fullmatch(text)):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(match["binary"], 2) if match["binary"] else int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return canonical_number(whole)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return canonical_number(number)
    return text


def canonical_number(number: int | float) -> int | float:
    """Kubernetes holds a whole number as a 64-bit integer if it fits, and anything else as a float."""
    if isinstance(number, int):
        return number if number in INT64 else float(number)
    if number.is_integer() and abs(number) < 2**63:
        # Go prints a float's shortest digits and pads them with zeros; the integer is read back from that text.
        return int(Decimal(repr(number)))
    return number
