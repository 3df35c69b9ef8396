"""Telling the hub what a placed object and its pods show: for `describe`, for `logs`, and as evidence of a failure."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import orjson

from fleet_api.base import Manifest
from fleet_api.member_requests import Inspection, InspectionResult
from fleet_api.models.troubleshooting import (
    MOST_EVENTS,
    MOST_LOG_BYTES,
    MOST_LOGS,
    MOST_OBJECTS,
    Container,
    Findings,
    LiveObject,
    MemberEvent,
)
from member_agent.apply.marker import HOOK_RUN, Marker, hook_prefix
from member_agent.apply.pod_state import pod_state
from member_agent.cluster.api import KubeError, suppress_status
from member_agent.cluster.member import Cluster
from member_agent.cluster.owned import Family, Owned, family_of, is_well
from member_agent.cluster.pod_logs import LogSource, read_logs

LONGEST_HOOK_PREFIX = 58
_LOGS_OFF = "The owner of its agent has turned logs off (--no-logs)."
_DESCRIBE_OFF = "The owner of its agent has turned describe off (--no-describe)."
_EVIDENCE_LINES, _EVIDENCE_BYTES, _EVIDENCE_LOGS, _EVIDENCE_OBJECTS, _EVIDENCE_EVENTS = 50, 16 * 1024, 3, 8, 20
_LARGEST_STATUS_BYTES = 256 * 1024


def inspect(cluster: Cluster, hub_id: str, kind: str, asked: Inspection) -> InspectionResult:
    """Answers one of the hub's requests about an object. `kind` is Describe, Logs or Evidence."""
    if kind == "Logs" and not cluster.disclosure.logs:
        return InspectionResult(refusal=_LOGS_OFF)
    if kind == "Describe" and not cluster.disclosure.describe:
        return InspectionResult(refusal=_DESCRIBE_OFF)
    try:
        if root := _placed_object(cluster, hub_id, asked):
            if kind == "Evidence":
                return InspectionResult(findings=gather_evidence(cluster, root))
            family = family_of(cluster, root)
            if kind == "Logs":
                return _logs(cluster, family, asked)
            return InspectionResult(findings=_describe(cluster, family))
    except KubeError as error:
        return InspectionResult(refusal=error.summary)
    if kind == "Evidence" and asked.hook_of and (kept := cluster.deleted_hooks.get((asked.hook_of, asked.identity))):
        return InspectionResult(findings=kept)
    return InspectionResult(refusal=f"{asked.identity} is not there, or is not the object that was placed.")


def _placed_object(cluster: Cluster, hub_id: str, asked: Inspection) -> Owned | None:
    """The agent checks the marker itself, and does not take the hub's word."""
    kind = cluster.discovery.find(asked.group, asked.version, asked.kind)
    if kind is None:
        return None

    def is_ours(metadata: Manifest) -> bool:
        if asked.hook_of:
            return str((metadata.get("annotations") or {}).get(HOOK_RUN)).startswith(hook_prefix(hub_id, asked.hook_of))
        marker = Marker.read(metadata)
        return marker is not None and marker.hub_id == hub_id and metadata["uid"] == asked.uid

    name = asked.name
    if asked.hook_of:
        # It may have been named from its generateName, with five more characters.
        listed = (each for _, each in cluster.metadata(kind, asked.namespace) if is_ours(each))
        runs = [each for each in listed if name == each["name"] or name[:LONGEST_HOOK_PREFIX] == each["name"][:-5]]
        if not runs:
            return None
        name = max(runs, key=lambda each: (each["name"] == asked.name, each["creationTimestamp"]))["name"]
    with suppress_status(404):
        live = cluster.api.get(kind.path(asked.namespace, name))
        return Owned(asked.group, asked.kind, live) if is_ours(live["metadata"]) else None
    return None


def _describe(cluster: Cluster, family: Family) -> Findings:
    root, shown = family.objects[0], _shown(family, MOST_OBJECTS)
    # A container's last words can be the end of its log, which a viewer may not read.
    status = root.live.get("status")
    if root.is_pod and status:
        status = {key: value for key, value in status.items() if not key.lower().endswith("containerstatuses")}
    if len(orjson.dumps(status)) > _LARGEST_STATUS_BYTES:
        status = None
        family.notes.append(f"Its status is left out, since it is over {_LARGEST_STATUS_BYTES // 1024} KiB.")
    events = _events(cluster, family, shown)[-MOST_EVENTS:]
    return Findings(status=status, objects=list(map(_summary, shown)), events=events, notes=family.notes)


def _logs(cluster: Cluster, family: Family, asked: Inspection) -> InspectionResult:
    if not (pods := [each.live for each in family.pods]):
        return InspectionResult(refusal=" ".join([f"{asked.identity} has no pods.", *family.notes]))
    every = [(pod, each["name"]) for pod in pods for each in _specs(pod)]
    sources = [
        LogSource(pod, name, asked.previous, asked.after.get(f"{pod['metadata']['name']}/{name}"))
        for pod, name in every
        if asked.container in (None, name)
    ]
    if not sources:
        names = ", ".join(sorted({name for _, name in every}))
        return InspectionResult(refusal=f"{asked.identity} has no container {asked.container}, only {names}.")
    if len(sources) > MOST_LOGS:
        family.notes.append(f"These are {MOST_LOGS} of {len(sources)} containers, those in trouble first.")
    logs = read_logs(cluster.api, sources[:MOST_LOGS], asked.tail, MOST_LOG_BYTES)
    return InspectionResult(findings=Findings(logs=logs, notes=family.notes))


def gather_evidence(cluster: Cluster, root: Owned) -> Findings:
    """Collects what shows why an object is failing. Raises KubeError."""
    family, found = family_of(cluster, root), Findings()
    if cluster.disclosure.logs:
        sources = [
            # Between restarts there is no log but that of the run before.
            LogSource(pod.live, each["name"], "terminated" not in each["state"] and bool(each.get("restartCount")))
            for pod in family.pods
            for each in _statuses(pod.live)
            # A container in a crash loop is ready for part of the time.
            if (_has_failed(each) and not is_well(pod.live)) or (each.get("ready") and each.get("restartCount"))
        ]
        found.logs = read_logs(cluster.api, sources[:_EVIDENCE_LOGS], _EVIDENCE_LINES, _EVIDENCE_BYTES)
    else:
        family.notes.append(_LOGS_OFF)
    if cluster.disclosure.describe:
        shown = _shown(family, _EVIDENCE_OBJECTS)
        found.objects = list(map(_summary, shown))
        found.events = [each for each in _events(cluster, family, shown) if each.type == "Warning"][-_EVIDENCE_EVENTS:]
    else:
        family.notes.append(_DESCRIBE_OFF)
    found.notes = family.notes
    return found


def _has_failed(status: Manifest) -> bool:
    """And has run, so that it has a log."""
    state = status.get("state", {})
    if "terminated" in state:
        return bool(state["terminated"].get("exitCode"))
    return not status.get("ready") and ("running" in state or bool(status.get("restartCount")))


def _shown(family: Family, most: int) -> list[Owned]:
    root, *below = family.objects
    # A Deployment keeps ten ReplicaSets that have no pods.
    between = [each for each in below if not each.is_pod and each.live.get("spec", {}).get("replicas") != 0]
    between.sort(key=lambda each: each.live["metadata"].get("creationTimestamp", ""))
    pods = [each for each in family.pods if each is not root]
    shown = [root, *between[-(most // 3) :], *pods][:most]
    if left_out := 1 + len(between) + len(pods) - len(shown):
        family.notes.append(f"It owns {left_out} more, which are left out.")
    return shown


def _specs(pod: Manifest) -> list[Manifest]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def _statuses(pod: Manifest) -> list[Manifest]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _summary(owned: Owned) -> LiveObject:
    metadata, status, state = owned.live["metadata"], owned.live.get("status"), ""
    if owned.is_pod and status:
        state = pod_state(owned.live)
    elif owned.group == "apps" and status and "replicas" in owned.live["spec"]:
        state = f"{status.get('readyReplicas', 0)} of {owned.live['spec']['replicas']} ready"
    elif owned.group == "apps" and status and "numberReady" in status:
        state = f"{status['numberReady']} of {status.get('desiredNumberScheduled', 0)} ready"
    elif (owned.group, owned.kind) == ("batch", "Job") and status:
        state = ", ".join(f"{status[key]} {key}" for key in ("active", "succeeded", "failed") if status.get(key))
    return LiveObject(
        group=owned.group,
        kind=owned.kind,
        namespace=metadata.get("namespace", ""),
        name=metadata["name"],
        owner=owned.owner,
        state="Terminating" if metadata.get("deletionTimestamp") else state,
        containers=list(map(_container, _statuses(owned.live))) if owned.is_pod else [],
    )


def _container(status: Manifest) -> Container:
    state = status.get("state", {})
    now = state.get("waiting") or state.get("terminated") or {"reason": "Running" if "running" in state else None}
    ended = state.get("terminated") or status.get("lastState", {}).get("terminated") or {}
    return Container(
        name=status["name"],
        image=status.get("image", ""),
        state=now.get("reason") or "Unknown",
        ready=status.get("ready", False),
        restart_count=status.get("restartCount", 0),
        exit_code=ended.get("exitCode"),
        exit_reason=ended.get("reason"),
    )


def _events(cluster: Cluster, family: Family, objects: Sequence[Owned]) -> list[MemberEvent]:
    """Oldest first."""

    def of(owned: Owned) -> list[MemberEvent]:
        metadata = owned.live["metadata"]
        path = f"/api/v1/namespaces/{metadata.get('namespace') or 'default'}/events"
        return [
            MemberEvent(
                object=owned.title,
                type=each.get("type") or "Normal",
                reason=each.get("reason", ""),
                message=each.get("message", "")[:1024],
                count=each.get("count") or 1,
                time=each.get("lastTimestamp") or each.get("eventTime") or each["metadata"].get("creationTimestamp"),
            )
            for each in cluster.objects(path, fieldSelector=f"involvedObject.uid={metadata['uid']}")
        ]

    with suppress_status(403), ThreadPoolExecutor(8, "events") as pool:
        events = [each for some in pool.map(of, objects) for each in some]
        return sorted(events, key=lambda each: each.time.timestamp() if each.time else 0)
    family.notes.append("The agent may not list events.")
    return []
