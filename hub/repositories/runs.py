"""The start and end of a sync. Only the one that began last may write, and each of its writes checks that."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import select

from fleet_api.models.commits import Commit
from fleet_api.models.repositories import Credentials
from hub.repositories.git import InterruptedSyncError
from hub.store import queue
from hub.store.database import Database
from hub.store.queue import Job
from hub.store.repositories import load_credentials
from hub.store.rows import Values
from hub.store.schema import RepositoryRow
from hub.store.transaction import Txn


@dataclass(frozen=True)
class Run:
    repository: RepositoryRow
    """As it was when the run began."""
    job: Job
    credentials: Credentials = field(repr=False)

    def lock(self, txn: Txn) -> RepositoryRow:
        """Without it, a worker that froze and lost its claim could put an older commit over a newer one."""
        row = _lock(txn, self.repository.id)
        if row is None or row.run != self.repository.run:
            raise InterruptedSyncError
        return row


def _lock(txn: Txn, id: int) -> RepositoryRow | None:
    return txn.row(RepositoryRow.query().where(RepositoryRow.id == id).with_for_update(key_share=True))


def begin(txn: Txn, id: int) -> Run | None:
    row = _lock(txn, id)
    for job in queue.waiting(txn.connection, "repository", [id]):
        if row is None or row.paused:
            txn.finish(job)
        else:
            row = txn.change(RepositoryRow, id, {RepositoryRow.run: secrets.token_hex(8)})
            return Run(row, job, load_credentials(txn, row))
    return None


def finish(txn: Txn, run: Run, commit: Commit | None, error: str | None) -> None:
    """With the commit that was read to its end, or else the error."""
    row = run.lock(txn)
    columns: Values = {RepositoryRow.commit: commit, RepositoryRow.complete: True, RepositoryRow.synced_at: txn.now}
    columns = {
        **({} if error else columns),
        RepositoryRow.error: error,
        RepositoryRow.failing_since: (row.failing_since or txn.now) if error else None,
        RepositoryRow.syncs_finished: run.repository.syncs_requested,
        RepositoryRow.run: None,
    }
    txn.update(RepositoryRow, {row.id: columns})
    if error and not row.error:
        txn.log("SyncFailed", f"{row.name}: {error}")
    elif not error and (row.error or commit != row.commit):
        txn.log("Synced", f"{row.name} is at commit {commit}")
    txn.finish(run.job, txn.now + row.interval_seconds)


def interruption_check(database: Database, run: Run, stopping: threading.Event) -> Callable[[], None]:
    """A function that raises InterruptedSyncError once the run is of no more use, and is cheap to call often."""
    checked_at = time.monotonic()
    holder = select(RepositoryRow.run).where(RepositoryRow.id == run.repository.id)

    def check() -> None:
        nonlocal checked_at
        if stopping.is_set():
            raise InterruptedSyncError
        if time.monotonic() - checked_at > 1:
            checked_at = time.monotonic()
            if database.read(lambda txn: txn.scalar(holder)) != run.repository.run:
                raise InterruptedSyncError

    return check
