"""What the scheduler wants to know about the member: its nodes, CPU and memory."""

from __future__ import annotations

import time
from decimal import Decimal

from fleet_api import protocol
from fleet_api.base import Manifest
from fleet_api.quantity import parse_quantity, pod_request
from member_agent.cluster.api import KubeError
from member_agent.cluster.member import Cluster

_PROPERTIES = {
    "cpu": (protocol.TOTAL_CPU, protocol.ALLOCATABLE_CPU, protocol.AVAILABLE_CPU),
    "memory": (protocol.TOTAL_MEMORY, protocol.ALLOCATABLE_MEMORY, protocol.AVAILABLE_MEMORY),
}
_NODES = "/api/v1/nodes"
_PODS = "/api/v1/pods"
_RUNNING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
# Where changes cannot be watched, 2,000 pods are listed at most once a minute, and 20,000 every ten minutes.
_SECONDS_A_LISTED_POD = 0.03


class PodRequests:
    """The pods are listed once, and then only changes are read. For one thread at a time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_uid: dict[str, tuple[Decimal, ...]] = {}
        self._version: str | None = None
        """The resourceVersion that `_by_uid` is up to date with. None if only a new list can bring it up to date."""
        self._list_at = 0.0

    def totals(self) -> dict[str, Decimal]:
        """Adds up the resources that the member's pods request. Raises KubeError."""
        if self._version:
            try:
                self._read_changes(self._version)
            except KubeError as error:
                # The agent may not watch, the server no longer has the changes, or its etcd was restored.
                if error.status not in (403, 405, 410, 504):
                    raise
                self._version = None
        if not self._version and time.monotonic() >= self._list_at:
            self._list()
        return {name: sum((pod[n] for pod in self._by_uid.values()), Decimal(0)) for n, name in enumerate(_PROPERTIES)}

    def _list(self) -> None:
        by_uid: dict[str, tuple[Decimal, ...]] = {}
        version = None
        for page in self._cluster.pages(_PODS, {"fieldSelector": _RUNNING}):
            by_uid |= {pod["metadata"]["uid"]: _requests(pod) for pod in page.get("items") or ()}
            version = page["metadata"]["resourceVersion"]
        self._by_uid, self._version = by_uid, version
        self._list_at = time.monotonic() + len(by_uid) * _SECONDS_A_LISTED_POD

    def _read_changes(self, since: str) -> None:
        for type, pod in self._cluster.api.changes(_PODS, since, {"fieldSelector": _RUNNING}):
            # A pod that stops matching the selector comes as DELETED too.
            if type == "DELETED":
                self._by_uid.pop(pod["metadata"]["uid"], None)
            elif type != "BOOKMARK":
                self._by_uid[pod["metadata"]["uid"]] = _requests(pod)
            self._version = pod["metadata"]["resourceVersion"]


def _requests(pod: Manifest) -> tuple[Decimal, ...]:
    return tuple(pod_request(pod["spec"], resource) for resource in _PROPERTIES)


def read_properties(cluster: Cluster, pods: PodRequests) -> dict[str, str]:
    """Returns the member's properties, which are empty for an agent that may not list nodes and pods."""
    try:
        nodes = [(n["status"].get("capacity", {}), n["status"].get("allocatable", {})) for n in cluster.objects(_NODES)]
        requested = pods.totals()
    except KubeError as error:
        if error.status == 403:
            return {}
        raise
    found = {protocol.NODE_COUNT: str(len(nodes))}
    for resource, names in _PROPERTIES.items():
        total, allocatable = (
            sum((parse_quantity(node[n].get(resource, "0")) for node in nodes), Decimal(0)) for n in (0, 1)
        )
        amounts = total, allocatable, max(Decimal(0), allocatable - requested[resource])
        found |= {name: _quantity(each, resource) for name, each in zip(names, amounts, strict=True)}
    return found


def _quantity(value: Decimal, resource: str) -> str:
    if resource == "cpu":
        return f"{int(value * 1000)}m" if value % 1 else str(int(value))
    return f"{int(value / 2**20)}Mi"
