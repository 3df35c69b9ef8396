"""The Celery worker: the tasks by name, the sweep, and the renewal of claims."""

from __future__ import annotations

import contextlib
import logging
import signal
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from celery.worker import WorkController
from celery.worker import state as celery_state

from fleet_api.errors import FleethubError
from hub import metrics
from hub.features.members.silence import watch_members
from hub.jobs.active_claims import ActiveClaims
from hub.jobs.attempts import attempt, cause_of
from hub.jobs.broker import Broker, messages_for
from hub.jobs.lanes import Lanes
from hub.jobs.queues import QUEUE_OF, QUEUES
from hub.jobs.slow_tasks import slow_tasks_of
from hub.jobs.sweep import SWEEP_SECONDS, enqueue_due, sweep
from hub.settings import Settings
from hub.store.database import Database
from hub.store.members import FEW_MEMBERS
from hub.store.queue import JobKey
from hub.store.schema import TaskName

_log = logging.getLogger(__name__)
# How long a job may lag before its hint counts as lost. A busy worker may simply not have reached it.
_LOST_WHEN_IDLE, _LOST_WHEN_BUSY = 2, 15
_LARGEST_BATCH = 250
_TURN_SECONDS = 0.05
# The lanes are what limits the threads. The pool starts one only when all that it has are busy.
_MOST_THREADS = 4096


class Worker:
    def __init__(
        self, database: Database, broker: Broker, settings: Settings, concurrency: int, queues: Collection[str] = QUEUES
    ) -> None:
        self._database, self._broker, self._concurrency, self._queues = database, broker, concurrency, queues
        self._slow_tasks = slow_tasks_of(database, settings)
        runnable: list[TaskName] = ["placement", "member", *self._slow_tasks]
        self._tasks = [task for task in runnable if QUEUE_OF[task] in queues]
        self._lanes, self._claims = Lanes(), ActiveClaims()
        self._turns = threading.Semaphore(concurrency)
        self._stopping = threading.Event()
        self._active_at = 0.0
        self._controller: Any = None
        for task in QUEUE_OF:
            self._register(task)

    def _register(self, task: TaskName) -> None:
        @self._broker.celery.task(name=f"fleethub.{task}", shared=False)
        def run(*ids: int) -> None:
            # A worker that lacks the webhook's settings leaves its job to the sweep of one that has them.
            if task in self._tasks:
                self._admit(task, ids)

    def run(self) -> None:
        """Work until a signal says to stop. Programs under way are stopped, and their jobs left to other workers."""

        def shut_down(*_: object) -> None:
            self.stop()
            celery_state.should_stop = 0  # type: ignore[assignment]  # The exit status.

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, shut_down)
        controller = self._prepare(ready_callback=lambda _: _log.info("The worker is running"))
        controller.start()
        if controller.exitcode:
            raise FleethubError("The worker stopped on an error, which its log gives above.")

    def start_in_background(self) -> None:
        threading.Thread(target=self._prepare().start, name="worker", daemon=True).start()

    def _prepare(self, **options: Any) -> WorkController:
        """Starts the two timers, and returns what starts Celery. Celery's own worker program prints beside our logs."""
        # The pool's threads look tasks up in the default application.
        self._broker.celery.set_default()
        controller = self._controller = self._broker.celery.WorkController(
            pool_cls="threads",
            concurrency=_MOST_THREADS,
            queues=[self._broker.queue_name(queue) for queue in self._queues],
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            **options,
        )
        self._broker.on_unpublished = self._run_here
        # They are apart, so that a sweep which waits for a lock or for Redis lets no claim lapse.
        for name, tick in (("sweep", self._sweep), ("claims", partial(self._claims.renew, self._database))):
            threading.Thread(target=self._repeat, args=[name, tick], name=name, daemon=True).start()
        return controller

    def stop(self) -> None:
        self._stopping.set()
        self._claims.stop_runs()

    def _admit(self, task: TaskName, ids: Sequence[int]) -> None:
        if slow := self._slow_tasks.get(task):
            for id in ids:
                with _logging_failure(task):
                    peer = slow.peer and self._database.read(slow.peer, id)
                    self._lanes.run((task, peer), slow.at_once, id, partial(self._attempt, task, [id]))
        elif task == "member" and len(ids) > FEW_MEMBERS:
            # A fan-out leaves one turn to smaller jobs.
            self._lanes.run("fan-out", max(self._concurrency - 1, 1), ids, partial(self._take_turn, task, ids))
        else:
            self._lanes.run("small", self._concurrency, (task, ids), partial(self._take_turn, task, ids))

    def _take_turn(self, task: TaskName, ids: Sequence[int]) -> None:
        """Works on the ids for one turn. The rest go to the back of the queue, so that small work gets by."""
        with self._turns:
            turn_ends = time.monotonic() + _TURN_SECONDS
            while ids and not self._stopping.is_set():
                ids = [*self._attempt(task, ids[:_LARGEST_BATCH]), *ids[_LARGEST_BATCH:]]
                if ids and time.monotonic() > turn_ends and self._broker.requeue(task, ids):
                    return

    def _attempt(self, task: TaskName, ids: Sequence[int]) -> Sequence[int]:
        """Runs the task for these ids, and returns the ids that did not fit the batch."""
        if self._stopping.is_set():
            return ()
        self._active_at, left_over = time.monotonic(), None
        with _observed(task):
            left_over = attempt(self._database, task, ids, self._slow_tasks, self._claims)
        self._active_at = time.monotonic()
        if left_over is None and len(ids) > 1 and not self._stopping.is_set() and self._database.answers():
            # One member that always fails must not delay the others of its batch.
            return [*self._attempt(task, ids[: len(ids) // 2]), *self._attempt(task, ids[len(ids) // 2 :])]
        return left_over or ()

    def _repeat(self, name: str, tick: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            with _observed(name):
                tick()
            self._stopping.wait(SWEEP_SECONDS)

    def _sweep(self) -> None:
        self._database.write(watch_members, SWEEP_SECONDS)
        lost_after = {task: self._lost_after(task) for task in self._tasks}
        for seconds in set(lost_after.values()):
            tasks = [task for task in self._tasks if lost_after[task] == seconds]
            self._run_here(sweep(self._database, lost_after=seconds, tasks=tasks))
        queries = {task: slow.due for task, slow in self._slow_tasks.items() if slow.due and task in self._tasks}
        enqueue_due(self._database, queries)

    def _lost_after(self, task: TaskName) -> float:
        if self._broker.is_away or self._controller.consumer.connection is None:
            return 0
        if task in self._slow_tasks:
            # So a worker with room takes the jobs that wait in another's lanes.
            is_busy = any(isinstance(lane, tuple) and lane[0] == task for lane in self._lanes.full())
        else:
            is_busy = time.monotonic() - self._active_at <= SWEEP_SECONDS
        return _LOST_WHEN_BUSY if is_busy else _LOST_WHEN_IDLE

    def _run_here(self, jobs: Sequence[JobKey]) -> None:
        """Hands jobs to Celery's pool directly, so that they run whether or not Redis is there."""
        for task, ids in messages_for([job for job in jobs if job.task in self._tasks]):
            # The pool refuses work once the worker has begun to stop.
            with contextlib.suppress(RuntimeError):
                self._controller.pool.apply_async(self._admit, (task, tuple(ids)), callback=lambda _: None)


@contextlib.contextmanager
def _observed(task: str) -> Iterator[None]:
    with (
        _logging_failure(task),
        metrics.TASK_SECONDS.labels(task).time(),
        metrics.TASK_FAILURES.labels(task).count_exceptions(),
    ):
        yield


@contextlib.contextmanager
def _logging_failure(task: str) -> Iterator[None]:
    """Logs an error instead of raising it. A job that fails stays in SQL, so it comes round again."""
    try:
        yield
    except FleethubError as error:
        _log.warning("%s", error, extra={"task": task})
    except Exception as error:
        # The error's own text may quote a manifest, or an address with its credentials.
        place = "".join(traceback.format_tb(error.__traceback__))
        _log.error(
            "A task failed, and will be tried again: %s", cause_of(error), extra={"task": task, "exception": place}
        )
