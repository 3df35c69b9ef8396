"""JSON Patch (RFC 6902) and JSON Merge Patch (RFC 7386). Both change the document in place."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from jsonpatch import JsonPatch, JsonPatchException
from jsonpointer import JsonPointer, JsonPointerException

from fleet_api.errors import FleethubError


class PatchError(FleethubError):
    """What went wrong inside one rule. It never quotes a value, which could be a Secret's."""


def json_patch(document: dict[str, Any], op: str, path: str, value: Any) -> None:
    """One operation. Beyond the RFC, `add` makes the parents that it needs, as in a first label or a first `env`."""
    try:
        parts = JsonPointer(path).parts
    except JsonPointerException:
        raise PatchError("in a path, write ~ as ~0 and a key's / as ~1") from None
    if len(parts) > 3 and parts[0] == "metadata" and parts[1] in ("labels", "annotations"):
        raise PatchError("write a key's / as ~1")
    _reach_parent(document, parts, create=op == "add")
    try:
        JsonPatch([{"op": op, "path": path, "value": value}]).apply(document, in_place=True)
    except (JsonPatchException, JsonPointerException):
        # The library's messages quote the document.
        hint = "; use op add to create it" if op == "replace" else ""
        problem = "a list takes - or an index up to its length" if op == "add" else f"there is no such field{hint}"
        raise PatchError(problem) from None


def merge_patch(document: dict[str, Any], patch: dict[str, Any]) -> None:
    for key, value in patch.items():
        if value is None:
            document.pop(key, None)
        elif isinstance(value, dict):
            if not isinstance(document.get(key), dict):
                document[key] = {}
            merge_patch(document[key], value)
        else:
            document[key] = value


def _reach_parent(document: dict[str, Any], parts: list[str], *, create: bool) -> None:
    parent: Any = document
    for depth, (part, following) in enumerate(pairwise(parts), 1):
        if create and isinstance(parent, dict) and parent.get(part) is None:
            # A new list can only start at 0, so another number that ends the path is a key, such as a port.
            is_index = following in ("-", "0") or (following.isdecimal() and depth + 1 < len(parts))
            parent[part] = [] if is_index else {}
        try:
            parent = JsonPointer("").walk(parent, part) if part != "-" or isinstance(parent, dict) else None
        except JsonPointerException:
            parent = None
        if not isinstance(parent, dict | list):
            problem = "does not exist" if parent is None else "is neither a mapping nor a list"
            raise PatchError(f"{JsonPointer.from_parts(parts[:depth]).path} {problem}")
