"""Keeping Secret values out of what people see."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fleet_api.base import Manifest
from fleet_api.identity import Identity

MASK = "(hidden)"
# Every other field is hidden, since a misspelt `stringdata` holds the same values.
_READABLE_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable")


def mask_values(value: Any) -> Any:
    """Hide a value, keeping the keys of any mapping in it."""
    if isinstance(value, dict):
        return {key: mask_values(item) for key, item in value.items()}
    return None if value is None else MASK


def mask_manifest(manifest: Manifest) -> Manifest:
    """A Secret with its values hidden; any other manifest as it is."""
    if not Identity.of(manifest).is_secret:
        return manifest
    masked = {key: value if key in _READABLE_FIELDS else mask_values(value) for key, value in manifest.items()}
    # Tools copy whole Secrets into annotations.
    if annotations := manifest["metadata"].get("annotations"):
        masked["metadata"] = {**manifest["metadata"], "annotations": mask_values(annotations)}
    return masked


def hidden_parts(secret: Manifest) -> Iterator[Any]:
    """The fields of a Secret that `mask_manifest` hides."""
    yield from (value for key, value in secret.items() if key not in _READABLE_FIELDS)
    yield secret["metadata"].get("annotations")


def is_secret_path(pointer: str) -> bool:
    """Whether this field of a Secret is, or may hold, something that `mask_manifest` hides."""
    return pointer not in ("/type", "/immutable") and not pointer.startswith("/metadata/labels")
