"""Reading `status.conditions`, and wording the Available condition. A custom resource's status can have any shape."""

from __future__ import annotations

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason

AVAILABLE = ConditionReport(status="True", reason="Available")
NOT_TRACKABLE = ConditionReport(status="True", reason="NotTrackable", message="Its status tells nothing of its health.")


def available(message: str) -> ConditionReport:
    return ConditionReport(status="True", reason="Available", message=message)


def waiting(identity: Identity, what: str) -> ConditionReport:
    return ConditionReport(status="False", reason="Progressing", message=f"{identity}: {what.removesuffix('.')}.")


def broken(identity: Identity, what: str, reason: Reason = Reason.WORKLOAD_FAILED) -> ConditionReport:
    return ConditionReport(status="False", reason=reason, message=f"{identity}: {what}", cause=str(identity))


def mapping(holder: Manifest, *path: str) -> Manifest:
    """Returns the mapping at a path, or an empty one if anything else is there."""
    for key in path:
        found = holder.get(key)
        holder = found if isinstance(found, dict) else {}
    return holder


def mappings(holder: Manifest, key: str) -> list[Manifest]:
    found = holder.get(key)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def find_condition(live: Manifest, type: str, status: str | None = None) -> Manifest | None:
    for condition in mappings(mapping(live, "status"), "conditions"):
        if condition.get("type") == type:
            return condition if status in (None, str(condition.get("status"))) else None
    return None


def explanation(condition: Manifest) -> str:
    return ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key))


def describe(condition: Manifest) -> str:
    why = f" ({said})" if (said := explanation(condition)) else ""
    return f"{condition.get('type')} condition is {condition.get('status')}{why}"


def observed_generation(holder: Manifest) -> int | None:
    observed = holder.get("observedGeneration")
    # Argo Rollouts writes the number as a string.
    if isinstance(observed, str) and observed.isdecimal() and len(observed) < 20:
        return int(observed)
    return observed if isinstance(observed, int) else None


def is_current(holder: Manifest, live: Manifest) -> bool:
    """Whether a status or a condition describes the object's present spec, as far as it says."""
    observed = observed_generation(holder)
    return observed is None or observed >= live["metadata"].get("generation", 0)


def require_condition(identity: Identity, live: Manifest, type: str, status: str = "True") -> ConditionReport:
    condition = find_condition(live, type)
    if condition is None or not is_current(condition, live):
        return waiting(identity, f"it has no current {type} condition yet")
    return AVAILABLE if find_condition(live, type, status) else waiting(identity, f"its {describe(condition)}")


def first_unavailable(*conditions: ConditionReport) -> ConditionReport:
    return next((condition for condition in conditions if condition.status != "True"), AVAILABLE)
