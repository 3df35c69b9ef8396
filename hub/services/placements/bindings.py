"""How a placement stands on one member."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import bindparam, select

from fleet_api.models.placements import Binding, BindingState
from fleet_api.models.resources import Condition, Status
from fleet_api.reasons import Reason
from hub.services.members.presence import PRESENCE, MemberState, absence_reason, describe_absence, member_state
from hub.store.schema import bindings, leases, members
from hub.store.transaction import Record, Txn

_b = bindings.c
_UNREAD = {"work", "cursor", "sequence", "retry", "failure_group", "rendered_revision", "applied_revision", "replicas"}
_UNREAD |= {"labels", "retained"}
BINDINGS = select(
    *(column for column in bindings.c if column.name not in _UNREAD),
    members.c.name.label("member"),
    *members.c["draining", "removing"],
    *PRESENCE,
).select_from(bindings.join(members).join(leases))
_OF_PLACEMENT = BINDINGS.where(_b.placement_id == bindparam("placement_id"))


@dataclass(slots=True)
class Standing:
    """A row of BINDINGS, judged. `applied` and `available` hold only on a fresh report from an agent that is there."""

    row: Record
    presence: MemberState
    state: BindingState
    render_failed: bool
    stalled: Reason | None
    """TaskFailed or ReportRejected: the fault is fleethub's own, and how the member stands is not known."""
    fresh: bool
    applied: bool
    available: bool

    @classmethod
    def of(cls, row: Record, heard_since: float = 0) -> Standing:
        presence = member_state(row, heard_since)
        rendered = row.revision is not None and row.intent == row.rendered_intent
        failure = None if row.render_error is None else Reason(row.failure_reason or Reason.OVERRIDE_FAILED)
        render_failed = rendered and failure == Reason.OVERRIDE_FAILED
        stalled = failure if failure != Reason.OVERRIDE_FAILED and presence == "Ready" else None
        fresh = rendered and not failure and presence == "Ready" and row.observed_generation == row.generation
        applied = fresh and not row.withdrawn and row.applied_since is not None
        available = applied and row.available_since is not None
        state: BindingState
        if row.withdrawn:
            state = "Withdrawing"
        elif row.revision is None:
            state = "Waiting"
        elif render_failed or stalled or (fresh and row.failed_count):
            state = "Failed"
        elif presence != "Ready":
            state = "Unknown"
        else:
            state = "Available" if available else "Applied" if applied else "Applying"
        return cls(row, presence, state, render_failed, stalled, fresh, applied, available)

    @property
    def selected(self) -> bool:
        return self.row.leaving is None

    @property
    def current(self) -> bool:
        """It has its revision as the member's present labels render it."""
        return not (self.row.withdrawn or self.row.relabelled)

    @property
    def failure_count(self) -> int:
        return int(self.row.failed_count + (self.row.render_error is not None))

    @property
    def failing(self) -> bool:
        return self.render_failed or bool(self.stalled) or (self.fresh and self.row.failed_count > 0)

    @property
    def apply_failed(self) -> bool:
        return self.render_failed or (self.fresh and self.row.apply_failed_count > 0)

    @property
    def unknown_reason(self) -> str | None:
        """Why the hub cannot see how the member stands."""
        return self.stalled if self.presence == "Ready" else absence_reason(self.presence, self.row)

    @property
    def message(self) -> str:
        if self.render_failed or self.stalled:
            return str(self.row.render_error)
        if self.presence != "Ready":
            return describe_absence(self.presence, self.row)
        if self.fresh and self.row.note:
            return str(self.row.note)
        if self.row.waits_for:
            return f"Waiting until {self.row.waits_for} is available here."
        if self.row.relabelled:
            return "Its new labels wait for their turn in the rollout."
        return "Waiting for its turn in the rollout." if self.state == "Waiting" else ""


def load_standings(txn: Txn, placement_id: int, heard_since: float = 0) -> list[Standing]:
    rows: Sequence[Record] = txn.all(_OF_PLACEMENT, placement_id=placement_id)
    return [Standing.of(row, heard_since) for row in rows]


def condition(type: str, status: Status, reason: str, message: str, generation: int, since: float) -> Condition:
    at = datetime.fromtimestamp(since, UTC)
    return Condition(
        type=type,
        status=status,
        reason=reason,
        message=message,
        observed_generation=generation,
        last_transition_time=at,
    )


def binding_view(standing: Standing, placement: str, generation: int) -> Binding:
    """`generation` is the placement's, as last planned."""
    row, message = standing.row, standing.message
    since = row.given_at or row.created_at
    unknown = standing.unknown_reason or "Pending"
    conditions = []
    if standing.render_failed:
        conditions.append(
            condition("Overridden", "False", Reason.OVERRIDE_FAILED, message, generation, row.failing_since)
        )
    for type, holds, failed, true_since in (
        ("Applied", standing.applied, standing.apply_failed, row.applied_since),
        ("Available", standing.available, standing.state == "Failed" and not standing.stalled, row.available_since),
    ):
        if holds:
            conditions.append(condition(type, "True", type, "", generation, true_since))
        elif failed:
            conditions.append(condition(type, "False", f"Not{type}", message, generation, since))
        else:
            conditions.append(condition(type, "Unknown", unknown, message, generation, since))
    return Binding(
        placement=placement,
        cluster_name=row.member,
        state=standing.state,
        message=message,
        revision=row.revision,
        selected=standing.selected,
        resource_count=row.resource_count,
        applied_count=row.applied_count,
        available_count=row.available_count,
        failed_count=standing.failure_count,
        conditions=conditions,
    )
