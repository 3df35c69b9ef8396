"""One work on this member: passes that apply what is due, in order, then prune, then report."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import groupby, islice
from typing import TypeVar

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import FleethubError
from fleet_api.protocol import ConditionReport, Notice, Work
from fleet_api.reasons import Reason
from member_agent import metrics
from member_agent.apply import prune
from member_agent.apply.ordering import phase_of
from member_agent.apply.outcome import Context, Outcome
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import is_built_in
from member_agent.sync.placed import NEVER, Placed, reason_of
from member_agent.sync.reporter import Reporter
from member_agent.sync.retries import Retries
from member_agent.sync.session import Session
from member_agent.sync.steps import Steps

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")

# Half of a shared pool, so that one large work leaves room for the others.
_IN_FLIGHT = 12
_PROGRESS_SECONDS = 1
_POD_LISTS_A_SECOND = 10
# How long a CRD that was just written gets before a refusal of its resources is believed.
# A busy API server can take over 15 s to serve a large one.
_DEFINITION_SECONDS = {Reason.KIND_NOT_SERVED.value: 45, Reason.INVALID_MANIFEST.value: 2}
_AWAITING_CRD = ConditionReport(
    status="False", reason="AwaitingCRD", message="It waits for the member to serve its new CRD."
)


class Runner:
    """`run` is never called twice at once. Other threads only read, add to `blobs`, and bring a `due` forward."""

    def __init__(self, session: Session, resync_seconds: float) -> None:
        self.work: Work | None = None
        self.placed: dict[int, Placed] = {}
        self.blobs: dict[str, bytes] = {}
        """The manifests that are not applied yet. The others are fetched again if they are ever needed."""
        self.reporter = Reporter(session)
        self.retries = Retries(session.hub)
        """Of passes that failed as a whole."""
        self.made_room = False
        """The last pass wrote a Namespace or a CRD, which other works may be waiting for."""
        self._session, self._resync_seconds = session, resync_seconds
        self._reported_at = 0.0
        self._defined_at: dict[tuple[str, str, str], float] = {}

    def run(self, work: Work) -> float:
        """Make one pass, and return when the next is due. Raises Interrupted and FleethubError."""
        session = self._session
        if work is not self.work:
            self._take_in(work)
        # If the member does not answer, each resource is about to say so.
        with contextlib.suppress(KubeError):
            session.cluster.is_still_itself()
        permit = session.permit_for(work)
        permit()
        context = Context(
            session.cluster,
            session.hub_id,
            work.strategy,
            work.namespaced_only,
            permit,
            session.lease.fence,
            self._manifest,
        )
        steps, self._reported_at = Steps(session, work, context), time.monotonic()
        postponed = self._apply(steps)
        self._prune(steps)
        self._look_at_pods(steps)
        # If the hub shows why the last passes failed, only a report ends that.
        self.reporter.owes_complete |= self.retries.cause is not None
        self.retries.succeeded()
        self.reporter.flush(work, complete=not postponed)
        self.placed = {id: placed for id, placed in self.placed.items() if not (placed.sent and placed.sent.gone)}
        unapplied = {placed.resource.digest for placed in self.placed.values() if not placed.is_applied}
        if session.works.get(work.id) is work:
            for digest in set(self.blobs) - unapplied:
                del self.blobs[digest]
        times = (min(placed.due, placed.pods_due) for placed in self.placed.values() if placed not in postponed)
        backoff = self.reporter.retries.backoff
        return min(min(times, default=NEVER), backoff.due if backoff.failures and not postponed else NEVER)

    def _take_in(self, work: Work) -> None:
        earlier, placed = self.work or work, {}
        options = [(each.strategy, each.namespaced_only, each.abandon) for each in (earlier, work)]
        for resource in work.resources:
            known = self.placed.get(resource.id)
            if known:
                known.renew(resource, restrategised=options[0] != options[1], retried=work.retry != earlier.retry)
            placed[resource.id] = known or Placed.of(resource)
        self.work, self.placed = work, placed
        self.reporter.unsent = set(placed.values())
        self.reporter.owes_complete = True
        self.reporter.retries.skip_pause()

    def _apply(self, steps: Steps) -> set[Placed]:
        """Returns those that are due, but whose phase comes after that of a resource which waits for its CRD."""
        now = time.monotonic()
        due = [placed for placed in self.placed.values() if placed.resource.digest and placed.due <= now]
        needed = {placed.resource.digest or "" for placed in due if placed.needs_manifest}
        self.blobs |= self._session.hub.blobs(needed - self.blobs.keys())
        # The largest go first, so that none of them is left to run alone at the end of its phase.
        due.sort(key=lambda placed: (phase_of(placed.identity), -len(self.blobs.get(placed.resource.digest or "", ""))))
        for phase, group in groupby(due, lambda placed: phase_of(placed.identity)):
            if any(_is(placed, _AWAITING_CRD) and phase_of(placed.identity) < phase for placed in self.placed.values()):
                return {placed for placed in due if phase_of(placed.identity) >= phase}
            for placed, outcome in self._each(list(group), steps.look, steps.work):
                self._settle_or_await_crd(placed, outcome, steps.work)
                self._defined_at |= dict.fromkeys(outcome.defines, time.monotonic())
                self.made_room |= outcome.wrote and phase == 0
        return set()

    def _settle_or_await_crd(self, placed: Placed, outcome: Outcome, work: Work) -> None:
        resource, now = placed.resource, time.monotonic()
        waited = now - self._defined_at.get((resource.group, resource.version, resource.kind), -NEVER)
        if waited < _DEFINITION_SECONDS.get(outcome.applied.reason, 0):
            self._settle(placed, replace(outcome, applied=_AWAITING_CRD), work)
            placed.due = now + min(1, 0.1 + waited / 20)
        else:
            self._settle(placed, outcome, work)

    def _prune(self, steps: Steps) -> None:
        tombstones = [placed for placed in self.placed.values() if not placed.resource.digest]
        tombstones.sort(key=lambda placed: -phase_of(placed.identity))
        steps.deferring = not all(placed.is_applied for placed in self.placed.values() if placed.resource.digest)
        for _, members in groupby(tombstones, lambda placed: phase_of(placed.identity)):
            group, now = list(members), time.monotonic()
            due = [p for p in group if p.due <= now or (_is(p, prune.DEFERRED) and not steps.deferring)]
            for placed, outcome in self._each(due, steps.look, steps.work):
                self._settle(placed, outcome, steps.work)
            # Finalizers get a moment to run before the workloads that may be running them go too.
            steps.deferring |= any(_is(placed, prune.DELETING) for placed in group)

    def _look_at_pods(self, steps: Steps) -> None:
        waiting, now = [placed for placed in self.placed.values() if placed.pods_due != NEVER], time.monotonic()
        due = [placed for placed in waiting if placed.pods_due <= now]
        for placed, (found, notice) in self._each(due, steps.look_at_pods, steps.work):
            if notice:
                self._note(notice, {"placement": steps.work.placement, "object": str(placed.identity)})
            pause = max(1, min((now - placed.since) / 60, self._resync_seconds), len(waiting) / _POD_LISTS_A_SECOND)
            placed.trouble, placed.pods_due = found, now + pause
            self.reporter.unsent.add(placed)

    def _each(
        self, resources: list[Placed], step: Callable[[Placed], _Result], work: Work
    ) -> Iterator[tuple[Placed, _Result]]:
        """Results as they come. After an interruption, those of the steps in flight are still handed over."""
        queue, error = iter(resources), None
        running: dict[Future[_Result], Placed] = {}
        while True:
            for placed in () if error else islice(queue, _IN_FLIGHT - len(running)):
                pool = self._session.pool if is_built_in(placed.identity.group) else self._session.custom_pool
                running[pool.submit(step, placed)] = placed
            if not running:
                break
            for future in wait(running, _PROGRESS_SECONDS, FIRST_COMPLETED).done:
                placed = running.pop(future)
                if future.exception():
                    error = future.exception()
                else:
                    yield placed, future.result()
            if not error and time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
                # The report at the end of the pass finds out whether this mattered.
                with contextlib.suppress(FleethubError):
                    self.reporter.flush(work, complete=False)
                self._reported_at = time.monotonic()
        if error:
            raise error

    def _settle(self, placed: Placed, outcome: Outcome, work: Work) -> None:
        earlier = placed.outcome and placed.outcome.applied
        placed.settle(outcome, time.monotonic())
        self.reporter.unsent.add(placed)
        extra = {"placement": work.placement, "object": str(placed.identity), "reason": outcome.applied.reason}
        if notice := outcome.notice:
            self._note(notice, extra)
        elif reason_of(outcome.applied) and outcome.applied != earlier:
            log.warning("%s", outcome.applied.message, extra=extra)
        elif outcome.wrote or outcome.gone:
            level = logging.INFO if outcome.gone else logging.DEBUG
            log.log(level, "%s %s", outcome.gone or "Applied", placed.identity, extra=extra)

    def _note(self, notice: Notice, extra: dict[str, str]) -> None:
        self.reporter.notices.append(notice)
        metrics.NOTICES.labels(notice.type).inc()
        log.info("%s", notice.message, extra=extra)

    def _manifest(self, digest: str) -> Manifest | None:
        if digest not in self.blobs:
            self.blobs |= self._session.hub.blobs([digest])
        text = self.blobs.get(digest)
        return orjson.loads(text) if text else None


def _is(placed: Placed, verdict: ConditionReport) -> bool:
    return placed.outcome is not None and placed.outcome.applied is verdict
