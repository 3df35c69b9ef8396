"""Kubernetes' size limits: recognising them in errors, explaining them, and warning before they are reached."""

from __future__ import annotations

import re
from typing import Any

import orjson

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.cluster.api import KubeError

_MIB = 2**20
_STORAGE_BYTES = 3 * _MIB // 2
_WARN_FROM = 0.8
_STORAGE_FULL = re.compile(r"etcdserver: request is too large|trying to send message larger than max")
_DATA_FULL = re.compile(r"Too long: .{0,30}\b1048576 bytes")
_ANNOTATIONS_FULL = re.compile(r"annotations: Too long: .{0,30}\b262144 bytes")


def overflows_storage(error: KubeError) -> bool:
    return bool(_STORAGE_FULL.search(error.message))


def exceeded_limit(error: KubeError) -> str | None:
    """The limit that an error is about, if any."""
    if overflows_storage(error):
        return "etcd stores at most 1.5 MiB (1,572,864 bytes) in an object unless the member raises that"
    if error.status == 413:
        return "the API server takes at most 3 MiB (3,145,728 bytes) in a request"
    if error.status == 422 and _DATA_FULL.search(error.message):
        return "Kubernetes allows 1 MiB (1,048,576 bytes) of data in a ConfigMap or Secret"
    if error.status == 422 and _ANNOTATIONS_FULL.search(error.message):
        return "Kubernetes allows 256 KiB (262,144 bytes) of annotations"
    return None


def size_of(value: Any) -> int:
    return len(orjson.dumps(value))


def has_room_for_tracking(result: Manifest) -> bool:
    return size_of(result) < _STORAGE_BYTES * _WARN_FROM


def describe(sent: Manifest, live: Manifest | None) -> str:
    heaviest = ", ".join(f"{path} ({size:,} bytes)" for size, path in sorted(_weights(sent, ""), reverse=True)[:3])
    found = f"the live object has {size_of(live):,} bytes" if live else "there is no live object (0 bytes)"
    return f"{size_of(sent):,} bytes were sent, and {found}. Heaviest fields: {heaviest}."


def warnings(identity: Identity, live: Manifest, live_bytes: int) -> list[str]:
    if identity.group_kind in ("/ConfigMap", "/Secret"):
        text, encoded = ({}, live.get("data")) if identity.is_secret else (live.get("data"), live.get("binaryData"))
        data = sum(len(value.encode()) for value in (text or {}).values())
        share = (data + sum(len(value) * 3 // 4 for value in (encoded or {}).values())) / _MIB
        warning = f"Its data takes {share:.0%} of the 1 MiB limit for a {identity.kind}."
    else:
        # managedFields are left out, since the object can be written without them.
        stored = live_bytes - size_of(live["metadata"].get("managedFields"))
        share = stored / _STORAGE_BYTES
        warning = f"It is {stored / _MIB:.1f} MiB as JSON, and is nearing etcd's default storage limit of 1.5 MiB."
    return [warning] if share >= _WARN_FROM else []


def _weights(value: Manifest, path: str) -> list[tuple[int, str]]:
    """The size of each field, going into whichever one makes up most of its parent."""
    total, weights = size_of(value), []
    for key, item in value.items():
        size = size_of(item)
        if isinstance(item, dict) and item and size * 2 > total:
            weights += _weights(item, f"{path}{key}.")
        else:
            weights.append((size, f"{path}{key}"))
    return weights
