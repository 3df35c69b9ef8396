"""Reading an object's health from its own status."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import Verdict
from fleet_api.reasons import Reason
from fleet_api.spec.selectors import selects
from fleet_api.spec.strategy import HealthCheck
from member_agent.cluster.discovery import is_built_in
from member_agent.health.pods import Pods, pod_trouble, pods_of

AVAILABLE = Verdict(status="True", reason="Available")
NOT_TRACKABLE = Verdict(status="True", reason="NotTrackable", message="Its status tells nothing of its health.")


@dataclass(frozen=True, slots=True)
class Health:
    verdict: Verdict
    pods: Pods | None = None
    """Where to look for a cause that the object's own status does not give."""


def read_health(identity: Identity, live: Manifest, checks: Sequence[HealthCheck]) -> Health:
    named = [check for check in checks if selects(check.resource_selectors, live)]
    if not named and not has_health(identity):
        return Health(AVAILABLE)
    status, generation = _status(live), live["metadata"].get("generation", 0)
    observed = status.get("observedGeneration", 0 if identity.group == "apps" else None)
    if isinstance(observed, int) and observed < generation:
        return Health(waiting(identity, "its controller has yet to see the latest change"))
    if named:
        verdicts = (_named_condition(identity, live, check.condition_type, check.status) for check in named)
        return Health(next((verdict for verdict in verdicts if verdict.status != "True"), AVAILABLE))
    verdict = _RULES.get(identity.group_kind, _custom)(identity, live)
    return Health(verdict, None if verdict.status == "True" else pods_of(identity, live))


def has_health(identity: Identity) -> bool:
    """False for a kind that is available by existing."""
    return identity.group_kind in _RULES or not is_built_in(identity.group)


def waiting(identity: Identity, what: str) -> Verdict:
    return Verdict(status="False", reason="Progressing", message=f"{identity}: {what}.")


def broken(identity: Identity, what: str, reason: Reason = Reason.WORKLOAD_FAILED) -> Verdict:
    return Verdict(status="False", reason=reason, message=f"{identity}: {what}", cause=str(identity))


def _status(live: Manifest) -> Manifest:
    status = live.get("status")
    return status if isinstance(status, dict) else {}


def _condition(live: Manifest, type: str, status: str | None = None) -> Manifest | None:
    conditions = _status(live).get("conditions")
    for condition in conditions if isinstance(conditions, list) else ():
        if isinstance(condition, dict) and condition.get("type") == type:
            return condition if status in (None, str(condition.get("status"))) else None
    return None


def _said(condition: Manifest) -> str:
    return ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))


def _counts(identity: Identity, wanted: int, **counts: int) -> Verdict:
    for what, count in counts.items():
        if count < wanted:
            return waiting(identity, f"{count} of {wanted} pods are {what}")
    return AVAILABLE


def _deployment(identity: Identity, live: Manifest) -> Verdict:
    status = _status(live)
    updated, old = status.get("updatedReplicas", 0), status.get("replicas", 0) - status.get("updatedReplicas", 0)
    available = status.get("availableReplicas", 0)
    verdict = _counts(identity, live["spec"]["replicas"], updated=updated, available=available)
    if verdict.status == "True" and not old:
        return verdict
    if stuck := _condition(live, "ReplicaFailure", "True") or _condition(live, "Progressing", "False"):
        return broken(identity, _said(stuck))
    return waiting(identity, f"{old} old pods are still running") if verdict.status == "True" else verdict


def _replica_set(identity: Identity, live: Manifest) -> Verdict:
    if stuck := _condition(live, "ReplicaFailure", "True"):
        return broken(identity, _said(stuck))
    return _counts(identity, live["spec"]["replicas"], available=_status(live).get("availableReplicas", 0))


def _stateful_set(identity: Identity, live: Manifest) -> Verdict:
    status, wanted, strategy = _status(live), live["spec"]["replicas"], live["spec"]["updateStrategy"]
    held_back = wanted if strategy["type"] == "OnDelete" else strategy.get("rollingUpdate", {}).get("partition", 0)
    verdict = _counts(identity, wanted - held_back, updated=status.get("updatedReplicas", 0))
    if verdict.status != "True":
        return verdict
    return _counts(identity, wanted, available=status.get("availableReplicas", 0))


def _daemon_set(identity: Identity, live: Manifest) -> Verdict:
    status = _status(live)
    wanted = status.get("desiredNumberScheduled", 0)
    rolls = live["spec"]["updateStrategy"]["type"] != "OnDelete"
    updated = status.get("updatedNumberScheduled", 0) if rolls else wanted
    return _counts(identity, wanted, updated=updated, available=status.get("numberAvailable", 0))


def _job(identity: Identity, live: Manifest) -> Verdict:
    if failure := _condition(live, "Failed", "True") or _condition(live, "FailureTarget", "True"):
        return broken(identity, _said(failure), Reason.JOB_FAILED)
    if _condition(live, "Complete", "True") or live["spec"].get("suspend"):
        return AVAILABLE
    return waiting(identity, "it has yet to complete")


def _pod(identity: Identity, live: Manifest) -> Verdict:
    status = _status(live)
    if status.get("phase") == "Succeeded" or _condition(live, "Ready", "True"):
        return AVAILABLE
    if status.get("phase") == "Failed":
        return broken(identity, _said(status) or "it has failed.")
    return pod_trouble(identity, live) or waiting(identity, "it is not ready")


def _service(identity: Identity, live: Manifest) -> Verdict:
    if live["spec"].get("type") != "LoadBalancer" or _status(live).get("loadBalancer", {}).get("ingress"):
        return AVAILABLE
    return waiting(identity, "its load balancer has no address yet")


def _claim(identity: Identity, live: Manifest) -> Verdict:
    phase = _status(live).get("phase")
    if phase == "Lost":
        return broken(identity, "its volume is lost.")
    return AVAILABLE if phase == "Bound" else waiting(identity, "it is not bound to a volume")


def _definition(identity: Identity, live: Manifest) -> Verdict:
    if clash := _condition(live, "NamesAccepted", "False"):
        return broken(identity, _said(clash))
    return _named_condition(identity, live, "Established")


def _custom(identity: Identity, live: Manifest) -> Verdict:
    if (stalled := _condition(live, "Stalled", "True")) and _is_current(stalled, live):
        return broken(identity, _said(stalled) or "it is stalled.")
    if busy := _condition(live, "Reconciling", "True"):
        return waiting(identity, _said(busy) or "it is being reconciled")
    for type in ("Ready", "Available"):
        if _condition(live, type):
            return _named_condition(identity, live, type)
    return AVAILABLE if isinstance(_status(live).get("observedGeneration"), int) else NOT_TRACKABLE


def _named_condition(identity: Identity, live: Manifest, type: str, status: str = "True") -> Verdict:
    condition = _condition(live, type)
    if condition is None or not _is_current(condition, live):
        return waiting(identity, f"it has no current {type} condition yet")
    if _condition(live, type, status):
        return AVAILABLE
    why = f" ({said})" if (said := _said(condition)) else ""
    return waiting(identity, f"its {type} condition is {condition.get('status')}{why}")


def _is_current(condition: Manifest, live: Manifest) -> bool:
    observed: Any = condition.get("observedGeneration")
    return not isinstance(observed, int) or observed >= live["metadata"].get("generation", 0)


_RULES: dict[str, Callable[[Identity, Manifest], Verdict]] = {
    "/PersistentVolumeClaim": _claim,
    "/Pod": _pod,
    "/ReplicationController": _replica_set,
    "/Service": _service,
    "apiextensions.k8s.io/CustomResourceDefinition": _definition,
    "apiregistration.k8s.io/APIService": lambda identity, live: _named_condition(identity, live, "Available"),
    "apps/DaemonSet": _daemon_set,
    "apps/Deployment": _deployment,
    "apps/ReplicaSet": _replica_set,
    "apps/StatefulSet": _stateful_set,
    "batch/Job": _job,
}
