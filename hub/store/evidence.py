"""Asking a few members for evidence of each failure, and keeping a bounded amount of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, select, update

from fleet_api.identity import Identity
from fleet_api.member_requests import Inspection, InspectionResult
from fleet_api.models.troubleshooting import MOST_EVIDENCE_BYTES
from fleet_api.reasons import Reason
from fleet_api.steps import events_in
from hub.decisions.revisions.refs import canonical
from hub.store import blobs
from hub.store.engine import upsert
from hub.store.member_messages import masker_for_object
from hub.store.rows import Values
from hub.store.schema import EvidenceRow, MemberRow, PlacementRow, RequestRow, ResourceRow
from hub.store.transaction import Lock, Txn

REASONS_WITH_EVIDENCE = frozenset(
    {Reason.IMAGE_PULL_FAILED, Reason.CRASH_LOOPING, Reason.UNSCHEDULABLE}
    | {Reason.JOB_FAILED, Reason.WORKLOAD_FAILED, Reason.HOOK_FAILED, Reason.PROBE_FAILED, Reason.NOT_AVAILABLE}
)
MEMBERS_A_CAUSE, _MOST_A_REVISION, _MOST_A_PLACEMENT = 3, 15, 45
ANSWER_SECONDS = 60
_GOES_ON = (
    select(ResourceRow.id)
    .join(MemberRow, MemberRow.id == ResourceRow.member_id)
    .where(MemberRow.name == EvidenceRow.member, ResourceRow.key == EvidenceRow.key)
    .where(ResourceRow.placement_id == EvidenceRow.placement_id, ResourceRow.failure_group == EvidenceRow.cause)
    .where(ResourceRow.failing_since <= EvidenceRow.collected_at)
    .exists()
)


class FailedResource(NamedTuple):
    row: ResourceRow
    uid: str | None
    cause: str
    reason: str
    message: str


def inspection_of(txn: Txn, row: ResourceRow) -> Inspection:
    identity = Identity.parse(row.key)._asdict()
    name = select(PlacementRow.name).where(PlacementRow.id == row.placement_id)
    return Inspection(
        **identity, version=row.version, uid=row.uid, hook_of=txn.scalar(name) if events_in(row.key) else None
    )


def ask_for_evidence(
    txn: Txn, member_id: int, revision: int, failed: Sequence[FailedResource], *, once: bool = False
) -> bool:
    """Asks a locked member for evidence of one binding's failures. If this returns True, advance its cursor.

    Evidence of a failure that has ended takes no place from a new one, unless `once` is set.
    """
    placement_id = failed[0].row.placement_id
    own = EvidenceRow.placement_id == placement_id
    known = select(EvidenceRow.cause, EvidenceRow.member, EvidenceRow.slot, EvidenceRow.collected_at, _GOES_ON)
    member, cursor = txn.tuples(select(MemberRow.name, MemberRow.cursor).where(MemberRow.id == member_id))[0]
    rows = txn.tuples(known.where(own, EvidenceRow.revision == revision).order_by(EvidenceRow.slot))
    # The failures of this transaction are not stored yet.
    taken = [(cause, name) for cause, name, _, at, goes_on in rows if once or goes_on or at == txn.now]
    next_slot = {cause: slot + 1 for cause, _, slot, _, _ in rows}
    asked = False
    for each in failed:
        if len(taken) >= _MOST_A_REVISION:
            break
        others = [name for cause, name in taken if cause == each.cause]
        if member in others or len(others) >= MEMBERS_A_CAUSE or (each.row.blocked_by or not _is_placed(each)):
            continue
        # Reports that come at the same moment want the same slot. Waiting for it could deadlock two batches.
        if not txn.try_lock(Lock.EVIDENCE, f"{placement_id}/{revision}/{each.cause}"):
            continue
        slot = next_slot.get(each.cause, 0)
        columns = {"placement_id": placement_id, "revision": revision, "cause": each.cause, "slot": slot}
        about = {"member": member, "key": each.row.key, "reason": each.reason, "message": each.message}
        add = upsert(txn.dialect, EvidenceRow.__table__).values(**columns, **about, collected_at=txn.now)
        if id := txn.scalar(add.on_conflict_do_nothing().returning(EvidenceRow.id)):
            body = inspection_of(txn, each.row).model_copy(update={"uid": each.uid})
            request: Values = {RequestRow.kind: "Evidence", RequestRow.body: blobs.put_value(txn, body.to_json())}
            request = {**request, RequestRow.member_id: member_id, RequestRow.cursor: cursor + 1}
            request_id = txn.add(RequestRow, {**request, RequestRow.expires_at: txn.now + ANSWER_SECONDS}).id
            txn.update(EvidenceRow, {id: {EvidenceRow.request_id: request_id}})
            taken.append((each.cause, member))
            asked = True
    if asked:
        newest = select(EvidenceRow.id).where(own).order_by(EvidenceRow.id.desc()).limit(_MOST_A_PLACEMENT)
        older = select(EvidenceRow.id).where(own, EvidenceRow.id.not_in(newest.correlate(None))).correlate(None)
        txn.execute(delete(EvidenceRow).where(EvidenceRow.id.in_(older.with_for_update(skip_locked=True))))
    return asked


def _is_placed(failed: FailedResource) -> bool:
    return bool(events_in(failed.row.key) or (failed.uid and failed.row.claims))


def keep_evidence(txn: Txn, request_id: int, answer: InspectionResult) -> None:
    """Stores an agent's evidence, masked, since it may outlive the revisions that say which values are secret."""
    if len(canonical(answer.to_json())) > MOST_EVIDENCE_BYTES:
        answer = InspectionResult(refusal=f"Its agent sent over {MOST_EVIDENCE_BYTES // 1024} KiB, which is not kept.")
    if row := txn.row(EvidenceRow.query().where(EvidenceRow.request_id == request_id)):
        masker = masker_for_object(txn, row.placement_id, row.member, row.key)
        refusal = answer.refusal and masker.text(answer.refusal)
        answer = InspectionResult(findings=masker.findings(answer.findings), refusal=refusal)
    kept = {EvidenceRow.findings: blobs.put_value(txn, answer.to_json()), EvidenceRow.request_id: None}
    txn.execute(update(EvidenceRow).where(EvidenceRow.request_id == request_id).values(kept))
    txn.execute(delete(RequestRow).where(RequestRow.id == request_id))
