"""What the scheduler wants to know about the member: its version, nodes, CPU and memory."""

from __future__ import annotations

from decimal import Decimal

from fleet_api import protocol
from member_agent.cluster.api import KubeError
from member_agent.cluster.member import Cluster
from member_agent.cluster.pod_requests import PodRequests, amount

_PROPERTIES = {
    "cpu": (protocol.TOTAL_CPU, protocol.ALLOCATABLE_CPU, protocol.AVAILABLE_CPU),
    "memory": (protocol.TOTAL_MEMORY, protocol.ALLOCATABLE_MEMORY, protocol.AVAILABLE_MEMORY),
}


def kubernetes_version(cluster: Cluster) -> str:
    return str(cluster.api.get("/version")["gitVersion"])


def properties(cluster: Cluster, pods: PodRequests) -> dict[str, str]:
    """Empty for an agent that may not list nodes and pods."""
    try:
        nodes = [
            (node["status"].get("capacity"), node["status"].get("allocatable"))
            for node in cluster.objects("/api/v1/nodes")
        ]
        requested = pods.totals()
    except KubeError as error:
        if error.status == 403:
            return {}
        raise
    found = {protocol.NODE_COUNT: str(len(nodes))}
    for resource, names in _PROPERTIES.items():
        total, allocatable = (sum((amount(node[n], resource) for node in nodes), Decimal(0)) for n in (0, 1))
        amounts = total, allocatable, max(Decimal(0), allocatable - requested[resource])
        found |= {name: _quantity(each, resource) for name, each in zip(names, amounts, strict=True)}
    return found


def _quantity(value: Decimal, resource: str) -> str:
    if resource == "cpu":
        return f"{int(value * 1000)}m" if value % 1 else str(int(value))
    return f"{int(value / 2**20)}Mi"
