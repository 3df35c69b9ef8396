"""Putting a member's name and labels into a check's PromQL, where they must stay text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

_VARIABLE = r"(?P<variable>\$\{MEMBER-CLUSTER-(?:NAME\}|LABEL-KEY-(?P<key>[-A-Za-z0-9_./]+)\}|(?P<unknown>)))"
# An escape is matched as a whole, so that a backslash before a variable never reaches the value's first character.
_IN_STRING = re.compile(rf"\\[^$]|(?P<escaped>\\?){_VARIABLE}", re.S)
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\r\n]*)|(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`[^`]*`|[=!]~|\$\{MEMBER-|\S""", re.S
)


class MissingLabelError(Exception):
    """Its argument is the label's key."""


def validate_query(query: str) -> str:
    """Raises ValueError if a variable stands where a value could be read as PromQL."""
    _substitute(query, lambda key: "")
    return query


def expand_query(query: str, member: str, labels: Mapping[str, str]) -> str:
    def value_of(key: str | None) -> str:
        if key and key not in labels:
            raise MissingLabelError(key)
        return labels[key] if key else member

    return _substitute(query, value_of)


def _substitute(query: str, value_of: Callable[[str | None], str]) -> str:
    previous = ""

    def in_string(match: re.Match[str]) -> str:
        if not match["variable"]:
            return match[0]
        if match["unknown"] is not None:
            raise ValueError(
                "a variable is misspelt; there are ${MEMBER-CLUSTER-NAME} and ${MEMBER-CLUSTER-LABEL-KEY-<key>}"
            )
        if match["escaped"]:
            raise ValueError("remove the backslash before the variable")
        value = value_of(match["key"])
        if previous in ("=~", "!~"):
            value = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value)
        return re.sub(r"""[\\"'\x00-\x1f]""", lambda found: f"\\x{ord(found[0]):02x}", value)

    def token(match: re.Match[str]) -> str:
        nonlocal previous
        text = match[0]
        if match["comment"]:
            return text
        if match["string"]:
            text = _IN_STRING.sub(in_string, text)
        elif "${MEMBER-" in text:
            raise ValueError('put each variable inside quotes, as in {cluster="${MEMBER-CLUSTER-NAME}"}')
        previous = match[0]
        return text

    return _TOKEN.sub(token, query)
