"""Noticing change on the member with metadata-only lists, so that an unchanged object costs no request of its own."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason
from member_agent import metrics
from member_agent.apply.marker import HUB_LABEL
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import ApiResource
from member_agent.cluster.member import Cluster
from member_agent.sync.reconciler import WorkReconciler
from member_agent.sync.resource_state import ResourceState
from member_agent.sync.retries import Backoff
from member_agent.sync.session import Session, wait_for

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 0.2
_POLL_SECONDS = 1
# Something that has not become ready in this long is unlikely to do so in the next second.
_SLOW_AFTER_SECONDS = 600
_SLOW_POLL_SECONDS = 10
_CONCURRENT_LISTS = 16
_LONGEST_RETRY_SECONDS = 30
_FAILURES_TO_REPORT = 3

_GroupVersionKind = tuple[str, str, str]
_Resources = dict[ResourceState, WorkReconciler]


class Resync:
    """Lists every placed kind once a resync period, and in between those with an object that is becoming ready."""

    def __init__(self, session: Session, reconcilers: dict[int, WorkReconciler]) -> None:
        self._session, self._reconcilers = session, reconcilers
        self._pool = ThreadPoolExecutor(_CONCURRENT_LISTS, "list")
        self._checks: dict[_GroupVersionKind, asyncio.Task[None]] = {}
        self._backoffs: defaultdict[_GroupVersionKind, Backoff] = defaultdict(Backoff)
        self._unchecked: set[_GroupVersionKind] = set()
        """The kinds that this resync has yet to list."""

    async def run(self) -> None:
        session, period = self._session, self._session.resync_seconds
        resync_at, slow_at, pause = time.monotonic() + period, 0.0, float(_POLL_SECONDS)
        try:
            while True:
                await wait_for(session.new_work_applied, min(pause, period))
                if session.new_work_applied.is_set():
                    session.new_work_applied.clear()
                    await asyncio.sleep(_FIRST_POLL_SECONDS)
                if not session.may_write:
                    continue
                now = time.monotonic()
                resources = {state: each for each in self._reconcilers.values() for state in each.resources.values()}
                if now >= resync_at:
                    self._unchecked, resync_at = set(map(_kind_of, resources)), now + period
                if slow := now >= slow_at:
                    slow_at = now + _SLOW_POLL_SECONDS
                # A list that takes longer goes on by itself, so that one kind cannot hold up the others.
                try:
                    self._publish_metrics(resources)
                    if started := self._start_checks(resources, now, slow=slow):
                        await asyncio.wait(started, timeout=_POLL_SECONDS)
                except Exception:
                    # Nothing would start this loop again.
                    log.exception("Checking the member for changes failed.")
                # However much there is to poll, polling takes no more than a third of the time.
                pause = max(_POLL_SECONDS, 2 * (time.monotonic() - now))
        finally:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_checks(self, resources: _Resources, now: float, *, slow: bool) -> list[asyncio.Task[None]]:
        by_kind: defaultdict[_GroupVersionKind, _Resources] = defaultdict(dict)
        for state, reconciler in resources.items():
            if state.resource.digest and state.due > now and not state.resource.blocked_by:
                polled = state.is_progressing(now) and (slow or now - state.since < _SLOW_AFTER_SECONDS)
                if polled or state.is_unverified or _kind_of(state) in self._unchecked:
                    by_kind[_kind_of(state)][state] = reconciler
        self._checks = {key: check for key, check in self._checks.items() if not check.done()}
        due = [key for key in by_kind if key not in self._checks and self._backoffs[key].due <= now]
        self._checks |= {key: asyncio.create_task(self._check(key, by_kind[key])) for key in due}
        self._unchecked.difference_update(due)
        return [self._checks[key] for key in due]

    async def _check(self, key: _GroupVersionKind, resources: _Resources) -> None:
        """List one kind, and wake the reconcilers of the objects that have changed."""
        # An object that is written during the list may show in it with its old or its new resourceVersion.
        before = {state: state.version for state in resources}
        marked = all(state.result is None or state.result.marked for state in resources)
        selector = f"{HUB_LABEL}={self._session.hub_id}" if marked else ""
        wanted = [state.identity for state in resources]
        try:
            kind, found = await asyncio.wrap_future(
                self._pool.submit(_list, self._session.cluster, key, wanted, selector)
            )
        except KubeError as error:
            if error.is_outage:
                await self._list_failed(key, resources, error)
                return
            kind, found = None, {}
        del self._backoffs[key]
        for state, reconciler in resources.items():
            if kind is None or state.list_error:
                # Each is read by itself, and reports whatever is wrong. One that has failed keeps its own backoff.
                changed = state.is_applied
            else:
                metadata = found.get(kind.identity(state.identity.namespace, state.identity.name))
                if state.is_unverified:
                    changed = not state.verify(kind, metadata, reconciler.work.strategy)
                else:
                    changed = (metadata["resourceVersion"] if metadata else None) not in (before[state], state.version)
            if changed:
                reconciler.wake(state)

    async def _list_failed(self, key: _GroupVersionKind, resources: _Resources, error: KubeError) -> None:
        backoff = self._backoffs[key] = self._backoffs[key].after_failure(time.monotonic(), _LONGEST_RETRY_SECONDS)
        self._unchecked.add(key)
        cause = f"The agent cannot list {key[2]}, so changes to that kind go unnoticed: {error.summary}"
        if backoff.failures == _FAILURES_TO_REPORT:
            log.warning("%s", cause)
        if backoff.failures >= _FAILURES_TO_REPORT:
            # If the probe fails too, the whole API server is down, which the sync loop reports after its own grace.
            with contextlib.suppress(KubeError):
                await asyncio.to_thread(self._session.cluster.probe)
                unknown = ConditionReport(status="Unknown", reason="ListFailed", message=cause, cause=key[2])
                for state, reconciler in resources.items():
                    if state.set_list_error(unknown):
                        reconciler.reporter.unsent.add(state)
                        reconciler.wake()

    def _publish_metrics(self, resources: _Resources) -> None:
        works = self._reconcilers.values()
        states = [*resources, *(state for each in works for state in each.hooks.states.values())]
        failures = Counter(state.failure for state in states)
        metrics.REJECTED_REPORTS.set(sum(bool(each.retries.cause or each.reporter.retries.cause) for each in works))
        metrics.RESOURCES.set(len(states))
        for reason in Reason:
            metrics.FAILURES.labels(reason.value).set(failures[reason])


def _list(
    cluster: Cluster, key: _GroupVersionKind, identities: list[Identity], selector: str
) -> tuple[ApiResource | None, dict[Identity, Manifest]]:
    """The kind, if it is served, and the metadata of those of the objects that exist."""
    kind = cluster.discovery.find(*key)
    if kind is None:
        return None, {}
    wanted = {kind.identity(identity.namespace, identity.name) for identity in identities}
    namespaces = {identity.namespace for identity in wanted}

    def listed(scopes: set[str]) -> dict[Identity, Manifest]:
        found = (item for scope in scopes for item in cluster.metadata(kind, scope, selector=selector))
        return {identity: metadata for identity, metadata in found if identity in wanted}

    try:
        return kind, listed(namespaces if len(namespaces) == 1 else {""})
    except KubeError as error:
        # An agent may have been given its rights namespace by namespace.
        if error.status == 403 and len(namespaces) > 1:
            return kind, listed(namespaces)
        raise


def _kind_of(state: ResourceState) -> _GroupVersionKind:
    return state.resource.group, state.resource.version, state.resource.kind
