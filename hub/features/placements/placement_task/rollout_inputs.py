"""Gathering what the rollout of each revision that is under way is told."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from fleet_api.reasons import Reason
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.holds import ActiveFreeze
from hub.decisions.rollout.inputs import Rollout, RolloutBinding, RolloutSuspension
from hub.decisions.rollout.rollback import PastRevision, RollbackScope
from hub.decisions.status.bindings import BindingStatus
from hub.features.placements.placement_task.renders import changed_on_member
from hub.features.placements.placement_task.restarts import RestartState
from hub.features.placements.placement_task.unchanged import unchanged_members
from hub.features.placements.rollback_scope import load_rollback_scope
from hub.store.inventories import Assignment, effective_labels
from hub.store.placements import list_approvals
from hub.store.revisions import contents_of, revision_before
from hub.store.schema import CheckRow, PlacementRow, RevisionRow
from hub.store.transaction import Txn


@dataclass(frozen=True)
class RolloutInputs:
    txn: Txn
    placement: PlacementRow
    spec: PlacementSpec
    latest: RevisionRow
    bindings: Sequence[BindingStatus]
    assignments: Mapping[int, Assignment]
    """By binding id. It is empty if nothing that is in them matters."""
    waits: Mapping[int, str]
    awaiting_dependents: Container[str]
    removal_held: Container[str]
    awaiting_successors: Container[str]
    resized: Container[int]
    """The bindings that are due another share of the replicas."""
    handing_over: bool
    may_close: bool
    divided: bool
    checks: Sequence[CheckRow]
    history: Sequence[PastRevision]
    crashing_since: int | None
    restarts: Mapping[int, RestartState]
    _relabels: dict[int, str | None] = field(default_factory=dict)

    def rollout(self, revision: RevisionRow, freezes: Sequence[ActiveFreeze]) -> Rollout:
        txn, placement, number = self.txn, self.placement, revision.number
        rows = self.assignments.values()
        unchanged = unchanged_members(txn, placement, self.spec.strategy, revision, rows)
        approvals = list_approvals(txn, placement, number) if self.spec.strategy.stages else []
        selected = (row.member_labels for row in rows if row.deselected_by is None and not row.removing)
        scope = load_rollback_scope(txn, placement, self.spec, selected, number) if revision.rollback else None
        return Rollout(
            name=placement.name,
            strategy=self.spec.strategy,
            revision=number,
            bindings=[self._binding(each, number, unchanged) for each in self.bindings if not each.row.removing],
            wanted=placement.wanted,
            fulfilled=placement.fulfilled,
            now=txn.now,
            paused=placement.paused,
            proven=revision.outcome == "Available",
            disruption_budget=self.spec.disruption_budget,
            approvals={(each.stage, each.when): each.approved_at.timestamp() for each in approvals},
            last_good=revision_before(txn, placement, number, available=True) if number > 1 else None,
            restores=revision.rollback.to_revision if revision.rollback else None,
            rollback_scope=scope or RollbackScope(),
            state=placement.rollout_state,
            divided=self.divided,
            evicted=len(placement.evicted or ()) if self.spec.policy.placement_type != "PickN" else 0,
            freezes=freezes,
            removing={
                row.member: row.member_labels for row in rows if row.removing and row.revision and not row.withdrawn
            },
            tallies={row.key: row.tallies for row in self.checks if row.key and row.revision == number},
            history=self.history,
            crashing_since=self.crashing_since,
        )

    def relabelled_to(self, id: int) -> str | None:
        """What the latest revision reads of a binding's new labels. A change to what its render read counts too."""
        if id not in self._relabels:
            row = self.assignments.get(id)
            self._relabels[id] = self._new_inputs(row) if row and not row.withdrawn else None
        return self._relabels[id]

    def _new_inputs(self, row: Assignment) -> str | None:
        labels = ""
        if (assigned := effective_labels(row.assigned_labels, row.member_labels)) != row.member_labels:
            inputs = contents_of(self.txn, self.latest).label_inputs
            labels = now if (now := inputs(row.member_labels)) != inputs(assigned) else ""
        return labels + (changed_on_member(row) if row.revision == self.latest.number else "") or None

    def _binding(self, status: BindingStatus, revision: int, unchanged: Container[str]) -> RolloutBinding:
        row = status.row
        # A member that is about to take over replicas has yet to show that it can run them.
        takes_over = self.handing_over and row.id in self.resized and status.available
        # A member with an earlier revision gets what its new labels change along with the next one.
        follows_labels = row.revision == revision == self.latest.number
        return RolloutBinding(
            member=row.member,
            labels=self.assignments[row.id].member_labels if self.assignments else {},
            selected=status.selected,
            deselected_by=row.deselected_by,
            revision=row.revision,
            withdrawn=row.withdrawn,
            assigned_at=row.assigned_at,
            health="InFlight" if takes_over else status.health,
            available_since=row.available_since if status.available else None,
            untrackable=row.untrackable,
            failure=status.cause,
            hook_failed=status.hook_failed,
            crashed_after=status.crashed_after,
            settling=row.settling,
            source_failed=status.build_failed and status.build_failure_reason is Reason.SOURCE_FAILED,
            awaits_takeover=status.awaits_takeover,
            unchanged=row.member in unchanged,
            waits_for=self.waits.get(row.member_id),
            awaits_dependents=row.member in self.awaiting_dependents,
            awaits_successor=row.member in self.awaiting_successors,
            relabelled_to=self.relabelled_to(row.id) if follows_labels else None,
            joined=status.presence.state != "NotJoined",
            suspension=_suspension(status),
            restart_due=bool(row.restarts_due),
            restarting=self.restarts.get(row.id, "Ended") != "Ended",
            restart_failed=self.restarts.get(row.id) == "Failed",
            build_failed=status.build_failed,
            removal_held=row.member in self.removal_held,
            adjusting=row.id in self.resized or (self.may_close and bool(self.assignments[row.id].retained)),
        )


def _suspension(status: BindingStatus) -> RolloutSuspension | None:
    if (stored := status.row.suspension) is None:
        return None
    return RolloutSuspension(stored.ends_at, stored.resumed, status.row.desired_version != stored.desired_version)
