"""Kubernetes' field sets (`fieldsV1`): trees whose keys are `f:name`, `k:{list keys}`, `v:value` and `.`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import orjson

FieldSet = dict[str, Any]

# Others keep entries of their own in these, so only our entries go. Any other mapping is a structure and goes whole.
SHARED_MAPPINGS = {"annotations", "binaryData", "data", "labels", "metadata", "spec"}


def contains(fields: FieldSet, path: Sequence[str]) -> bool:
    for key in path:
        if key not in fields:
            return False
        fields = fields[key]
    return True


def union(first: FieldSet, second: FieldSet) -> FieldSet:
    return first | {key: union(first.get(key, {}), children) for key, children in second.items()}


def without(theirs: FieldSet, ours: FieldSet) -> FieldSet:
    """Their fields that are not also ours.

    A list item that both own leaves their set whole: the defaults that they own in it would otherwise keep a
    structure alive, half empty, after we drop it.
    """
    rest = {}
    for key, children in theirs.items():
        if key not in ours:
            rest[key] = children
        elif not (key.startswith("k:") and "." in children) and (left := without(children, ours[key])):
            rest[key] = left
    return rest


def remove_dropped(value: Any, before: FieldSet, after: FieldSet) -> None:
    """Take out of `value`, in place, what is in the field set `before` and not in `after`."""
    if isinstance(value, list):
        _remove_dropped_items(value, before, after)
    elif isinstance(value, dict):
        for key, children in before.items():
            name = key.removeprefix("f:")
            if name == key or name not in value:
                continue
            shared = isinstance(value[name], dict) and name in SHARED_MAPPINGS
            if key in after or shared or (children and isinstance(value[name], list)):
                remove_dropped(value[name], children, after.get(key, {}))
            else:
                del value[name]


def _remove_dropped_items(items: list[Any], before: FieldSet, after: FieldSet) -> None:
    selectors = {key: orjson.loads(key[2:]) for key in before if key.startswith(("k:", "v:"))}
    keys = {_canonical(selector): key for key, selector in selectors.items()}
    shapes = {tuple(selector) for key, selector in selectors.items() if key.startswith("k:")}

    def key_of(item: Any) -> str | None:
        forms = [{name: item.get(name) for name in shape} for shape in shapes] if isinstance(item, dict) else []
        return next(filter(None, (keys.get(_canonical(form)) for form in forms or [item])), None)

    kept = []
    for item in items:
        key = key_of(item)
        if key is None or key in after:
            kept.append(item)
        if key is not None and key in after:
            remove_dropped(item, before[key], after[key])
    items[:] = kept


def _canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
