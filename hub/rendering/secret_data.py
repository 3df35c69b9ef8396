"""Letting overrides address a Secret's `stringData`, which intake has already turned into `data`."""

from __future__ import annotations

import base64
from typing import Any

from fleet_api.base import Manifest
from fleet_api.masking import MASK
from hub.rendering.patches import PatchError, json_patch, merge_patch


def json_patch_secret(secret: Manifest, op: str, path: str, value: Any) -> None:
    field, slash, key = path[1:].partition("/")
    if field != "stringData":
        json_patch(secret, op, path, value)
    elif op == "remove":
        json_patch(secret, op, f"/data{slash}{key}", None)
    elif slash:
        json_patch(secret, op, f"/data/{key}", _encoded(value))
    else:
        # As on an API server, added `stringData` joins the `data` that is there.
        if op == "replace":
            secret.pop("data", None)
        merge_patch_secret(secret, {"stringData": value})


def merge_patch_secret(secret: Manifest, patch: dict[str, Any]) -> None:
    merge_patch(secret, {key: value for key, value in patch.items() if key != "stringData"})
    match patch:
        case {"stringData": dict(texts)}:
            merge_patch(
                secret, {"data": {key: None if text is None else _encoded(text) for key, text in texts.items()}}
            )
        case {"stringData": None}:
            secret.pop("data", None)
        case {"stringData": _}:
            raise PatchError("stringData must be a mapping")


def _encoded(text: Any) -> str:
    if not isinstance(text, str):
        raise PatchError("a stringData value must be a string; put it in quotes")
    if text == MASK:
        raise PatchError("the value is the mask that the hub shows in place of a Secret's; give the real one")
    return base64.b64encode(text.encode()).decode()
