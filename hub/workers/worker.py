"""The Celery worker: the tasks by name, and the thread that sweeps."""

from __future__ import annotations

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from celery.worker import WorkController
from celery.worker import state as celery_state

from fleet_api.errors import FleethubError
from hub import metrics
from hub.settings import Settings
from hub.store.database import Database
from hub.store.schema import TaskName
from hub.workers.attempts import attempt, slow_tasks_of
from hub.workers.broker import MESSAGES_PER_FAN_OUT, Broker
from hub.workers.checker import Checker
from hub.workers.notifier import Notifier
from hub.workers.slow_jobs import SlowJobs
from hub.workers.sweep import SWEEP_SECONDS, collect, sweep
from hub.workers.webhook import Webhook

_log = logging.getLogger(__name__)
# How long a job may lag before its hint counts as lost. A busy worker may simply not have reached it.
_LOST_WHEN_IDLE, _LOST_WHEN_BUSY = 2, 15
_FEW_MEMBERS, _LARGEST_BATCH = 10, 250
_TURN_SECONDS = 0.05


class Worker:
    def __init__(self, database: Database, broker: Broker, settings: Settings, concurrency: int) -> None:
        self._database, self._broker, self._settings = database, broker, settings
        self._webhook = Webhook.of(database, settings)
        # A fan-out leaves one turn to smaller jobs.
        self._turns, self._fan_out_turns = (
            threading.Semaphore(concurrency),
            threading.Semaphore(max(concurrency - 1, 1)),
        )
        # Its messages wait for theirs on spare threads, as does the webhook for a slow receiver.
        threads = concurrency + MESSAGES_PER_FAN_OUT + (self._webhook is not None)
        self._options: dict[str, Any] = {"pool_cls": "threads", "concurrency": threads}
        self._options |= {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        self._stopping = threading.Event()
        self._active_at = 0.0
        task = broker.celery.task

        @task(name="fleethub.placement", shared=False)
        def placement(*ids: int) -> None:
            self._reconcile("placement", ids)

        @task(name="fleethub.member", shared=False)
        def member(*ids: int) -> None:
            self._reconcile("member", ids)

        self._slow_tasks = slow_tasks_of(settings, self._stopping)
        self._slow_jobs = [self._register_slow(name, slow.threads) for name, slow in self._slow_tasks.items()]

        @task(name="fleethub.webhook", shared=False)
        def webhook() -> None:
            if self._webhook:
                with _observed("webhook"):
                    self._webhook.send_waiting(self._stopping)

    def _register_slow(self, name: TaskName, threads: int) -> SlowJobs:
        jobs = SlowJobs(self._database, name, threads, lambda id: self._attempt(name, [id]))

        @self._broker.celery.task(name=f"fleethub.{name}", shared=False)
        def start(*ids: int) -> None:
            if not self._stopping.is_set():
                jobs.start(ids)

        return jobs

    def run(self) -> None:
        """Work until a signal says to stop. Tasks under way finish, and the sweep finds those not begun."""

        def shut_down(*_: object) -> None:
            self.stop()
            celery_state.should_stop = 0  # type: ignore[assignment]  # The exit status.

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, shut_down)
        self._start_sweeping()
        controller = self._controller(ready_callback=lambda _: _log.info("The worker is running"))
        controller.start()
        if controller.exitcode:
            raise FleethubError("The worker stopped on an error, which its log gives above.")

    def start_in_background(self) -> None:
        threading.Thread(target=self._controller().start, name="worker", daemon=True).start()
        self._start_sweeping()

    def _controller(self, **options: Any) -> WorkController:
        """Not Celery's own worker program, which prints beside our logs."""
        # The pool's threads look tasks up in the default application.
        self._broker.celery.set_default()
        return self._broker.celery.WorkController(**self._options, **options)

    def stop(self) -> None:
        self._stopping.set()
        for jobs in self._slow_jobs:
            jobs.stop()

    def _reconcile(self, task: TaskName, ids: Sequence[int]) -> None:
        """For one turn. The rest go to the back of the queue, so that small work gets by."""
        is_fan_out = task == "member" and len(ids) > _FEW_MEMBERS
        with self._fan_out_turns if is_fan_out else contextlib.nullcontext(), self._turns:
            turn_ends, size = time.monotonic() + _TURN_SECONDS, _LARGEST_BATCH if task == "member" else 1
            while ids and not self._stopping.is_set():
                ids = [*self._attempt(task, ids[:size]), *ids[size:]]
                if ids and time.monotonic() > turn_ends and self._broker.requeue(task, ids):
                    return

    def _attempt(self, task: TaskName, ids: Sequence[int]) -> Sequence[int]:
        """Returns the ids that did not fit the batch."""
        self._active_at, left_over = time.monotonic(), None
        with _observed(task):
            left_over = attempt(self._database, task, ids, self._slow_tasks)
        self._active_at = time.monotonic()
        if left_over is None and len(ids) > 1 and not self._stopping.is_set() and self._database.answers():
            # One member that always fails must not hold the others of its batch up.
            return [*self._attempt(task, ids[: len(ids) // 2]), *self._attempt(task, ids[len(ids) // 2 :])]
        return left_over or ()

    def _start_sweeping(self) -> None:
        threading.Thread(target=self._keep_sweeping, name="sweep", daemon=True).start()
        Checker(self._database).start(self._stopping)

    def _keep_sweeping(self) -> None:
        collector: threading.Thread | None = None
        notifier = Notifier(self._database)
        while not self._stopping.is_set():
            lost_after = _LOST_WHEN_IDLE if time.monotonic() - self._active_at > SWEEP_SECONDS else _LOST_WHEN_BUSY
            with _observed("sweep"):
                for jobs in self._slow_jobs:
                    jobs.renew_claims()
                due = sweep(self._database, lost_after=lost_after, collect_seconds=self._settings.collect_seconds)
                if due and not (collector and collector.is_alive()):
                    collector = threading.Thread(target=self._collect, name="collect", daemon=True)
                    collector.start()
                if self._webhook and self._webhook.is_due():
                    self._broker.publish_webhook()
                notifier.start_due()
            self._stopping.wait(SWEEP_SECONDS)

    def _collect(self) -> None:
        with _observed("collect"):
            collect(self._database, self._settings.event_retention_days, self._settings.audit_retention_days)


@contextlib.contextmanager
def _observed(task: str) -> Iterator[None]:
    """A job that fails stays in SQL, so it comes round again."""
    try:
        with metrics.TASK_SECONDS.labels(task).time(), metrics.TASK_FAILURES.labels(task).count_exceptions():
            yield
    except FleethubError as error:
        _log.warning("%s", error, extra={"task": task})
    except Exception:
        _log.exception("A task failed, and will be tried again", extra={"task": task})
