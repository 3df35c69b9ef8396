"""Why a workload's pods are not running, or a claim is not bound, which their own status never says."""

from __future__ import annotations

import re
from dataclasses import dataclass

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason
from fleet_api.spec.selectors import LabelSelector
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import ApiResource
from member_agent.cluster.member import Cluster
from member_agent.health.conditions import available, waiting

_REASONS = {
    **dict.fromkeys(
        ("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName"), Reason.IMAGE_PULL_FAILED
    ),
    "CrashLoopBackOff": Reason.CRASH_LOOPING,
    **dict.fromkeys(
        ("CreateContainerConfigError", "CreateContainerError", "RunContainerError"), Reason.WORKLOAD_FAILED
    ),
}
_REVISION = "deployment.kubernetes.io/revision"
_CLASSES = ApiResource("storage.k8s.io", "v1", "StorageClass", "storageclasses", namespaced=False)
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_REPLICA_SETS = ApiResource("apps", "v1", "ReplicaSet", "replicasets", namespaced=True)


@dataclass(frozen=True, slots=True)
class Pods:
    """The pods made from a workload's present template. Those of an older one say nothing about this revision."""

    owner: Identity
    selector: str
    revision: str | None = None
    """A Deployment's, whose pods are told apart through their ReplicaSet."""

    def diagnose(self, cluster: Cluster) -> ConditionReport | None:
        """Returns what the pods say is wrong, if anything. Raises KubeError."""
        selector, namespace = self.selector, self.owner.namespace
        if self.revision:
            sets = (metadata for _, metadata in cluster.metadata(_REPLICA_SETS, namespace, selector=selector))
            current = next((m for m in sets if m.get("annotations", {}).get(_REVISION) == self.revision), None)
            if current is None:
                return None
            selector += f",pod-template-hash={current['labels'].get('pod-template-hash', '')}"
        pods = cluster.objects(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
        staying = (pod for pod in pods if not pod["metadata"].get("deletionTimestamp"))
        return next(filter(None, (pod_failure(self.owner, pod) for pod in staying)), None)


def pods_of(identity: Identity, live: Manifest) -> Pods | None:
    if identity.group != "apps" and identity.group_kind != "batch/Job":
        return None
    if "selector" not in live["spec"]:
        return None
    selector = str(LabelSelector.model_validate(live["spec"]["selector"]))
    annotations = live["metadata"].get("annotations", {})
    if identity.kind == "DaemonSet":
        selector += f",pod-template-generation={annotations.get('deprecated.daemonset.template.generation', '')}"
    return Pods(identity, selector, annotations.get(_REVISION) if identity.kind == "Deployment" else None)


@dataclass(frozen=True, slots=True)
class PodProblem:
    reason: Reason
    text: str
    cause: str | None = None
    """What it is grouped by across the fleet, if not by the workload."""


def pod_failure(owner: Identity, pod: Manifest) -> ConditionReport | None:
    problem = pod_problem(pod)
    if problem is None:
        return None
    subject = str(owner) if owner.kind == "Pod" else f"{owner}: pod {pod['metadata']['name']}"
    message = f"{subject}: {problem.text}"
    return ConditionReport(status="False", reason=problem.reason, message=message, cause=problem.cause or str(owner))


def pod_problem(pod: Manifest) -> PodProblem | None:
    status = pod.get("status", {})
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container.get("state", {}).get("waiting", {})
        if reason := _REASONS.get(state.get("reason")):
            what = f"container {container['name']} is in {state['reason']}: {state.get('message', '')}"
            return PodProblem(reason, what, container["image"] if reason is Reason.IMAGE_PULL_FAILED else None)
    for condition in status.get("conditions", ()):
        if (condition["type"], condition.get("reason")) == ("PodScheduled", "Unschedulable"):
            why = condition.get("message", "")
            # Members differ in their numbers of nodes, and the rest of the sentence is the cause.
            return PodProblem(
                Reason.UNSCHEDULABLE, f"Unschedulable: {why}", re.sub(r"\d+", "N", why.partition(". ")[0])
            )
    return None


@dataclass(frozen=True, slots=True)
class Consumers:
    """The pods that use an unbound claim. Under WaitForFirstConsumer, nothing binds it until there is one."""

    claim: Identity
    storage_class: str

    def diagnose(self, cluster: Cluster) -> ConditionReport | None:
        """Returns the claim's health, if the pods that use it decide that. Raises KubeError."""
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
    """Returns what finds a claim's pods, or None once it names its volume or the scheduler has chosen its node."""
    spec = live["spec"]
    begun = spec.get("volumeName") or _SELECTED_NODE in live["metadata"].get("annotations", {})
    return Consumers(identity, spec["storageClassName"]) if spec.get("storageClassName") and not begun else None
