"""Keeping the passwords and keys that a chart makes up, where nobody asked for new ones."""

from __future__ import annotations

import base64
import contextlib
import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.steps import object_key

Path = tuple[str | int, ...]
"""An object's key, and then the way to a field. A list's entry is known by its name, or else by its position."""

_WORD = re.compile(r"\d{3,}|\d*[A-Za-z][A-Za-z0-9]*")


@dataclass(frozen=True)
class GeneratedField:
    """A field that differs between two renders of the same inputs, and of which the member has a value."""

    path: Path
    first: JsonValue
    second: JsonValue
    earlier: JsonValue

    def __str__(self) -> str:
        return f"/{'/'.join(map(str, self.path[1:]))} of {Identity.parse(str(self.path[0]))}"

    @property
    def restarts_pods(self) -> bool:
        return self.path[1:-1] == ("spec", "template", "metadata", "annotations")

    def lacks_fixed_part(self, fixed: JsonValue) -> bool:
        """Whether the earlier value lacks a word that every new render has. `fixed` is from one with no generators."""
        first, second, third, earlier = (self._words(each) for each in (self.first, self.second, fixed, self.earlier))
        return bool((first & second & third) - earlier)

    def _words(self, value: JsonValue) -> set[str]:
        if isinstance(value, str) and Identity.parse(str(self.path[0])).is_secret and self.path[1] == "data":
            with contextlib.suppress(ValueError):
                value = base64.b64decode(value).decode("latin-1")
        return set(_WORD.findall(str(value)))


def by_key(manifests: Iterable[Manifest]) -> dict[str, JsonValue]:
    return {object_key(each): each for each in manifests}


def generated_fields(
    first: Sequence[Manifest], second: Sequence[Manifest], earlier: Sequence[Manifest]
) -> list[GeneratedField]:
    return list(_generated((), by_key(first), by_key(second), by_key(earlier)))


def with_earlier_values(manifests: Sequence[Manifest], fields: Iterable[GeneratedField]) -> list[Manifest]:
    kept = copy.deepcopy(list(manifests))
    objects = by_key(kept)
    for field in fields:
        parent, last = value_at(objects, field.path[:-1]), field.path[-1]
        if isinstance(parent, dict):
            parent[str(last)] = field.earlier
        elif isinstance(parent, list):
            parent[_positions(parent)[last]] = field.earlier
    return kept


def value_at(value: JsonValue, path: Path) -> JsonValue:
    """None if it is not there."""
    for step in path:
        value = _children(value).get(step)
    return value


def _generated(path: Path, first: JsonValue, second: JsonValue, earlier: JsonValue) -> Iterator[GeneratedField]:
    if first == second or type(earlier) is not type(first):
        return
    if not isinstance(first, dict | list):
        yield GeneratedField(path, first, second, earlier)
    again, before = _children(second), _children(earlier)
    for step, item in _children(first).items():
        if step in again and step in before:
            yield from _generated((*path, step), item, again[step], before[step])


def _children(value: JsonValue) -> dict[str | int, JsonValue]:
    if isinstance(value, list):
        return {step: value[index] for step, index in _positions(value).items()}
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _positions(items: list[JsonValue]) -> dict[str | int, int]:
    names = [item.get("name") if isinstance(item, dict) else None for item in items]
    return {
        name if isinstance(name, str) and names.count(name) == 1 else index: index for index, name in enumerate(names)
    }
