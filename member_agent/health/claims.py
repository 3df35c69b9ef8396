"""Why a PersistentVolumeClaim is not bound, which its own status never says."""

from __future__ import annotations

from dataclasses import dataclass

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import Kind
from member_agent.cluster.member import Cluster
from member_agent.health.conditions import available, waiting

_CLASSES = Kind("storage.k8s.io", "v1", "StorageClass", "storageclasses", namespaced=False)
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


@dataclass(frozen=True, slots=True)
class Consumers:
    """The pods that use an unbound claim. Under WaitForFirstConsumer, nothing binds it until there is one."""

    claim: Identity
    storage_class: str

    def trouble(self, cluster: Cluster) -> ConditionReport | None:
        """Raises KubeError."""
        unbound = "it is not bound to a volume"
        try:
            mode = cluster.api.get(_CLASSES.path(name=self.storage_class)).get("volumeBindingMode")
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            why = "does not exist" if error.status == 404 else "may not be read by the agent"
            return waiting(self.claim, f"{unbound}, and its StorageClass {self.storage_class} {why}")
        if mode != "WaitForFirstConsumer":
            return None
        path = f"/api/v1/namespaces/{self.claim.namespace}/pods"
        for pod in cluster.objects(path, fieldSelector="status.phase=Pending"):
            sources = (volume.get("persistentVolumeClaim", {}) for volume in pod["spec"].get("volumes", ()))
            if any(source.get("claimName") == self.claim.name for source in sources):
                return waiting(self.claim, f"{unbound}, and pod {pod['metadata']['name']} waits for it")
        return available(f"It waits for its first consumer: StorageClass {self.storage_class} binds it only then.")


def consumers_of(identity: Identity, live: Manifest) -> Consumers | None:
    """None once binding has begun: the claim names its volume, or the scheduler has chosen a node for it."""
    spec = live["spec"]
    begun = spec.get("volumeName") or _SELECTED_NODE in live["metadata"].get("annotations", {})
    return Consumers(identity, spec["storageClassName"]) if spec.get("storageClassName") and not begun else None
