"""The status of a placement on one member."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from fleet_api.models.placements import Binding, BindingState
from fleet_api.reasons import BUILD_FAILURES, Reason
from hub.decisions.status.members import Presence, condition, presence
from hub.decisions.status.suspensions import StoredSuspension

Deselection = Literal["Policy", "Drain", "Eviction", "Failover"]
MOVES: tuple[Deselection, ...] = ("Drain", "Eviction", "Failover")
"""These take a copy from a member that the policy still matches. Another member may take it over."""
RolloutHealth = Literal["InFlight", "Failed", "Available", "Silent", "Suspended"]
BINDING_STATES_BY_URGENCY = (
    *("Failed", "Unknown", "Suspended"),
    *("Withdrawing", "Applying", "Applied", "Waiting", "Available"),
)
SUSPENDED = "Suspended"
"""The reason for which the conditions of a suspended copy are Unknown."""


class BindingFacts(NamedTuple):
    """Columns of a binding, its member and its lease, under the names that they have there."""

    id: int
    placement_id: int
    member_id: int
    created_at: float
    deselected_by: Deselection | None
    weight: int | None
    revision: int | None
    assigned_at: float
    relabelled: bool
    withdrawn: bool
    abandon: bool
    waits_for: str | None
    awaits_dependencies: bool
    held_by: str | None
    suspension: StoredSuspension | None
    restarts_due: list[str] | None
    restarts: dict[str, str] | None
    render_wanted: float | None
    desired_version: int
    built_version: int
    generation: int
    observed_generation: int
    error: str | None
    failure_reason: str | None
    failing_since: float | None
    resource_count: int
    applied_count: int
    available_count: int
    failed_count: int
    apply_failed_count: int
    stuck: bool
    hook_failed: bool
    awaits_takeover: bool
    untrackable: bool
    settling: bool
    crashed_after: float | None
    note: str
    step: str | None
    applied_since: float | None
    available_since: float | None
    member: str
    draining: bool
    removing: bool
    last_seen_at: float | None
    silent: bool
    outage: str | None
    hold: str | None


@dataclass(slots=True)
class BindingStatus:
    row: BindingFacts
    presence: Presence
    state: BindingState
    build_failed: bool
    stalled: Reason | None
    """TaskFailed or ReportRejected: the fault is fleethub's own, and the state on the member is not known."""
    reported: bool
    """An agent that is still there has reported on the current work. Nothing counts as applied without that."""
    applied: bool
    available: bool

    @classmethod
    def of(cls, row: BindingFacts, heard_since: float = 0) -> BindingStatus:
        member = presence(row, heard_since)
        built = row.revision is not None and row.desired_version == row.built_version
        failure = None if row.error is None else Reason(row.failure_reason or Reason.OVERRIDE_FAILED)
        build_failed = built and failure in BUILD_FAILURES
        stalled = failure if failure not in BUILD_FAILURES and not member.reason else None
        is_seen = not (member.reason or row.suspension)
        reported = built and not failure and is_seen and row.observed_generation == row.generation
        applied = reported and not row.withdrawn and row.applied_since is not None
        available = applied and row.available_since is not None
        state: BindingState
        if row.withdrawn:
            state = "Withdrawing"
        elif row.revision is None:
            state = "Waiting"
        elif build_failed or stalled or (reported and row.failed_count):
            state = "Failed"
        elif row.suspension:
            state = "Suspended"
        elif member.reason:
            state = "Unknown"
        else:
            state = "Available" if available else "Applied" if applied else "Applying"
        return cls(row, member, state, build_failed, stalled, reported, applied, available)

    @property
    def selected(self) -> bool:
        return self.row.deselected_by is None

    def has(self, revision: int) -> bool:
        """Whether the member has been assigned this revision, and no relabel of it waits to be rolled out."""
        return self.row.revision == revision and not (self.row.withdrawn or self.row.relabelled)

    @property
    def failure_count(self) -> int:
        return self.row.failed_count + (self.row.error is not None)

    @property
    def failing(self) -> bool:
        return self.build_failed or bool(self.stalled) or (self.reported and self.row.failed_count > 0)

    @property
    def apply_failed(self) -> bool:
        return self.build_failed or (self.reported and self.row.apply_failed_count > 0)

    @property
    def unknown_reason(self) -> str | None:
        """Why the hub cannot see the state on the member."""
        return SUSPENDED if self.row.suspension else self.presence.reason or self.stalled

    @property
    def health(self) -> RolloutHealth:
        """The health that the rollout goes by. Anything that the hub cannot see counts as silent."""
        if suspension := self.row.suspension:
            # Suspending a member must not hide that its revision has failed there.
            has_failed = self.row.failed_count and self.row.revision == suspension.revision
            return "Failed" if has_failed else "Suspended"
        if self.unknown_reason:
            return "Silent"
        return "Failed" if self.state == "Failed" else "Available" if self.available else "InFlight"

    @property
    def build_failure_reason(self) -> Reason:
        """Why its work could not be built, if `build_failed` is set."""
        return Reason(self.row.failure_reason or Reason.OVERRIDE_FAILED)

    @property
    def hook_failed(self) -> bool:
        """Whether a hook has failed. Falling silent does not clear that, but a new revision or a retry does."""
        return self.row.hook_failed and self.row.desired_version == self.row.built_version and not self.build_failed

    @property
    def awaits_takeover(self) -> bool:
        """Whether all that it lacks is that Flux or Argo CD be stopped there."""
        if self.build_failed:
            return self.build_failure_reason is Reason.RELEASE_STILL_RECONCILED
        return self.reported and self.row.awaits_takeover

    @property
    def crashed_after(self) -> float | None:
        """If a workload that its revision changed is in a crash loop, how many seconds after the change that began."""
        built = self.row.desired_version == self.row.built_version and not self.build_failed
        return self.row.crashed_after if built else None

    @property
    def step(self) -> str | None:
        return self.row.step if self.reported else None

    @property
    def message(self) -> str:
        if self.build_failed or self.stalled:
            return str(self.row.error)
        if suspension := self.row.suspension:
            held = f" A change waits for {self.row.held_by}." if self.row.held_by else ""
            return f"{suspension.view(self.row.member).describe()}{held} {self.presence.message}".rstrip()
        if self.presence.reason:
            return self.presence.message
        if self.step:
            return f"At {self.step}. {self.row.note}".strip()
        if self.reported and self.row.note:
            return self.row.note
        if self.row.render_wanted and not self.row.awaits_dependencies:
            return "Waiting for the hub to render its charts, which may need an answer from its agent."
        if self.row.held_by:
            return f"A change waits for {self.row.held_by}."
        if self.row.waits_for:
            name, colon, cause = self.row.waits_for.partition(":")
            return f"Waiting until {name} is available here{colon}{cause}."
        if self.row.relabelled:
            return "Its new labels, APIs or values wait for their turn in the rollout."
        if self.state == "Waiting":
            return "Waiting for its turn in the rollout."
        if self.row.desired_version != self.row.built_version:
            return "Waiting for a worker to prepare it. Its agent has not been sent it yet."
        return "A restart waits for its turn." if self.row.restarts_due else ""

    @property
    def cause(self) -> str:
        """What to add to the member's name in a message about the rollout."""
        if self.row.suspension:
            return self.row.note if self.health == "Failed" else ""
        if self.unknown_reason:
            return self.message if self.row.outage or self.stalled else ""
        return self.message.removeprefix(f"{self.row.member}: ") if self.build_failed else self.row.note

    def view(self, placement: str, generation: int) -> Binding:
        """The binding as the API shows it. `generation` is the placement's, as last planned."""
        row, message, conditions = self.row, self.message, []
        since = row.assigned_at or row.created_at
        if self.build_failed:
            reason = self.build_failure_reason
            conditions.append(condition("Overridden", "False", reason, message, generation, row.failing_since or since))
        for type, is_true, failed, true_since in (
            ("Applied", self.applied, self.apply_failed, row.applied_since),
            ("Available", self.available, self.state == "Failed" and not self.stalled, row.available_since),
        ):
            if is_true:
                conditions.append(condition(type, "True", type, "", generation, true_since or since))
            elif failed:
                conditions.append(condition(type, "False", f"Not{type}", message, generation, since))
            else:
                conditions.append(
                    condition(type, "Unknown", self.unknown_reason or "Pending", message, generation, since)
                )
        return Binding(
            placement=placement,
            cluster_name=row.member,
            state=self.state,
            message=message,
            revision=row.revision,
            selected=self.selected,
            resource_count=row.resource_count,
            applied_count=row.applied_count,
            available_count=row.available_count,
            failed_count=self.failure_count,
            step=self.step,
            conditions=conditions,
            held_by=row.held_by,
            suspension=row.suspension.view(row.member) if row.suspension else None,
        )
