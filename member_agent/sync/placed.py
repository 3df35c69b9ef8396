"""What the agent remembers of one placed resource: what came of it, what the hub has heard, and when to look again."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace

from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport, ResourceReport, WorkResource
from fleet_api.reasons import Reason
from member_agent.apply import prune
from member_agent.apply.outcome import Outcome, Record
from member_agent.cluster.discovery import Kind
from member_agent.health import jobs

NEVER = math.inf
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30
_LONGEST_OUTAGE_RETRY_SECONDS = 10
# A custom resource looks untrackable until its operator first writes a status.
_STATUS_EXPECTED_SECONDS = 60
# A Job's last event can arrive a moment after the Job has gone.
_LOOKS_FOR_JOB_EVENTS = 3
# An object that was in order is not reported as failed for an API server's restart.
_OUTAGE_GRACE = 5
_REASONS = {reason.value: reason for reason in Reason}


def reason_of(verdict: ConditionReport | None) -> Reason | None:
    return _REASONS.get(verdict.reason) if verdict and verdict.status == "False" else None


@dataclass(slots=True, eq=False)
class Placed:
    """Times are those of the monotonic clock."""

    resource: WorkResource
    identity: Identity
    record: Record
    due: float = 0
    kind: Kind | None = None
    outcome: Outcome | None = None
    """None until it has been looked at, or for as long as the hub's record of it is seen to be right."""
    version: str | None = None
    trouble: ConditionReport | None = None
    """What its pods say."""
    pods_due: float = NEVER
    sent: ResourceReport | None = None
    since: float = 0
    """When it was last written, or first seen to be on its way out."""
    attempts: int = 0
    rerun: bool = False

    @classmethod
    def of(cls, resource: WorkResource) -> Placed:
        trusted = None if resource.pending else resource.fingerprint
        record = Record(resource.uid, resource.origin, resource.last_applied, trusted, resource.uid)
        settled = trusted and resource.digest and resource.digest == resource.last_applied and not resource.blocked_by
        return cls(resource, resource.identity, record, NEVER if settled else 0)

    @property
    def is_applied(self) -> bool:
        """Of a resource that is not due."""
        return self.outcome is None or self.outcome.applied.status == "True"

    @property
    def is_unverified(self) -> bool:
        """The hub says that it is in order, and this agent has yet to see the object."""
        return self.outcome is None and self.kind is None

    @property
    def needs_manifest(self) -> bool:
        unchanged = self.record.fingerprint and self.record.last_applied == self.resource.digest
        return not (unchanged or self.resource.blocked_by)

    @property
    def available(self) -> ConditionReport | None:
        health = self.outcome and self.outcome.health
        return (self.trouble or health.verdict) if health else None

    @property
    def failure(self) -> Reason | None:
        return reason_of(self.outcome.applied if self.outcome else None) or reason_of(self.available)

    def is_settling(self, now: float) -> bool:
        """Whether its health is expected to change soon."""
        verdict = self.available
        if verdict is None or self.version is None or self.failure is Reason.JOB_FAILED:
            return False
        young = now - self.since < _STATUS_EXPECTED_SECONDS
        return verdict.status != "True" or (verdict.reason == "NotTrackable" and young)

    def verified(self, kind: Kind, version: str | None) -> None:
        self.kind, self.version = kind, version
        self.identity = kind.identity(self.identity.namespace, self.identity.name)

    def renew(self, resource: WorkResource, *, restrategised: bool, retried: bool) -> None:
        """Take in a new version of its work. Any change ends a backoff; only some revive a permanent failure."""
        asked = (resource.digest, resource.version, resource.blocked_by)
        changed = asked != (self.resource.digest, self.resource.version, self.resource.blocked_by)
        failure = self.failure
        if self.resource.blocked_by:
            # The hub hands on what the placement that let go knew of the object.
            self.record = Placed.of(resource).record
        self.resource, self.attempts = resource, 0
        self.rerun = retried and failure is Reason.JOB_FAILED and not changed
        if restrategised and self.record.fingerprint != jobs.REMOVED:
            self.record = replace(self.record, fingerprint=None)
        if changed:
            self.outcome, self.trouble, self.pods_due, self.since = None, None, NEVER, 0
        if resource.pending or retried:
            self.sent = None
        unreported = resource.pending and self.outcome is None
        if changed or restrategised or unreported or (failure and (retried or not failure.permanent)):
            self.due = 0

    def settle(self, outcome: Outcome, now: float) -> None:
        reason, earlier = reason_of(outcome.applied), self.outcome
        self.attempts = self.attempts + 1 if reason or _ended_unseen(outcome) else 0
        self.due = self._next_look(outcome, now)
        if reason is Reason.MEMBER_API_UNAVAILABLE and self.attempts <= _OUTAGE_GRACE and self._was_in_order():
            return
        if _ended_unseen(outcome) and earlier and earlier.health:
            if self.failure is Reason.JOB_FAILED or (self.available and self.available.status == "True"):
                outcome.health, self.due = earlier.health, NEVER
            elif self.due != NEVER:
                return
        if outcome.wrote or (not self.since and outcome.applied is not prune.DEFERRED):
            self.since = now
        if earlier and not outcome.wrote and earlier.record.fingerprint == outcome.record.fingerprint and not reason:
            # Only a write or a dry run brings the server's warnings, and they hold until the next one.
            outcome.write_warnings = outcome.write_warnings or earlier.write_warnings
        self.outcome, self.version, self.rerun = outcome, outcome.version, self.rerun and reason is not None
        self.record = replace(outcome.record, reported_uid=self.record.reported_uid)
        has_pods = outcome.health and outcome.health.pods and reason_of(outcome.health.verdict) is not Reason.JOB_FAILED
        self.pods_due, self.trouble = (now, self.trouble) if has_pods else (NEVER, None)

    def news(self) -> ResourceReport | None:
        """The report that the hub has yet to accept, if any."""
        outcome = self.outcome
        if outcome is None:
            return None
        report = ResourceReport(
            id=self.resource.id,
            applied=outcome.applied,
            available=self.available,
            last_applied=self.record.last_applied,
            uid=self.record.uid,
            origin=self.record.origin,
            fingerprint=self.record.fingerprint,
            gone=outcome.gone,
            cluster_scoped=bool(self.resource.namespace and self.kind and not self.kind.namespaced),
            drift=outcome.drift,
            warnings=(outcome.warnings + outcome.write_warnings)[:20],
            live_bytes=outcome.live_bytes,
        )
        if self.sent and math.isclose(self.sent.live_bytes or 0, report.live_bytes or 0, rel_tol=0.1):
            # Every status update changes the size a little.
            unchanged = report == self.sent.model_copy(update={"live_bytes": report.live_bytes})
            return None if unchanged else report
        return report

    def _was_in_order(self) -> bool:
        holds = self.resource.digest is not None and self.record.last_applied == self.resource.digest
        return holds and self.is_applied and self.record.fingerprint is not None

    def _next_look(self, outcome: Outcome, now: float) -> float:
        reason = reason_of(outcome.applied)
        if outcome.applied is prune.DELETING:
            return now + min(1, 0.1 + (now - (self.since or now)) / 2)
        if _ended_unseen(outcome):
            return now + 1 if self.attempts < _LOOKS_FOR_JOB_EVENTS else NEVER
        if reason is None or reason.permanent:
            return NEVER
        longest = _LONGEST_OUTAGE_RETRY_SECONDS if reason is Reason.MEMBER_API_UNAVAILABLE else _LONGEST_RETRY_SECONDS
        pause = min(longest, _FIRST_RETRY_SECONDS * 2 ** min(self.attempts - 1, 10))
        return now + max(outcome.retry_after, pause * random.uniform(0.75, 1.25))


def _ended_unseen(outcome: Outcome) -> bool:
    return outcome.health is not None and outcome.health.verdict is jobs.ENDED_UNSEEN
