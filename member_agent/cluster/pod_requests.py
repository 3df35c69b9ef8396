"""The CPU and memory that the member's pods request. The pods are listed once, and then only changes are read."""

from __future__ import annotations

import time
from collections.abc import Mapping
from decimal import Decimal

from fleet_api.base import Manifest
from fleet_api.quantity import parse_quantity
from member_agent.cluster.api import KubeError
from member_agent.cluster.member import Cluster

RESOURCES = ("cpu", "memory")
_PODS = "/api/v1/pods"
_RUNNING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
# Where changes cannot be watched, 2,000 pods are listed at most once a minute, and 20,000 every ten minutes.
_SECONDS_A_LISTED_POD = 0.03


class PodRequests:
    """For one thread."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_uid: dict[str, tuple[Decimal, ...]] = {}
        self._version: str | None = None
        """The resourceVersion that `_by_uid` is up to date with. None if only a new list can bring it up to date."""
        self._list_at = 0.0

    def totals(self) -> dict[str, Decimal]:
        """Raises KubeError."""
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
        return {name: sum((pod[n] for pod in self._by_uid.values()), Decimal(0)) for n, name in enumerate(RESOURCES)}

    def _list(self) -> None:
        by_uid: dict[str, tuple[Decimal, ...]] = {}
        version = None
        for page in self._cluster.pages(_PODS, {"fieldSelector": _RUNNING}):
            by_uid |= {pod["metadata"]["uid"]: _requests(pod) for pod in page.get("items") or ()}
            version = page["metadata"]["resourceVersion"]
        self._by_uid, self._version = by_uid, version
        self._list_at = time.monotonic() + len(by_uid) * _SECONDS_A_LISTED_POD

    def _read_changes(self, since: str) -> None:
        for type, pod in self._cluster.api.changes(_PODS, since, fieldSelector=_RUNNING):
            # A pod that stops matching the selector comes as DELETED too.
            if type == "DELETED":
                self._by_uid.pop(pod["metadata"]["uid"], None)
            elif type != "BOOKMARK":
                self._by_uid[pod["metadata"]["uid"]] = _requests(pod)
            self._version = pod["metadata"]["resourceVersion"]


def amount(amounts: Mapping[str, str] | None, resource: str) -> Decimal:
    return parse_quantity((amounts or {}).get(resource, "0"))


def _requests(pod: Manifest) -> tuple[Decimal, ...]:
    return tuple(_request(pod["spec"], resource) for resource in RESOURCES)


def _request(spec: Manifest, resource: str) -> Decimal:
    def request(holder: Manifest) -> Decimal:
        return amount(holder.get("resources", {}).get("requests"), resource)

    sidecars = peak = Decimal(0)
    for container in spec.get("initContainers", ()):
        peak = max(peak, sidecars + request(container))
        if container.get("restartPolicy") == "Always":
            sidecars += request(container)
    containers = max(peak, sidecars + sum(map(request, spec["containers"])))
    return (request(spec) or containers) + amount(spec.get("overhead"), resource)
