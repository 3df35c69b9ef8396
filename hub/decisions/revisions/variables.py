"""Putting a member's name and labels into an override's values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hub.decisions.revisions.patches import PatchError

_VARIABLE = re.compile(r"\$\{MEMBER-CLUSTER-(?:NAME\}|LABEL-KEY-(?P<key>[-A-Za-z0-9_./]+)\}|(?P<unknown>))")


def label_keys(text: str) -> list[str]:
    """The labels that the variables in this text read."""
    return sorted({match["key"] for match in _VARIABLE.finditer(text) if match["key"]})


def around_variables(text: str) -> list[str]:
    """The parts of a text that every member gets as they are."""
    return _VARIABLE.split(text)[:: _VARIABLE.groups + 1]


def expand(value: Any, member: str, labels: Mapping[str, str]) -> Any:
    """A copy of `value` with the variables in its strings and keys replaced. Any other `${...}` is left as it is."""

    def substitute(match: re.Match[str]) -> str:
        if match["unknown"] is not None:
            raise PatchError(
                "a variable is misspelt; there are ${MEMBER-CLUSTER-NAME} and ${MEMBER-CLUSTER-LABEL-KEY-<key>}"
            )
        key = match["key"]
        if key and key not in labels:
            raise PatchError(f"the member has no label {key}; add it, or give the rule a clusterSelector")
        return labels[key] if key else member

    if isinstance(value, dict):
        return {_VARIABLE.sub(substitute, key): expand(item, member, labels) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, member, labels) for item in value]
    return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value
