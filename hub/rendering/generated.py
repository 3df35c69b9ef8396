"""Keeping the passwords and keys that a chart makes up, where nobody asked for new ones."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import JsonValue

from fleet_api.base import Manifest
from fleet_api.steps import object_key


def keep_generated(first: Sequence[Manifest], second: Sequence[Manifest], held: Sequence[Manifest]) -> list[Manifest]:
    """`first`, with the value from `held` wherever two renders of the same inputs differ."""
    again, before = ({object_key(each): each for each in side} for side in (second, held))
    kept = []
    for manifest in first:
        key = object_key(manifest)
        merged = _kept(manifest, again[key], before[key]) if key in again and key in before else manifest
        kept.append(merged if isinstance(merged, dict) else manifest)
    return kept


def _kept(first: JsonValue, second: JsonValue, held: JsonValue) -> JsonValue:
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict) and isinstance(held, dict):
        return {k: _kept(v, second[k], held[k]) if k in second and k in held else v for k, v in first.items()}
    if isinstance(first, list) and isinstance(second, list) and isinstance(held, list):
        # An entry is known by its name, as a container or a variable is, or else by its position.
        entries = {_entry_key(index, item): item for index, item in enumerate(held)}
        return [
            _kept(item, second[index], entries.get(_entry_key(index, item), item)) if index < len(second) else item
            for index, item in enumerate(first)
        ]
    return held if type(held) is type(first) else first


def _entry_key(index: int, item: JsonValue) -> str | int:
    name = item.get("name") if isinstance(item, dict) else None
    return name if isinstance(name, str) else index
