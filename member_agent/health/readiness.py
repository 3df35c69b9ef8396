"""Reading an object's health from its own status."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason
from fleet_api.spec.selectors import selects
from fleet_api.spec.strategy import HealthCheck
from member_agent.cluster.discovery import is_built_in
from member_agent.health.conditions import (
    AVAILABLE,
    available,
    broken,
    explanation,
    find_condition,
    first_unavailable,
    is_current,
    mapping,
    require_condition,
    waiting,
)
from member_agent.health.custom_resources import custom_health, never_reconciled
from member_agent.health.pods import Consumers, Pods, consumers_of, pod_failure, pods_of
from member_agent.health.stateful_sets import StatefulPods

PodSource = Pods | StatefulPods | Consumers


@dataclass(frozen=True, slots=True)
class Health:
    condition: ConditionReport
    pods: PodSource | None = None
    """Where to look for a cause that the object's own status does not give."""


def read_health(identity: Identity, live: Manifest, checks: Sequence[HealthCheck]) -> Health:
    named = [check for check in checks if selects(check.resource_selectors, live)]
    if not named and not has_health(identity):
        return Health(AVAILABLE)
    if not named and (skipped := never_reconciled(identity, live)):
        return Health(skipped)
    status = mapping(live, "status")
    if not is_current(status, live) or (identity.group == "apps" and "observedGeneration" not in status):
        return Health(waiting(identity, "its controller has yet to see the latest change"))
    if named:
        conditions = (require_condition(identity, live, check.condition_type, check.status) for check in named)
        return Health(first_unavailable(*conditions))
    condition = _RULES.get(identity.group_kind, custom_health)(identity, live)
    return Health(condition, None if condition.status == "True" else _pods(identity, live))


def has_health(identity: Identity) -> bool:
    """False for a kind that is available by existing."""
    return identity.group_kind in _RULES or not is_built_in(identity.group)


def _pods(identity: Identity, live: Manifest) -> PodSource | None:
    match identity.group_kind:
        case "apps/StatefulSet":
            return StatefulPods.of(identity, live)
        case "/PersistentVolumeClaim":
            return consumers_of(identity, live)
        case "apps/Deployment" if live["spec"].get("paused"):
            # Its newest pods may be of an earlier template, and what they say would hide that it is paused.
            return None
    return pods_of(identity, live)


def _counts(identity: Identity, wanted: int, **counts: int) -> ConditionReport:
    for what, count in counts.items():
        if count < wanted:
            return waiting(identity, f"{count} of {wanted} pods are {what}")
    return AVAILABLE


def _deployment(identity: Identity, live: Manifest) -> ConditionReport:
    status = mapping(live, "status")
    updated, old = status.get("updatedReplicas", 0), status.get("replicas", 0) - status.get("updatedReplicas", 0)
    condition = _counts(
        identity, live["spec"]["replicas"], updated=updated, available=status.get("availableReplicas", 0)
    )
    paused = live["spec"].get("paused")
    if condition.status == "True" and not old:
        return available("It is paused, and all its pods are up to date.") if paused else condition
    if paused:
        counts = (
            f"{updated} of {live['spec']['replicas']} pods updated and {status.get('availableReplicas', 0)} available"
        )
        return waiting(identity, f"it is paused, with {counts}. Set spec.paused to false to go on")
    if stuck := find_condition(live, "ReplicaFailure", "True") or find_condition(live, "Progressing", "False"):
        return broken(identity, explanation(stuck))
    return waiting(identity, f"{old} old pods are still running") if condition.status == "True" else condition


def _replica_set(identity: Identity, live: Manifest) -> ConditionReport:
    if stuck := find_condition(live, "ReplicaFailure", "True"):
        return broken(identity, explanation(stuck))
    return _counts(identity, live["spec"]["replicas"], available=mapping(live, "status").get("availableReplicas", 0))


def _stateful_set(identity: Identity, live: Manifest) -> ConditionReport:
    status, wanted, strategy = mapping(live, "status"), live["spec"]["replicas"], live["spec"]["updateStrategy"]
    not_updated = wanted if strategy["type"] == "OnDelete" else strategy.get("rollingUpdate", {}).get("partition", 0)
    condition = _counts(identity, wanted - not_updated, updated=status.get("updatedReplicas", 0))
    if condition.status != "True":
        return condition
    # Before Kubernetes 1.22 there is no availableReplicas. Without minReadySeconds, a ready pod is available.
    ready = 0 if live["spec"].get("minReadySeconds") else status.get("readyReplicas", 0)
    return _counts(identity, wanted, available=status.get("availableReplicas") or ready)


def _daemon_set(identity: Identity, live: Manifest) -> ConditionReport:
    status = mapping(live, "status")
    wanted = status.get("desiredNumberScheduled", 0)
    rolls = live["spec"]["updateStrategy"]["type"] != "OnDelete"
    updated = status.get("updatedNumberScheduled", 0) if rolls else wanted
    return _counts(identity, wanted, updated=updated, available=status.get("numberAvailable", 0))


def _job(identity: Identity, live: Manifest) -> ConditionReport:
    if failure := find_condition(live, "Failed", "True") or find_condition(live, "FailureTarget", "True"):
        return broken(identity, explanation(failure), Reason.JOB_FAILED)
    if find_condition(live, "Complete", "True") or live["spec"].get("suspend"):
        return AVAILABLE
    return waiting(identity, "it has yet to complete")


def _pod(identity: Identity, live: Manifest) -> ConditionReport:
    status = mapping(live, "status")
    if status.get("phase") == "Succeeded" or find_condition(live, "Ready", "True"):
        return AVAILABLE
    if status.get("phase") == "Failed":
        return broken(identity, explanation(status) or "it has failed.")
    return pod_failure(identity, live) or waiting(identity, "it is not ready")


def _service(identity: Identity, live: Manifest) -> ConditionReport:
    if live["spec"].get("type") != "LoadBalancer" or mapping(live, "status").get("loadBalancer", {}).get("ingress"):
        return AVAILABLE
    return waiting(identity, "its load balancer has no address yet")


def _claim(identity: Identity, live: Manifest) -> ConditionReport:
    phase = mapping(live, "status").get("phase")
    if phase == "Lost":
        return broken(identity, "its volume is lost.")
    return AVAILABLE if phase == "Bound" else waiting(identity, "it is not bound to a volume")


def _definition(identity: Identity, live: Manifest) -> ConditionReport:
    if clash := find_condition(live, "NamesAccepted", "False"):
        return broken(identity, explanation(clash))
    return require_condition(identity, live, "Established")


_RULES: dict[str, Callable[[Identity, Manifest], ConditionReport]] = {
    "/PersistentVolumeClaim": _claim,
    "/Pod": _pod,
    "/ReplicationController": _replica_set,
    "/Service": _service,
    "apiextensions.k8s.io/CustomResourceDefinition": _definition,
    "apiregistration.k8s.io/APIService": lambda identity, live: require_condition(identity, live, "Available"),
    "apps/DaemonSet": _daemon_set,
    "apps/Deployment": _deployment,
    "apps/ReplicaSet": _replica_set,
    "apps/StatefulSet": _stateful_set,
    "batch/Job": _job,
}
