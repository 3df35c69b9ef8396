"""Metadata-only lists: the start of each watch, a backstop to it, and a stand-in where there can be none."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason
from member_agent import metrics
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import ApiResource
from member_agent.cluster.member import Cluster
from member_agent.reconcile.reconciler import WorkReconciler
from member_agent.reconcile.resource_state import GroupVersionKind, ResourceState
from member_agent.reconcile.retries import Backoff
from member_agent.reconcile.session import Session, wait_for
from member_agent.reconcile.watches import Watches

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 0.2
_POLL_SECONDS = 1
# Something that has not become ready in this long is unlikely to do so in the next second.
_SLOW_AFTER_SECONDS = 600
_SLOW_POLL_SECONDS = 10
_CONCURRENT_LISTS = 16
_LONGEST_RETRY_SECONDS = 30
_FAILURES_TO_REPORT = 3

_Resources = dict[ResourceState, WorkReconciler]


class _Listing(NamedTuple):
    kind: ApiResource | None
    """The kind, or None if it is not served or may not be listed."""
    found: dict[Identity, Manifest]
    """The metadata of those of the objects that exist."""
    version: str = ""


class Resync:
    """Lists every placed kind once a resync period, and in between an unwatched object that is becoming ready."""

    def __init__(self, session: Session, reconcilers: dict[int, WorkReconciler]) -> None:
        self._session, self._reconcilers = session, reconcilers
        self._watches = Watches(session, reconcilers)
        self._pool = ThreadPoolExecutor(_CONCURRENT_LISTS, "list")
        self._checks: dict[GroupVersionKind, asyncio.Task[None]] = {}
        self._backoffs: defaultdict[GroupVersionKind, Backoff] = defaultdict(Backoff)
        self._unchecked: set[GroupVersionKind] = set()
        """The kinds that this resync has yet to list."""

    async def run(self) -> None:
        session, period = self._session, self._session.resync_seconds
        resync_at, slow_at, pause = time.monotonic() + period, 0.0, float(_POLL_SECONDS)
        try:
            while True:
                await wait_for(session.check_soon, min(pause, period))
                if session.check_soon.is_set():
                    session.check_soon.clear()
                    await asyncio.sleep(_FIRST_POLL_SECONDS)
                if not session.may_write:
                    continue
                now = time.monotonic()
                resources = {state: each for each in self._reconcilers.values() for state in each.resources.values()}
                kinds = {state.group_version_kind for state in resources}
                self._watches.keep_only(kinds)
                if now >= resync_at:
                    self._unchecked, resync_at = kinds, now + period
                if slow := now >= slow_at:
                    slow_at = now + _SLOW_POLL_SECONDS
                # A list that takes longer goes on by itself, so that one kind cannot delay the others.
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
            self._watches.keep_only(())
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _start_checks(self, resources: _Resources, now: float, *, slow: bool) -> list[asyncio.Task[None]]:
        by_kind: defaultdict[GroupVersionKind, _Resources] = defaultdict(dict)
        for state, reconciler in resources.items():
            if state.resource.digest and state.due > now and not state.resource.blocked_by:
                polled = state.is_progressing(now) and (slow or now - state.since < _SLOW_AFTER_SECONDS)
                polled = polled and bool(state.list_error or not self._watches.covers(state))
                wanted = (polled or self._watches.needs_list(state, now)) and not reconciler.is_installing(state, now)
                if wanted or state.is_unverified or state.group_version_kind in self._unchecked:
                    by_kind[state.group_version_kind][state] = reconciler
        self._checks = {key: check for key, check in self._checks.items() if not check.done()}
        due = [key for key in by_kind if key not in self._checks and self._backoffs[key].due <= now]
        self._checks |= {key: asyncio.create_task(self._check(key, by_kind[key])) for key in due}
        self._unchecked.difference_update(due)
        return [self._checks[key] for key in due]

    async def _check(self, key: GroupVersionKind, resources: _Resources) -> None:
        """List one kind, and wake the reconcilers of the objects that have changed. Start its watch if it has none."""
        # An object that is written during the list may show in it with its old or its new resourceVersion.
        before, began = {state: state.version for state in resources}, time.monotonic()
        marked = all(state.result is None or state.result.marked for state in resources)
        selector = self._session.selector if marked else ""
        wanted = [state.identity for state in resources]
        try:
            kind, found, version = await asyncio.wrap_future(
                self._pool.submit(_list, self._session.cluster, key, wanted, selector)
            )
        except KubeError as error:
            if error.is_outage:
                await self._list_failed(key, resources, error)
                return
            kind, found, version = _Listing(None, {})
        del self._backoffs[key]
        unchanged = []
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
                    changed = changed and not state.contest.repair_stands(metadata)
            if changed:
                reconciler.wake(state)
            else:
                unchanged.append(state)
        now = time.monotonic()
        if kind and version:
            started = self._watches.start(kind, resources, version, now)
        else:
            started = set()
            self._watches.postpone(resources, now)
        for state in unchanged:
            # A watch that starts from this list also has the changes that were made while the list was on its way.
            state.checked_at = max(state.checked_at, now if state in started else began)

    async def _list_failed(self, key: GroupVersionKind, resources: _Resources, error: KubeError) -> None:
        backoff = self._backoffs[key] = self._backoffs[key].after_failure(time.monotonic(), _LONGEST_RETRY_SECONDS)
        self._unchecked.add(key)
        cause = f"The agent cannot list {key.kind}, so changes to that kind go unnoticed: {error.summary}"
        if backoff.failures == _FAILURES_TO_REPORT:
            log.warning("%s", cause)
        if backoff.failures >= _FAILURES_TO_REPORT:
            # If the probe fails too, the whole API server is down, which the polling loop reports after its own grace.
            with contextlib.suppress(KubeError):
                await asyncio.to_thread(self._session.cluster.probe)
                unknown = ConditionReport(status="Unknown", reason="ListFailed", message=cause, cause=key.kind)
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


def _list(cluster: Cluster, key: GroupVersionKind, identities: list[Identity], selector: str) -> _Listing:
    kind = cluster.discovery.find(*key)
    if kind is None:
        return _Listing(None, {})
    wanted = {kind.identity(identity.namespace, identity.name) for identity in identities}
    namespaces = {identity.namespace for identity in wanted}

    def listed(scopes: set[str]) -> _Listing:
        found, oldest = dict[Identity, Manifest](), ""
        for version, page in (each for scope in scopes for each in cluster.metadata_pages(kind, scope, selector)):
            found |= {identity: metadata for identity, metadata in page.items() if identity in wanted}
            oldest = oldest or version
        return _Listing(kind, found, oldest)

    try:
        return listed(namespaces if len(namespaces) == 1 else {""})
    except KubeError as error:
        # An agent may have been granted its rights namespace by namespace.
        if error.status == 403 and len(namespaces) > 1:
            return listed(namespaces)
        raise
