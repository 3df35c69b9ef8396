"""The sweep, which finds what no hint announced, and the collection of what is no longer needed."""

from __future__ import annotations

from sqlalchemy import bindparam, delete, select, update

from hub.store import blobs, queue
from hub.store.database import Database
from hub.store.schema import (
    AuditRow,
    EventRow,
    EvidenceRow,
    HubRow,
    LeaseRow,
    MemberRow,
    PlacementRow,
    PreviewRow,
    QueueRow,
    RepositoryRow,
    RequestRow,
    SessionRow,
    TokenRow,
)
from hub.store.transaction import Txn, chunks

SWEEP_SECONDS = 1.0
_BATCH = 2000
_TURN = HubRow.query().with_for_update(skip_locked=True)
_UNHEARD = select(LeaseRow.member_id).where(~LeaseRow.silent, LeaseRow.last_seen_at < bindparam("cutoff"))
# A lease that is locked is being renewed.
_MARK_SILENT = (
    update(LeaseRow.__table__)
    .where(LeaseRow.member_id.in_(_UNHEARD.with_for_update(key_share=True, skip_locked=True).correlate(None)))
    .values(silent=True)
    .returning(LeaseRow.member_id)
)


def sweep(database: Database, *, lost_after: float, collect_seconds: float) -> bool:
    """Every worker calls this, and one at a time gets its turn. Returns whether a collection is due."""
    collection_due = database.write(_take_turn, collect_seconds)
    if collection_due is not None:
        database.write(_enqueue_overdue, lost_after)
    return bool(collection_due)


def _take_turn(txn: Txn, collect_seconds: float) -> bool | None:
    state = txn.row(_TURN)
    if state is None or 0 <= txn.now - state.swept_at < SWEEP_SECONDS / 2:
        return None
    was_down = txn.now - state.swept_at > max(txn.lease_seconds / 2, 5 * SWEEP_SECONDS)
    awake_since = txn.now if was_down else state.awake_since
    collect = txn.now - state.collected_at >= collect_seconds
    collected_at = txn.now if collect else state.collected_at
    times = {HubRow.swept_at: txn.now, HubRow.awake_since: awake_since, HubRow.collected_at: collected_at}
    txn.update(HubRow, {state.id: times})
    if txn.now - awake_since > txn.lease_seconds:
        _mark_silent(txn)
    return collect


def _mark_silent(txn: Txn) -> None:
    ids = txn.scalars(_MARK_SILENT, cutoff=txn.now - txn.lease_seconds)
    txn.enqueue("member", ids, replan=True)
    for some in chunks(ids):
        for name in txn.scalars(select(MemberRow.name).where(MemberRow.id.in_(some))):
            txn.log("MemberSilent", f"Its agent has not called for {txn.lease_seconds:g} s.", member=name)


def _enqueue_overdue(txn: Txn, lost_after: float) -> None:
    txn.hints.jobs += queue.overdue(txn.connection, txn.now, lost_after)


def collect(database: Database, event_retention_days: float, audit_retention_days: float = 400) -> None:
    """In short transactions, and a bounded number of them. What is left waits for the next collection."""
    database.write(_drop_expired)
    database.write(_drop_old_evidence, event_retention_days)
    blobs.add_search_terms(database)
    for _ in range(100):
        dropped_events = database.write(_drop_old, EventRow, event_retention_days)
        dropped_entries = database.write(_drop_old, AuditRow, audit_retention_days)
        if max(dropped_events, dropped_entries, database.write(blobs.collect, _BATCH)) < _BATCH:
            break


def _drop_expired(txn: Txn) -> None:
    txn.execute(delete(RequestRow).where(RequestRow.expires_at < txn.now - 60))
    txn.execute(delete(PreviewRow))
    # Until its sign-in's cookie has expired, the row is what refuses a replay.
    txn.execute(delete(SessionRow).where(SessionRow.expires_at < txn.now, SessionRow.created_at < txn.now - 3600))
    # A person's token stays listed after it expires, so that it can be rotated.
    txn.execute(delete(TokenRow).where(TokenRow.expires_at < txn.now, TokenRow.handle.is_(None)))
    for kind, table in (
        ("chart", PlacementRow),
        ("member", MemberRow),
        ("placement", PlacementRow),
        ("repository", RepositoryRow),
    ):
        gone = QueueRow.kind == kind, ~queue.LAGGING, QueueRow.id.not_in(select(table.id))
        txn.execute(delete(QueueRow).where(*gone))


def _drop_old_evidence(txn: Txn, retention_days: float) -> None:
    txn.execute(delete(EvidenceRow).where(EvidenceRow.collected_at < txn.now - retention_days * 86400))


def _drop_old(txn: Txn, table: type[EventRow | AuditRow], retention_days: float) -> int:
    old = select(table.id).where(table.time < txn.now - retention_days * 86400).limit(_BATCH)
    return txn.execute(delete(table).where(table.id.in_(old)))
