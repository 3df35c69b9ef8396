"""Finishing a StatefulSet's rollback, which Kubernetes leaves waiting for the broken pod ("Forced rollback")."""

from __future__ import annotations

from fleet_api.protocol import Notice
from member_agent.apply.outcome import Context
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import Kind
from member_agent.cluster.handle import Handle
from member_agent.health.stateful_sets import StatefulPods

_PODS = Kind("", "v1", "Pod", "pods", namespaced=True)
_STATEFUL_SETS = Kind("apps", "v1", "StatefulSet", "statefulsets", namespaced=True)


def delete_stuck_pod(context: Context, pods: StatefulPods) -> Notice | None:
    """Delete one outdated pod that never became Ready, if there is one. Raises KubeError and Interrupted."""
    if context.strategy.type == "ReportDiff":
        return None
    pod = next(filter(pods.may_delete, pods.read(context.cluster)), None)
    if pod is None:
        return None
    api, name = context.cluster.api, pod["metadata"]["name"]
    # If the StatefulSet has changed since it was read, this pod may have the template that is now wanted.
    owner = Handle(api, _STATEFUL_SETS, pods.owner, context.permit).get()
    if owner is None or StatefulPods.of(pods.owner, owner) != pods:
        return None
    try:
        Handle(api, _PODS, _PODS.identity(pods.owner.namespace, name), context.permit).delete(pod)
    except KubeError as error:
        # The status goes on naming the pod and the remedy.
        if error.is_outage:
            raise
        return None
    message = f"{pods.owner}: pod {name} was deleted to finish the rollback. It was outdated and never became Ready."
    return Notice(type="Recreated", message=message)
