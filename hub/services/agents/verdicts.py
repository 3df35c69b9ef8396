"""From an agent's report on one resource to that resource's row."""

from __future__ import annotations

from typing import Any

from fleet_api.masking import is_secret_path, mask_values
from fleet_api.models.resources import Drift
from fleet_api.protocol import ConditionReport, ResourceReport
from fleet_api.reasons import Reason
from hub.services.agents.work import failure_group
from hub.store.keys import identity_of
from hub.store.transaction import Record

_HISTORY_LENGTH = 10
_NOTE_CHARACTERS = 500
_FAILURES = frozenset(Reason)


def reported_columns(row: Record, report: ResourceReport, work: dict[str, Any], now: float) -> dict[str, Any]:
    identity = identity_of(row.key)
    # A tombstone is done only once it is gone.
    applied = report.applied.status == "True" and row.desired is not None
    health = (
        report.available if applied and report.available else ConditionReport(status="Unknown", reason="NotApplied")
    )
    telling = health if applied else report.applied
    failed = telling.status == "False" and telling.reason in _FAILURES
    group = failure_group(telling.reason, telling.cause or str(identity)) if failed else None
    same_failure = group == row.failure_group
    available = health.status == "True"
    conditions, history = _conditions(row.state, {"Applied": report.applied, "Available": health}, work, now)
    state = {
        "conditions": conditions,
        "history": history,
        "drift": [(_masked(each) if identity.is_secret else each).to_json() for each in report.drift],
        "warnings": report.warnings,
        "fingerprint": report.fingerprint,
        "liveBytes": report.live_bytes or row.state.get("liveBytes"),
    }
    # Any other digest would let the agent read a blob that is not of its work.
    confirmed = report.last_applied and report.last_applied in (row.desired, row.last_applied, row.unconfirmed)
    said = telling.message.removeprefix(f"{identity}: ")
    note = f"{identity}: {telling.reason}: {said}".removesuffix(": ")[:_NOTE_CHARACTERS]
    return {
        "pending": False,
        "applied": applied,
        "available": available,
        "untrackable": available and health.reason == "NotTrackable",
        "note": None if available else note,
        "reason": telling.reason if failed else None,
        "failure_group": group,
        "failing_since": row.failing_since if same_failure else now if failed else None,
        "failing_revision": row.failing_revision if same_failure else work["revision"] if failed else None,
        "last_applied": report.last_applied if confirmed else row.last_applied,
        "unconfirmed": None if confirmed else row.unconfirmed,
        "uid": report.uid or row.uid,
        "origin": report.origin or row.origin,
        "state": {name: value for name, value in state.items() if value},
    }


def _conditions(
    state: dict[str, Any], verdicts: dict[str, ConditionReport], work: dict[str, Any], now: float
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    before = {each["type"]: each for each in state.get("conditions", [])}
    conditions, history = [], list(state.get("history", []))
    for type, verdict in verdicts.items():
        old = before.get(type, {})
        same_status = old.get("status") == verdict.status
        condition = {
            "type": type,
            "status": verdict.status,
            "reason": verdict.reason,
            "message": verdict.message,
            "observedGeneration": work["placementGeneration"],
            "lastTransitionTime": old["lastTransitionTime"] if same_status else now,
        }
        conditions.append(condition)
        if (not same_status or old["reason"] != verdict.reason) and verdict.reason != "NotApplied":
            history.append({**condition, "message": verdict.message[:_NOTE_CHARACTERS], "lastTransitionTime": now})
    return conditions, history[-_HISTORY_LENGTH:]


def _masked(drift: Drift) -> Drift:
    """The agent masks these too. The hub does not depend on that."""
    if not is_secret_path(drift.path):
        return drift
    return Drift(path=drift.path, hub_value=mask_values(drift.hub_value), member_value=mask_values(drift.member_value))
