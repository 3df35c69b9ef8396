"""Comparing two objects field by field. Previews, history, approvals and drift all show these differences."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

import orjson
from pydantic import JsonValue

from fleet_api.masking import is_secret_path, mask_values
from fleet_api.models.resources import FieldDiff
from fleet_api.text_diff import edits, hunks

# The fields by which lists in Kubernetes and Prometheus know their items. The first that tells all apart counts.
LIST_KEYS = (
    *("name", "mountPath", "devicePath", "containerPort", "port", "ip", "host", "path", "key", "type"),
    *("alert", "record"),
)
_EXCERPT_CHARACTERS = 400
_BEFORE_THE_FIRST_HUNK = 40


class Difference(NamedTuple):
    """One differing field, not masked. None stands for absent, which to Kubernetes is the same as null."""

    path: str
    before: JsonValue
    after: JsonValue
    item: str | None = None


def differences(before: JsonValue, after: JsonValue, path: str = "", item: str | None = None) -> Iterator[Difference]:
    """Each differing field, in order. As in a JSON patch, an index counts the insertions and removals before it."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            escaped = key.replace("~", "~0").replace("/", "~1")
            yield from differences(before.get(key), after.get(key), f"{path}/{escaped}", item)
    elif isinstance(before, list) and isinstance(after, list) and None not in before and None not in after:
        for index, old, new, name in _paired(before, after):
            yield from differences(old, new, f"{path}/{index}", name or item)
    elif before != after or _kind(before) != _kind(after):
        yield Difference(path, before, after, item)


def _kind(value: JsonValue) -> object:
    """What tells two values apart that Python takes for equal, such as 1 and True."""
    return _encoded(value) if isinstance(value, list) else isinstance(value, bool)


def _encoded(value: JsonValue) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _paired(before: list[JsonValue], after: list[JsonValue]) -> Iterator[tuple[int, JsonValue, JsonValue, str | None]]:
    """The index, the old and the new item, and the item's name, for each item of two lists that may differ."""
    old_names, new_names = _names(before, after)
    if not (old_names and new_names):
        for old, new in edits(list(map(_encoded, before)), list(map(_encoded, after))):
            pairs = zip_longest(before[old.start : old.stop], after[new.start : new.stop])
            yield from ((min(new.start + step, new.stop), *pair, None) for step, pair in enumerate(pairs))
        return
    old_by_name, position = dict(zip(old_names, before, strict=True)), 0
    for old, new in (*edits(old_names, new_names), (range(0), range(len(after), len(after)))):
        for index in range(position, new.start):
            yield index, old_by_name[new_names[index]], after[index], new_names[index]
        yield from ((new.start, before[index], None, old_names[index]) for index in old)
        yield from ((index, None, after[index], new_names[index]) for index in new)
        position = new.stop


def _names(before: list[JsonValue], after: list[JsonValue]) -> tuple[list[str], list[str]]:
    """The key of each item of both lists. They are empty if the items have none, or if no key is in both lists."""
    for key in LIST_KEYS:
        old, new = _values_of(key, before), _values_of(key, after)
        if (len(set(old)), len(set(new))) == (len(before), len(after)) and not set(old).isdisjoint(new):
            return old, new
    return [], []


def _values_of(key: str, items: list[JsonValue]) -> list[str]:
    return [str(each[key]) for each in items if isinstance(each, dict) and isinstance(each.get(key), str | int)]


def presentable(difference: Difference, *, secret: bool) -> FieldDiff:
    """A difference that is safe to store and show: masked if it is a Secret's, and as hunks if both sides are long."""
    path, before, after, item = difference
    if secret and is_secret_path(path):
        return FieldDiff(path=path, before=mask_values(before), after=mask_values(after))
    if isinstance(before, str) and isinstance(after, str) and before != after:
        is_long = max(len(before), len(after)) > _EXCERPT_CHARACTERS
        if is_long or "\n" in before + after:
            found = hunks(before, after)
            start = max(0, found[0].offset - _BEFORE_THE_FIRST_HUNK) if is_long else 0
            return FieldDiff(
                path=path, item=item, before=_excerpt(before, start), after=_excerpt(after, start), hunks=found
            )
    return FieldDiff(path=path, item=item, before=before, after=after)


def _excerpt(text: str, start: int) -> str:
    end = start + _EXCERPT_CHARACTERS
    if not start and len(text) <= end:
        return text
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''} ({len(text):,} characters)"


class Allowance:
    """The bytes that one reply or report may still spend on values. Whatever does not fit is marked as left out."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, value: JsonValue) -> bool:
        """Whether the value fits. If it does, it is charged."""
        size = len(orjson.dumps(value))
        fits = size <= self._left
        self._left -= size if fits else 0
        return fits

    def fitted(self, fields: Iterable[FieldDiff], most: int | None = None) -> tuple[list[FieldDiff], int]:
        """The fields that fit, whole or else shortened, and how many more there are."""
        shown, remaining = list[FieldDiff](), iter(fields)
        for field in remaining:
            kept = None if len(shown) == most else field if self.take(field.to_json()) else self._shortened(field)
            if kept is None:
                return shown, 1 + sum(1 for _ in remaining)
            shown.append(kept)
        return shown, 0

    def _shortened(self, field: FieldDiff) -> FieldDiff | None:
        # No part of a value is kept, because a secret that is cut in two could no longer be found and masked.
        before, after = (None if each is None else "…" for each in (field.before, field.after))
        short = field.model_copy(update={"before": before, "after": after, "hunks": None, "shortened": True})
        if not self.take(short.to_json()):
            return None
        short.hunks = [hunk for hunk in field.hunks or () if self.take(hunk.to_json())] or None
        return short
