"""The sweep, which finds what no hint announced: silent members, timers that are due, and jobs whose hint was lost."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import get_args

from sqlalchemy import Select, bindparam, literal, select, union_all, update

from hub.store import queue
from hub.store.database import Database
from hub.store.queue import JobKey
from hub.store.schema import (
    HubRow,
    LeaseRow,
    MemberRow,
    QueueRow,
    TaskName,
)
from hub.store.transaction import Txn, chunks

SWEEP_SECONDS = 1.0
_TURN = HubRow.query().with_for_update(skip_locked=True)
_UNHEARD = select(LeaseRow.member_id).where(~LeaseRow.silent, LeaseRow.last_seen_at < bindparam("cutoff"))
# A lease that is locked is being renewed.
_MARK_SILENT = (
    update(LeaseRow.__table__)
    .where(LeaseRow.member_id.in_(_UNHEARD.with_for_update(key_share=True, skip_locked=True).correlate(None)))
    .values(silent=True)
    .returning(LeaseRow.member_id)
)


def sweep(database: Database, *, lost_after: float, tasks: Collection[TaskName] = get_args(TaskName)) -> list[JobKey]:
    """Every worker calls this. Returns the jobs of these tasks whose timer is due, or whose hint seems lost."""
    database.write(_watch_members)
    return database.write(_overdue, tasks, lost_after)


def _watch_members(txn: Txn) -> None:
    """Marks the members that have fallen silent. One worker at a time gets its turn at this."""
    state = txn.row(_TURN)
    if state is None or 0 <= txn.now - state.swept_at < SWEEP_SECONDS / 2:
        return
    was_down = txn.now - state.swept_at > max(txn.lease_seconds / 2, 5 * SWEEP_SECONDS)
    awake_since = txn.now if was_down else state.awake_since
    txn.update(HubRow, {state.id: {HubRow.swept_at: txn.now, HubRow.awake_since: awake_since}})
    if txn.now - awake_since > txn.lease_seconds:
        _mark_silent(txn)


def _mark_silent(txn: Txn) -> None:
    ids = txn.scalars(_MARK_SILENT, cutoff=txn.now - txn.lease_seconds)
    txn.enqueue("member", ids, replan=True)
    for some in chunks(ids):
        for name in txn.scalars(select(MemberRow.name).where(MemberRow.id.in_(some))):
            txn.log("MemberSilent", f"Its agent has not called for {txn.lease_seconds:g} s.", member=name)


def _overdue(txn: Txn, tasks: Collection[TaskName], lost_after: float) -> list[JobKey]:
    return queue.overdue(txn.connection, tasks, txn.now, lost_after)


def enqueue_due(database: Database, queries: Mapping[TaskName, Callable[[float], Select[int]]]) -> None:
    """Requests the jobs that the tasks' own timers say are due, unless they are waiting or running already."""

    def find(txn: Txn) -> Sequence[tuple[TaskName, int]]:
        found = []
        for task, query in queries.items():
            due = query(txn.now)
            id = due.selected_columns[0]
            requested = select(QueueRow.id).where(QueueRow.kind == task, queue.LAGGING)
            found.append(due.where(id.not_in(requested)).with_only_columns(literal(task), id))
        return txn.tuples(union_all(*found))

    def request(txn: Txn) -> None:
        for task, id in jobs:
            txn.enqueue(task, [id])

    if jobs := database.read(find) if queries else []:
        database.write(request)
