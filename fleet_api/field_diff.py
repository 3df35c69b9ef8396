"""Comparing two objects field by field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import orjson

from fleet_api.masking import is_secret_path, mask_values
from fleet_api.models.resources import FieldDiff

_SHOWN_CHARACTERS = 400


def differences(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each differing field as (JSON pointer, before, after), with None for absent. Values are not masked."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            escaped = key.replace("~", "~0").replace("/", "~1")
            yield from differences(before.get(key), after.get(key), f"{path}/{escaped}")
    elif isinstance(before, list) and isinstance(after, list):
        for index in range(max(len(before), len(after))):
            old, new = (items[index] if index < len(items) else None for items in (before, after))
            yield from differences(old, new, f"{path}/{index}")
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield path, before, after


def presentable(path: str, before: Any, after: Any, *, secret: bool) -> FieldDiff:
    """A difference that is safe to store and show: masked if it is a Secret's, and short."""
    if secret and is_secret_path(path):
        before, after = mask_values(before), mask_values(after)
    start = 0
    if isinstance(before, str) and isinstance(after, str) and max(len(before), len(after)) > _SHOWN_CHARACTERS:
        first = next((i for i, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), None)
        start = max(0, (min(len(before), len(after)) if first is None else first) - 40)
    return FieldDiff(path=path, before=_shortened(before, start), after=_shortened(after, start))


def _shortened(value: Any, start: int) -> Any:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    if not start and len(text) <= _SHOWN_CHARACTERS:
        return value
    end = start + _SHOWN_CHARACTERS
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''} ({len(text):,} characters)"
