"""The sweep, which finds the jobs that no hint announced: those whose timer is due, and those whose hint was lost."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import get_args

from sqlalchemy import Select, literal, select, union_all

from hub.store import queue
from hub.store.database import Database
from hub.store.queue import JobKey
from hub.store.schema import (
    QueueRow,
    TaskName,
)
from hub.store.transaction import Txn

SWEEP_SECONDS = 1.0


def sweep(database: Database, *, lost_after: float, tasks: Collection[TaskName] = get_args(TaskName)) -> list[JobKey]:
    """Returns the jobs of these tasks whose timer is due, or whose hint seems lost. Every worker calls it."""
    return database.write(lambda txn: queue.overdue(txn.connection, tasks, txn.now, lost_after))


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
