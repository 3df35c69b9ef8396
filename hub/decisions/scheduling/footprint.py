"""Estimating what a placement's pods will request on one member."""

from __future__ import annotations

from collections.abc import Iterable

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.quantity import field_at, pod_request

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
    """The cores and bytes that the pods request. A malformed request counts as none: the member will refuse it."""
    cores = memory = 0.0
    for manifest in manifests:
        kind = Identity.of(manifest).group_kind
        if kind == "/Pod":
            pod, count = manifest.get("spec"), 1
        elif kind in _POD_COUNTS:
            pod, wanted = field_at(manifest, "spec", "template", "spec"), field_at(manifest, "spec", _POD_COUNTS[kind])
            count = max(0, wanted) if isinstance(wanted, int) else 1
        else:
            continue
        cores += count * float(pod_request(pod, "cpu"))
        memory += count * float(pod_request(pod, "memory"))
    return cores, memory
