"""Reading the evidence that was kept with failures."""

from __future__ import annotations

from sqlalchemy import select

from fleet_api.base import Page
from fleet_api.identity import Identity
from fleet_api.member_requests import InspectionResult
from fleet_api.models.troubleshooting import Evidence, EvidenceSummary, Findings
from hub.errors import ForbiddenError, NotFoundError
from hub.features.troubleshooting.live import record_read, require_log_access
from hub.principal import Principal
from hub.store import blobs
from hub.store.evidence import ANSWER_SECONDS
from hub.store.member_messages import masker_for_object
from hub.store.paging import Window, page_by
from hub.store.placements import find_placement
from hub.store.rows import view_of
from hub.store.schema import EvidenceRow, PlacementRow
from hub.store.transaction import Txn


def list_evidence(txn: Txn, name: str, window: Window) -> Page[EvidenceSummary]:
    """A page of the placement's evidence, newest first."""
    query = EvidenceRow.query().where(EvidenceRow.placement_id == find_placement(txn, name).id)
    rows, cursor = page_by(txn, query, EvidenceRow.id, window, descending=True)
    return Page[EvidenceSummary](items=[_summary(name, row) for row in rows], next=cursor)


def evidence_of_cause(txn: Txn, cause: str) -> Page[EvidenceSummary]:
    """The newest evidence of a cause, from any revision, so that a link to it still works after a rollback."""
    rows = txn.rows(EvidenceRow.query().where(EvidenceRow.cause == cause).order_by(EvidenceRow.id.desc()).limit(10))
    named = select(PlacementRow.id, PlacementRow.name).where(PlacementRow.id.in_({row.placement_id for row in rows}))
    names = dict(txn.tuples(named))
    return Page[EvidenceSummary](items=[_summary(names[row.placement_id], row) for row in rows])


def read_evidence(txn: Txn, principal: Principal, name: str, id: int) -> Evidence:
    """One piece of evidence. Its log lines are only for those who could run `logs`, and reading them is recorded."""
    placement = find_placement(txn, name)
    row = txn.row(EvidenceRow.query().where(EvidenceRow.placement_id == placement.id, EvidenceRow.id == id))
    if row is None:
        raise NotFoundError(f"{name} has no evidence {id}. See fleethub evidence {name}.")
    summary, found = _summary(name, row), _findings(txn, row)
    if found.logs:
        try:
            require_log_access(txn, principal, placement, row.member, summary.namespace)
        except ForbiddenError as refusal:
            found.logs, found.notes = [], [*found.notes, f"The log is left out. {refusal}"]
        else:
            record_read(txn, principal, name, row.member, f"Read the log of {summary.identity} in evidence {id}.")
    return Evidence(**dict(summary), **dict(found))


def _summary(name: str, row: EvidenceRow) -> EvidenceSummary:
    return view_of(EvidenceSummary, row, **Identity.parse(row.key)._asdict(), placement=name, cluster_name=row.member)


def _findings(txn: Txn, row: EvidenceRow) -> Findings:
    if row.findings is None:
        waiting = txn.now < row.collected_at + ANSWER_SECONDS
        return Findings(notes=["The member has yet to answer." if waiting else "The member did not answer."])
    answer = InspectionResult.model_validate_json(blobs.read(txn, [row.findings])[row.findings])
    found = Findings(notes=[answer.refusal]) if answer.refusal else answer.findings
    # Evidence that was stored under schema 0008 is not masked yet.
    return masker_for_object(txn, row.placement_id, row.member, row.key).findings(found)
