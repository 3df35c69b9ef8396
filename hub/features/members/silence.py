"""Marking the members whose agents have stopped calling. Every worker looks for them on a timer."""

from __future__ import annotations

from sqlalchemy import bindparam, select, update

from hub.store.members import lease_term, silence_cutoff
from hub.store.schema import HubRow, LeaseRow, MemberRow
from hub.store.transaction import Txn, chunks

_TURN = HubRow.query().with_for_update(skip_locked=True)
_UNHEARD = select(LeaseRow.member_id).where(~LeaseRow.silent, LeaseRow.last_seen_at < bindparam("cutoff"))
# A lease that is locked is being renewed.
_MARK_SILENT = (
    update(LeaseRow.__table__)
    .where(LeaseRow.member_id.in_(_UNHEARD.with_for_update(key_share=True, skip_locked=True).correlate(None)))
    .values(silent=True)
    .returning(LeaseRow.member_id)
)


def watch_members(txn: Txn, interval: float) -> None:
    """Marks the members that have fallen silent. Workers call it every `interval` seconds, and take turns."""
    state = txn.row(_TURN)
    if state is None or 0 <= txn.now - state.swept_at < interval / 2:
        return
    # Members are not blamed for silence while no worker was running.
    was_down = txn.now - state.swept_at > max(lease_term.seconds / 2, 5 * interval)
    awake_since = txn.now if was_down else state.awake_since
    txn.update(HubRow, {state.id: {HubRow.swept_at: txn.now, HubRow.awake_since: awake_since}})
    if txn.now - awake_since > lease_term.seconds:
        _mark_silent(txn)


def _mark_silent(txn: Txn) -> None:
    ids = txn.scalars(_MARK_SILENT, cutoff=silence_cutoff(txn))
    txn.enqueue("member", ids, replan=True)
    for some in chunks(ids):
        for name in txn.scalars(select(MemberRow.name).where(MemberRow.id.in_(some))):
            txn.log("MemberSilent", f"Its agent has not called for {lease_term.seconds:g} s.", member=name)
