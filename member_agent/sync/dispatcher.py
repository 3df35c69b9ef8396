"""Keeping the works that the hub has sent, and giving each a pass when it is due."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import orjson

from fleet_api.errors import FleethubError
from fleet_api.protocol import SyncReply, Work
from fleet_api.reasons import Reason
from member_agent import metrics
from member_agent.apply.marker import Fence
from member_agent.apply.outcome import Interrupted
from member_agent.sync.hub import ends_lease
from member_agent.sync.placed import NEVER, Placed
from member_agent.sync.runner import Runner
from member_agent.sync.session import Session

log = logging.getLogger(__name__)

_CONCURRENT_PASSES = 16
_PAUSE_SECONDS = 1
_WAITING_FOR_ROOM = (Reason.NAMESPACE_MISSING, Reason.KIND_NOT_SERVED)


class Dispatcher:
    def __init__(self, session: Session, resync_seconds: float) -> None:
        self._session, self._resync_seconds = session, resync_seconds
        self._runners: dict[int, Runner] = {}
        self._due: dict[int, float] = {}
        self._running: set[int] = set()
        self._changed = threading.Condition()
        self._passes = ThreadPoolExecutor(_CONCURRENT_PASSES, "pass")
        self.passed = threading.Event()
        """Set after each pass over a new work, which may have left resources to be watched."""
        threading.Thread(target=self._dispatch, name="dispatch", daemon=True).start()

    def receive(self, reply: SyncReply, lease_until: float | None) -> None:
        """Without a lease, the works are only kept."""
        with self._changed:
            if reply.full or reply.works:
                sent = {work.id: work for work in reply.works}
                self._keep(sent if reply.full else self._session.works | sent)
            for work in reply.works:
                if work.id not in self._runners:
                    self._runners[work.id] = Runner(self._session, self._resync_seconds)
                digests = {resource.digest for resource in work.resources if resource.digest} & reply.blobs.keys()
                self._runners[work.id].blobs |= {digest: orjson.dumps(reply.blobs[digest]) for digest in digests}
                self._due[work.id] = 0
            # Only now, so that a new lease never covers the works that this reply replaces.
            if lease_until:
                self._session.lease.renew(Fence(reply.position.epoch, reply.position.cursor), lease_until)
            self._changed.notify_all()

    def resources(self) -> list[tuple[int, Placed]]:
        """Each placed resource with the id of its work."""
        with self._changed:
            runners = list(self._runners.items())
        return [(id, placed) for id, runner in runners for placed in runner.placed.values()]

    def wake(self, resources: list[tuple[int, Placed]]) -> None:
        with self._changed:
            for id, placed in resources:
                if id in self._runners:
                    placed.due = self._due[id] = 0
            self._changed.notify_all()

    def publish_metrics(self) -> None:
        failures = Counter(placed.failure for _, placed in self.resources())
        with self._changed:
            rejected = sum(bool(each.retries.cause or each.reporter.retries.cause) for each in self._runners.values())
        metrics.REJECTED_REPORTS.set(rejected)
        metrics.RESOURCES.set(failures.total())
        for reason in Reason:
            metrics.FAILURES.labels(reason.value).set(failures[reason])

    def close(self, timeout: float) -> bool:
        """Start no more writes. Returns whether those in flight have ended, and were reported if they could be."""
        with self._changed:
            self._session.ended = True
            self._changed.notify_all()
            return self._changed.wait_for(lambda: not self._running, timeout)

    def _keep(self, works: dict[int, Work]) -> None:
        self._session.works = works
        self._runners = {id: runner for id, runner in self._runners.items() if id in works}
        self._due = {id: due for id, due in self._due.items() if id in works}

    def _dispatch(self) -> None:
        with self._changed:
            while not self._session.ended:
                now, pause = time.monotonic(), 60.0
                for id, due in self._due.items() if self._session.may_write else ():
                    if id in self._running:
                        continue
                    if due <= now:
                        self._due[id] = NEVER
                        self._running.add(id)
                        self._passes.submit(self._pass, self._session.works[id], self._runners[id])
                    else:
                        pause = min(pause, due - now)
                self._changed.wait(pause)
            self._changed.wait_for(lambda: not self._running)
        self._passes.shutdown()
        self._session.pool.shutdown()
        self._session.custom_pool.shutdown()

    def _pass(self, work: Work, runner: Runner) -> None:
        due, is_new = time.monotonic() + _PAUSE_SECONDS, work is not runner.work
        try:
            due = runner.run(work)
        except Interrupted:
            log.debug("The pass over %s was interrupted.", work.placement)
            if self._session.ended and self._session.lease.may_write:
                # So that the next agent does not run a Job again whose start the hub never heard of.
                runner.reporter.retries.skip_pause()
                with contextlib.suppress(FleethubError):
                    runner.reporter.flush(work, complete=False)
        except FleethubError as error:
            log.debug("The pass over %s could not reach the hub: %s", work.placement, error)
            if ends_lease(error):
                self._session.lease.revoke()
            else:
                runner.retries.failed(work, "The agent cannot fetch manifests from the hub", error)
                due = runner.retries.backoff.due
        except Exception as error:
            if not runner.retries.backoff.failures:
                log.exception("The pass over %s failed.", work.placement)
            runner.retries.failed(work, f"The agent met an unexpected {type(error).__name__}; see its log")
            due = runner.retries.backoff.due
        if runner.made_room:
            runner.made_room = False
            self.wake([(id, p) for id, p in self.resources() if id != work.id and p.failure in _WAITING_FOR_ROOM])
        with self._changed:
            self._running.discard(work.id)
            if runner.reporter.finished:
                self._keep({id: other for id, other in self._session.works.items() if id != work.id})
            elif work.id in self._due:
                self._due[work.id] = min(self._due[work.id], due)
            self._changed.notify_all()
        if is_new:
            self.passed.set()
