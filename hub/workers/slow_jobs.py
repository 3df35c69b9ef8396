"""Jobs that wait for a program or another server. They run on threads of their own, and on one worker at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from hub.store import queue
from hub.store.database import Database
from hub.store.queue import JobKey
from hub.store.schema import TaskName
from hub.store.transaction import Txn

# How long a killed worker keeps its jobs from the others.
_CLAIM_SECONDS = 10


class SlowJobs:
    """Those of one task. `attempt` runs a job, and does not raise."""

    def __init__(self, database: Database, task: TaskName, threads: int, attempt: Callable[[int], object]) -> None:
        self._database, self._task, self._attempt = database, task, attempt
        self._pool = ThreadPoolExecutor(threads, task)
        self._lock = threading.Lock()
        self._queued: set[int] = set()
        self._running: set[int] = set()

    def start(self, ids: Iterable[int]) -> None:
        with self._lock:
            new = set(ids) - self._queued
            self._queued |= new
        for id in sorted(new):
            self._pool.submit(self._run, id)

    def renew_claims(self) -> None:
        for id in self._running.copy():
            self._database.write(_renew, JobKey(self._task, id))

    def stop(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, id: int) -> None:
        """If the database fails here, the claim runs out and the sweep finds the job."""
        with self._lock:
            self._queued.discard(id)
        if self._database.write(_claim, JobKey(self._task, id)):
            self._running.add(id)
            try:
                self._attempt(id)
            finally:
                self._running.discard(id)


def _claim(txn: Txn, job: JobKey) -> bool:
    return queue.claim(txn.connection, job, txn.now, txn.now + _CLAIM_SECONDS)


def _renew(txn: Txn, job: JobKey) -> None:
    queue.renew_claim(txn.connection, job, txn.now + _CLAIM_SECONDS)


def release_claim(txn: Txn, job: JobKey) -> None:
    # A hint that came during the run found the job claimed.
    if queue.release_claim(txn.connection, job, txn.now):
        txn.hints.jobs.append(job)
