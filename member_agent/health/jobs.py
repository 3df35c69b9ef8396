"""Jobs that Kubernetes removes once they have finished, often before we could read how they ended."""

from __future__ import annotations

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason
from member_agent.cluster.api import suppress_status
from member_agent.cluster.handle import with_metadata
from member_agent.cluster.member import Cluster
from member_agent.health.conditions import broken
from member_agent.health.readiness import Health

REMOVED = "removed"
"""Stands in for the fingerprint of such a Job."""
END_UNKNOWN = ConditionReport(
    status="True", reason="NotTrackable", message="It was removed, and left no word of how it ended."
)
UNRECORDED = ConditionReport(
    status="False", reason="AwaitingRecord", message="It gets its time to live once the hub has recorded this run."
)
_TIME_TO_LIVE = "ttlSecondsAfterFinished"
_AWAITS_RECORD = "fleethub/awaits-record"
_COMPLETED = ConditionReport(status="True", reason="Available", message="It completed, and was removed.")
_FAILURES = {
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
}


def has_time_to_live(job: Manifest) -> bool:
    return _TIME_TO_LIVE in job.get("spec", {})


def until_recorded(job: Manifest) -> Manifest:
    """The Job without its time to live. If it went before the hub knew of it, the next agent would run it again."""
    spec = {name: value for name, value in job["spec"].items() if name != _TIME_TO_LIVE}
    return with_metadata({**job, "spec": spec}, annotations={**job["metadata"]["annotations"], _AWAITS_RECORD: "true"})


def awaits_record(live: Manifest) -> bool:
    return _AWAITS_RECORD in (live["metadata"].get("annotations") or {})


def health_of_removed(cluster: Cluster, identity: Identity, uid: str | None) -> Health:
    """The Job's events outlive it, by an hour on most clusters. Raises KubeError."""
    path = f"/api/v1/namespaces/{identity.namespace}/events"
    with suppress_status(403):
        for event in cluster.objects(path, fieldSelector=f"involvedObject.uid={uid}"):
            if event.get("reason") == "Completed":
                return Health(_COMPLETED)
            if event.get("reason") in _FAILURES:
                return Health(broken(identity, f"{event['reason']}: {event.get('message', '')}", Reason.JOB_FAILED))
    return Health(END_UNKNOWN)
