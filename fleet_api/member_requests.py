"""The questions that the hub puts to an agent, and their answers. They are part of the agent protocol."""

from __future__ import annotations

from pydantic import AwareDatetime, Field

from fleet_api.base import Manifest, Model, Text
from fleet_api.models.agent_upgrades import UpgradeResult
from fleet_api.models.charts import LookupResult, ReleaseSearchResult
from fleet_api.models.resources import Drift, Reconciler, ResourceRef, Takeover
from fleet_api.models.troubleshooting import MOST_LOG_LINES, Findings
from fleet_api.protocol import Counter, Many, Message
from fleet_api.spec.strategy import ApplyStrategy


class Preview(Model):
    """Manifests to dry-run. Nothing is written."""

    placement: str
    strategy: ApplyStrategy
    namespaced_only: bool = False
    obeys_tool_marks: bool = False
    manifests: list[Manifest]


class PreviewFailure(ResourceRef):
    reason: Text
    message: Message
    drift: list[Drift] = Field(default_factory=list, max_length=100)


class PreviewResult(Model):
    protocol_version: Counter = 0
    """The agent's. One from before CUT_OVER_VERSION sends none."""
    failures: Many[PreviewFailure] = []
    takeovers: Many[Takeover] = []
    reconcilers: Many[Reconciler] = []
    unchecked: Counter = 0


class LogOptions(Model):
    container: Text | None = None
    previous: bool = False
    tail: int = Field(default=200, ge=0, le=MOST_LOG_LINES)
    after: dict[Text, AwareDatetime] = Field(default={}, max_length=100)
    """By POD/CONTAINER, the time of the last line that the caller has."""


class Inspection(ResourceRef, LogOptions):
    """The placed object that a Describe, Logs or Evidence request is about."""

    uid: str | None = None
    hook_of: str | None = None
    """For a hook, its placement. A hook is found by name, and another placement's may have the same one."""


class InspectionResult(Model):
    findings: Findings = Field(default_factory=Findings)
    refusal: Message | None = None
    """Why there are no findings."""


ANSWERS: dict[str, type[Model]] = {
    "Preview": PreviewResult,
    "Lookup": LookupResult,
    "ReleaseSearch": ReleaseSearchResult,
    "Upgrade": UpgradeResult,
    **dict.fromkeys(("Describe", "Logs", "Evidence"), InspectionResult),
}
"""By kind of request."""
