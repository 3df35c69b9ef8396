"""Checking that a document is JSON that Kubernetes and the hub's storage can both hold."""

from __future__ import annotations

import math
from typing import Any

import orjson

from fleet_api.errors import LimitError
from fleet_api.limits import MAX_DEPTH
from fleet_api.manifests.budget import TOO_DEEP, Budget
from fleet_api.manifests.documents import Document
from fleet_api.manifests.scalars import INT64, canonical_number


def storable(document: Document, budget: Budget) -> Any:
    """The content with its numbers in canonical form, so that `1.0` in JSON and in YAML make the same revision."""
    content = document.content
    if _has_odd_numbers(document, budget):
        try:
            content = _with_canonical_numbers(content)
        except OverflowError:
            raise document.refusal("a number is infinite, NaN or too large. Put it in quotes.") from None
    try:
        budget.size -= len(orjson.dumps(content))
    except orjson.JSONEncodeError:
        cause = "a key is not text, or some text holds half of a surrogate pair (\\ud800 to \\udfff)."
        raise document.refusal(cause) from None
    budget.check(document.where)
    return content


def _has_odd_numbers(document: Document, budget: Budget) -> bool:
    """Walk level by level, which needs no recursion and no call for each value."""
    odd = False
    level = [document.content]
    for depth in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for value in level:
            kind = type(value)
            if kind is str:
                continue
            if kind is dict or kind is list:
                if depth == MAX_DEPTH:
                    raise LimitError(f"{document.where}: {TOO_DEEP}")
                below += value.values() if kind is dict else value
            elif kind is float or kind is int:
                odd = odd or kind is float or value not in INT64
            elif kind is not bool and value is not None:
                raise document.refusal(f"a value of type {kind.__name__} is not JSON.")
        budget.values -= len(below)
        if not below or budget.values < 0:
            break
        level = below
    budget.check(document.where)
    return odd


def _with_canonical_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_canonical_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_canonical_numbers(item) for item in value]
    if type(value) not in (int, float):
        return value
    if not math.isfinite(value):
        raise OverflowError
    return canonical_number(value)
