"""Estimating what a placement's pods will request on one member."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.quantity import parse_quantity

# The field that says how many pods run at once. A DaemonSet has none, and is counted as one pod.
_POD_COUNTS = {
    "/ReplicationController": "replicas",
    "apps/DaemonSet": "",
    "apps/Deployment": "replicas",
    "apps/ReplicaSet": "replicas",
    "apps/StatefulSet": "replicas",
    "batch/Job": "parallelism",
}


def footprint(manifests: Iterable[Manifest]) -> tuple[float, float]:
    """Cores and bytes. What is malformed counts as nothing: refusing it is the member's job."""
    cores = memory = 0.0
    for manifest in manifests:
        kind = Identity.of(manifest).group_kind
        if kind == "/Pod":
            pod, count = manifest.get("spec"), 1
        elif kind in _POD_COUNTS:
            pod, count = _field(manifest, "spec", "template", "spec"), _field(manifest, "spec", _POD_COUNTS[kind])
            count = max(0, count) if isinstance(count, int) else 1
        else:
            continue
        cores += count * _pod_request(pod, "cpu")
        memory += count * _pod_request(pod, "memory")
    return cores, memory


def _pod_request(pod: Any, resource: str) -> float:
    """Init containers run one at a time before the others, except for sidecars, which keep running."""
    running = peak = 0.0
    for container in _containers(pod, "initContainers"):
        request = _request(container, resource)
        peak = max(peak, running + request)
        if _field(container, "restartPolicy") == "Always":
            running += request
    return max(peak, running + sum(_request(container, resource) for container in _containers(pod, "containers")))


def _request(container: Any, resource: str) -> float:
    request = _field(container, "resources", "requests", resource)
    # Kubernetes defaults a request to the limit.
    amount = _field(container, "resources", "limits", resource) if request is None else request
    try:
        return max(0.0, float(parse_quantity(str(amount))))
    except ValueError:
        return 0.0


def _containers(pod: Any, field: str) -> list[Any]:
    containers = _field(pod, field)
    return containers if isinstance(containers, list) else []


def _field(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
