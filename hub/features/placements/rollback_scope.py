"""Which gates a rollback passes, worked out from the placement's history."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from sqlalchemy import select

from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import some
from hub.decisions.rollout.rollback import PastRevision, RollbackScope, restricted_gates, rollback_scope
from hub.store.freezes import freezes_for
from hub.store.inventories import load_assignments
from hub.store.schema import ApprovalRow, PlacementRow, RevisionRow
from hub.store.transaction import Txn


def load_rollback_scope(
    txn: Txn,
    placement: PlacementRow,
    spec: PlacementSpec,
    labels: Iterable[Mapping[str, str]],
    planned_target: RevisionRow | None = None,
) -> RollbackScope:
    """The scope of the current revision, which is a rollback, or of one to `planned_target` that is yet to be made."""
    past = select(RevisionRow.number, RevisionRow.content, RevisionRow.outcome == "Available")
    rows = txn.tuples(past.where(RevisionRow.placement_id == placement.id).order_by(RevisionRow.number))
    history = [PastRevision(*row) for row in rows]
    if planned_target:
        history.append(PastRevision(placement.revision + 1, planned_target.content, good=False))
    numbers = select(ApprovalRow.revision).where(ApprovalRow.placement_id == placement.id)
    approved = [
        txn.scalars(numbers.where(ApprovalRow.stage == stage, ApprovalRow.gate == gate))
        for stage, gate in restricted_gates(spec.strategy, labels)
    ]
    return rollback_scope(history, approved)


def freeze_notes(txn: Txn, placement: PlacementRow, spec: PlacementSpec, target: RevisionRow) -> list[str]:
    """A sentence for each freeze that a rollback to `target` would meet."""
    freezes, _ = freezes_for(txn, None)
    selected = [row for row in load_assignments(txn, placement) if row.deselected_by is None] if freezes else []
    placed = {row.member: row.member_labels for row in selected if row.revision and not row.withdrawn}
    if not placed:
        return []
    scope = load_rollback_scope(txn, placement, spec, (row.member_labels for row in selected), target)
    notes = []
    for freeze in freezes:
        if not (members := some(name for name, labels in placed.items() if freeze.selector.matches(labels))):
            continue
        if scope.restores_proven_content:
            notes.append(
                f"It goes through the freeze {freeze.name} on {members}, since every member has run this content. "
                "Nothing is pruned there until the freeze ends."
            )
        else:
            notes.append(f"It waits for the freeze {freeze.name} on {members}.")
    return notes
