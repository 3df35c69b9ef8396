"""What the scheduler wants to know about the member: its version, nodes, CPU and memory."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal

from fleet_api import protocol
from fleet_api.base import Manifest
from fleet_api.quantity import parse_quantity
from member_agent.cluster.api import KubeError
from member_agent.cluster.member import Cluster

_RUNNING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
_PROPERTIES = {
    "cpu": (protocol.TOTAL_CPU, protocol.ALLOCATABLE_CPU, protocol.AVAILABLE_CPU),
    "memory": (protocol.TOTAL_MEMORY, protocol.ALLOCATABLE_MEMORY, protocol.AVAILABLE_MEMORY),
}


def kubernetes_version(cluster: Cluster) -> str:
    return str(cluster.api.get("/version")["gitVersion"])


def properties(cluster: Cluster) -> dict[str, str]:
    """Empty for an agent that may not list nodes and pods."""
    requested = dict.fromkeys(_PROPERTIES, Decimal(0))
    try:
        nodes = [
            (node["status"].get("capacity"), node["status"].get("allocatable"))
            for node in cluster.objects("/api/v1/nodes")
        ]
        for pod in cluster.objects("/api/v1/pods", fieldSelector=_RUNNING):
            for resource in requested:
                requested[resource] += _pod_request(pod["spec"], resource)
    except KubeError as error:
        if error.status == 403:
            return {}
        raise
    found = {protocol.NODE_COUNT: str(len(nodes))}
    for resource, names in _PROPERTIES.items():
        total, allocatable = (sum((_amount(node[n], resource) for node in nodes), Decimal(0)) for n in (0, 1))
        amounts = total, allocatable, max(Decimal(0), allocatable - requested[resource])
        found |= {name: _quantity(amount, resource) for name, amount in zip(names, amounts, strict=True)}
    return found


def _pod_request(spec: Manifest, resource: str) -> Decimal:
    def request(holder: Manifest) -> Decimal:
        return _amount(holder.get("resources", {}).get("requests"), resource)

    sidecars = peak = Decimal(0)
    for container in spec.get("initContainers", ()):
        peak = max(peak, sidecars + request(container))
        if container.get("restartPolicy") == "Always":
            sidecars += request(container)
    containers = max(peak, sidecars + sum(map(request, spec["containers"])))
    return (request(spec) or containers) + _amount(spec.get("overhead"), resource)


def _amount(amounts: Mapping[str, str] | None, resource: str) -> Decimal:
    return parse_quantity((amounts or {}).get(resource, "0"))


def _quantity(amount: Decimal, resource: str) -> str:
    if resource == "cpu":
        return f"{int(amount * 1000)}m" if amount % 1 else str(int(amount))
    return f"{int(amount / 2**20)}Mi"
