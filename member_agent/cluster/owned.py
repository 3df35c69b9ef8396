"""Finding a placed object and what it owns. Nothing else is ever described, and no other pod's log is read."""

from __future__ import annotations

from dataclasses import dataclass, field

from fleet_api.base import Manifest
from fleet_api.spec.selectors import LabelSelector
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import is_built_in
from member_agent.cluster.member import Cluster

_POD, _REPLICA_SET, _JOB = ("", "Pod"), ("apps", "ReplicaSet"), ("batch", "Job")
# Owners come before what they own, so one pass finds everything.
_BELOW = {
    ("apps", "Deployment"): [_REPLICA_SET, _POD],
    ("batch", "CronJob"): [_JOB, _POD],
    **{kind: [_POD] for kind in (_REPLICA_SET, _JOB, ("apps", "StatefulSet"), ("apps", "DaemonSet"))},
    ("", "ReplicationController"): [_POD],
}
_BELOW_CUSTOM = [*(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")), ("batch", "CronJob")]
_BELOW_CUSTOM += [_REPLICA_SET, _JOB, _POD]


@dataclass(frozen=True)
class Owned:
    group: str
    kind: str
    live: Manifest
    owner: str | None = None

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.live['metadata']['name']}"

    @property
    def is_pod(self) -> bool:
        return (self.group, self.kind) == _POD


@dataclass
class Family:
    objects: list[Owned]
    """The placed object comes first."""
    notes: list[str] = field(default_factory=list)

    @property
    def pods(self) -> list[Owned]:
        """The family's pods: those in trouble first, and then the newest."""
        pods = [each for each in self.objects if each.is_pod]
        pods.sort(key=lambda each: each.live["metadata"].get("creationTimestamp", ""), reverse=True)
        return sorted(pods, key=lambda each: is_well(each.live))


def is_well(pod: Manifest) -> bool:
    status = pod.get("status", {})
    ready = any((each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ()))
    return ready or status.get("phase") == "Succeeded"


def family_of(cluster: Cluster, root: Owned) -> Family:
    """Finds what an object owns, by ownerReferences, since anybody's pod can match a selector. Raises KubeError."""
    family, metadata = Family([root]), root.live["metadata"]
    owners, query = {metadata["uid"]: root.title}, {}
    if root.group in ("apps", "batch") and (selector := root.live.get("spec", {}).get("selector")):
        query["labelSelector"] = str(LabelSelector.model_validate(selector))
    for group, name in _BELOW.get((root.group, root.kind), []) if is_built_in(root.group) else _BELOW_CUSTOM:
        kind = cluster.discovery.find_in_any_version(group, "v1", name)
        try:
            for live in cluster.objects(kind.path(metadata.get("namespace", "")), **query) if kind else ():
                references = live["metadata"].get("ownerReferences") or ()
                if owner := next((owners[each["uid"]] for each in references if each["uid"] in owners), None):
                    family.objects.append(found := Owned(group, name, live, owner))
                    owners[live["metadata"]["uid"]] = found.title
        except KubeError as error:
            if error.status != 403:
                raise
            family.notes.append(f"The agent may not list {name}s.")
    return family
