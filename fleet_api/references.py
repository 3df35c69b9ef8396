"""Sending a reference in place of a manifest that the hub already holds."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Sequence

import orjson

from fleet_api.base import Manifest


def reference_to(content: bytes) -> str:
    """The reference to a manifest, whose `content` is compact JSON with sorted keys."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def with_references(manifests: Sequence[Manifest], stored: Container[str]) -> list[Manifest | str]:
    references = (reference_to(orjson.dumps(each, option=orjson.OPT_SORT_KEYS)) for each in manifests)
    return [found if found in stored else each for each, found in zip(manifests, references, strict=True)]
