"""Working out what an apply would store once fields have been handed over to us.

A dry run of an apply cannot show that: it takes no managedFields, so it keeps the fields that the real one would
remove. The field sets name each list's keys and each atomic value, so no schema is needed. Defaults are left to the
server, which gets the result as a dry run of an update.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import orjson

from fleet_api.base import Manifest
from member_agent.apply import field_sets, managers
from member_agent.apply.field_sets import SHARED_MAPPINGS, FieldSet


def merge(body: Manifest, live: Manifest, owners: list[managers.ManagedFieldsEntry]) -> Manifest:
    """Returns `live` with what `body` sets, and without the fields that `body` omits and that only we own."""
    others: list[FieldSet] = [entry.get("fieldsV1", {}) for entry in owners if not managers.is_ours(entry)]
    ours = managers.our_fields({"managedFields": owners})
    result = _merge_mapping(body, live, ours, reduce(field_sets.union, others, FieldSet()))
    result["metadata"].pop("managedFields", None)
    return result


def _merge(wanted: Any, live: Any, key: str, ours: FieldSet, theirs: FieldSet) -> Any:
    """Merges one value. `ours` and `theirs` are the field sets of its parent, in which it has `key`."""
    our_part, their_part = ours.get(key, {}), theirs.get(key, {})
    atomic = (key in ours or key in theirs) and not (our_part or their_part)
    if isinstance(wanted, dict) and isinstance(live, dict) and not (atomic and wanted):
        return _merge_mapping(wanted, live, our_part, their_part)
    if isinstance(wanted, list) and isinstance(live, list):
        return _merge_list(wanted, live, our_part, their_part)
    return wanted


def _merge_mapping(wanted: Manifest, live: Manifest, ours: FieldSet, theirs: FieldSet) -> Manifest:
    result = dict(wanted)
    for name, value in live.items():
        key = f"f:{name}"
        if name in wanted:
            result[name] = _merge(wanted[name], value, key, ours, theirs)
        elif key not in ours:
            result[name] = value
        elif ours[key] and isinstance(value, dict | list) and (key in theirs or name in SHARED_MAPPINGS):
            result[name] = _merge(type(value)(), value, key, ours, theirs)
        elif key in theirs:
            result[name] = value
    return result


def _merge_list(wanted: list[Any], live: list[Any], ours: FieldSet, theirs: FieldSet) -> list[Any]:
    selectors = {key: orjson.loads(key[2:]) for key in (*ours, *theirs) if key.startswith(("k:", "v:"))}
    if not selectors:
        return wanted

    def key_of(item: Any) -> str:
        return next((key for key, selector in selectors.items() if _has_key(item, selector)), "")

    left, result = [(key_of(item), item) for item in live], []
    for item in wanted:
        if match := next((each for each in left if each[0] and each[0] == key_of(item)), None):
            left.remove(match)
            item = _merge(item, match[1], match[0], ours, theirs)
        result.append(item)
    for key, item in left:
        if key in theirs and isinstance(item, dict):
            result.append(selectors[key] | _merge_mapping({}, item, ours.get(key, {}), theirs[key]))
        elif key in theirs or key not in ours:
            result.append(item)
    return result


def _has_key(item: Any, selector: Any) -> bool:
    if not (isinstance(item, dict) and isinstance(selector, dict)):
        return bool(item == selector)
    # A port's protocol is part of its key, and most manifests leave it to the default.
    return all(item.get(name, "TCP" if name == "protocol" else None) == value for name, value in selector.items())
