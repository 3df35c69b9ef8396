"""Noticing change on the member with metadata-only lists, so that an unchanged object costs no request of its own."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.apply import managers
from member_agent.apply.marker import HUB_LABEL
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import Kind
from member_agent.health import jobs
from member_agent.health.readiness import has_health
from member_agent.sync.backoff import Backoff
from member_agent.sync.dispatcher import Dispatcher
from member_agent.sync.placed import Placed
from member_agent.sync.session import Session

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 0.2
_POLL_SECONDS = 1
# Something that has not become ready in this long is unlikely to do so in the next second.
_SLOW_AFTER_SECONDS = 600
_SLOW_POLL_SECONDS = 10
_CONCURRENT_LISTS = 16
# A list that takes longer is picked up by a later look, so that one kind cannot hold up the others.
_LIST_WAIT_SECONDS = 1
_LONGEST_RETRY_SECONDS = 30
_FAILURES_TO_LOG = 3

_Key = tuple[str, str, str]
"""A group, version and kind."""


@dataclass(frozen=True, slots=True)
class _Listed:
    kind: Kind
    found: dict[Identity, Manifest]


@dataclass(frozen=True, slots=True)
class _Listing:
    resources: list[tuple[int, Placed]]
    known: list[str | None]
    """Their resourceVersions from before the list, which is then at least as new as they are."""
    result: Future[_Listed | None]


class Monitor:
    """Looks at everything once a resync period, and in between at what is becoming ready."""

    def __init__(self, session: Session, dispatcher: Dispatcher, resync_seconds: float) -> None:
        self._session, self._dispatcher, self._resync_seconds = session, dispatcher, resync_seconds
        self._pool = ThreadPoolExecutor(_CONCURRENT_LISTS, "list")
        self._listings: dict[_Key, _Listing] = {}
        self._backoffs: dict[_Key, Backoff] = {}
        self._unchecked: set[_Key] = set()
        """The kinds that this resync has yet to list."""

    def run(self) -> None:
        resync_at = time.monotonic() + self._resync_seconds
        slow_at, pause = 0.0, float(_POLL_SECONDS)
        while not self._session.ended:
            if self._dispatcher.passed.wait(min(pause, self._resync_seconds)):
                self._dispatcher.passed.clear()
                time.sleep(_FIRST_POLL_SECONDS)
            started = time.monotonic()
            everything, slow = started >= resync_at, started >= slow_at
            if not self._session.may_write:
                continue
            try:
                self._dispatcher.publish_metrics()
                if everything:
                    self._unchecked = {_key(placed) for _, placed in self._dispatcher.resources()}
                self._look(self._choice(started, slow=slow), started)
            except Exception:
                log.exception("The check for changes on the member failed.")
            resync_at = started + self._resync_seconds if everything else resync_at
            slow_at = started + _SLOW_POLL_SECONDS if slow else slow_at
            # However much there is to watch, watching takes no more than a third of the time.
            pause = max(_POLL_SECONDS, 2 * (time.monotonic() - started))
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _choice(self, now: float, *, slow: bool) -> Callable[[Placed], bool]:
        def chosen(placed: Placed) -> bool:
            if placed.due <= now or placed.resource.blocked_by:
                return False
            if _key(placed) in self._unchecked or placed.is_unverified:
                return True
            return placed.is_settling(now) and (slow or now - placed.since < _SLOW_AFTER_SECONDS)

        return chosen

    def _look(self, chosen: Callable[[Placed], bool], now: float) -> None:
        groups: defaultdict[_Key, list[tuple[int, Placed]]] = defaultdict(list)
        for id, placed in self._dispatcher.resources():
            if placed.resource.digest and chosen(placed):
                groups[_key(placed)].append((id, placed))
        started = []
        for key, resources in groups.items():
            if key not in self._listings and self._backoffs.get(key, Backoff()).due <= now:
                known = [placed.version for _, placed in resources]
                started.append(self._pool.submit(self._list, key, [placed for _, placed in resources]))
                self._listings[key] = _Listing(resources, known, started[-1])
                self._unchecked.discard(key)
        wait(started, _LIST_WAIT_SECONDS)
        for key in [key for key, listing in self._listings.items() if listing.result.done()]:
            self._take_in(key, self._listings.pop(key))

    def _take_in(self, key: _Key, listing: _Listing) -> None:
        try:
            listed = listing.result.result()
        except KubeError as error:
            if error.is_outage:
                backoff = self._backoffs.get(key, Backoff()).after_failure(time.monotonic(), _LONGEST_RETRY_SECONDS)
                self._backoffs[key] = backoff
                self._unchecked.add(key)
                if backoff.failures == _FAILURES_TO_LOG:
                    log.warning("Cannot list %s, so changes to that kind go unnoticed: %s", key[2], error.message)
                return
            listed = None
        self._backoffs.pop(key, None)
        # Without a list, each is read by itself, and reports whatever is wrong.
        self._dispatcher.wake(self._changed(listed, listing) if listed else _applied(listing.resources))

    def _changed(self, listed: _Listed, listing: _Listing) -> list[tuple[int, Placed]]:
        kind, found, changed = listed.kind, listed.found, []
        for (id, placed), version in zip(listing.resources, listing.known, strict=True):
            metadata = found.get(kind.identity(placed.identity.namespace, placed.identity.name))
            actual = metadata["resourceVersion"] if metadata else None
            if placed.is_unverified:
                if self._is_as_reported(id, placed, metadata):
                    placed.verified(kind, actual)
                    continue
            elif actual in (version, placed.version):
                continue
            changed.append((id, placed))
        return changed

    def _is_as_reported(self, id: int, placed: Placed, metadata: Manifest | None) -> bool:
        if metadata is None:
            return placed.record.fingerprint == jobs.REMOVED
        work = self._session.works.get(id)
        plain = not has_health(placed.identity) and work is not None and not work.strategy.health_checks
        return plain and managers.is_unchanged(metadata, placed.record.fingerprint)

    def _list(self, key: _Key, resources: list[Placed]) -> _Listed | None:
        """On a thread of the pool, which changes nothing. None if the kind is not served."""
        kind = self._session.cluster.discovery.find(*key)
        if kind is None:
            return None
        marked = all(placed.outcome is None or placed.outcome.marked for placed in resources)
        selector = f"{HUB_LABEL}={self._session.hub_id}" if marked else ""
        wanted = {kind.identity(placed.identity.namespace, placed.identity.name) for placed in resources}
        namespaces = {identity.namespace for identity in wanted}

        def listed(scopes: set[str]) -> _Listed:
            found = (
                item for scope in scopes for item in self._session.cluster.metadata(kind, scope, selector=selector)
            )
            return _Listed(kind, {identity: metadata for identity, metadata in found if identity in wanted})

        try:
            return listed(namespaces if len(namespaces) == 1 else {""})
        except KubeError as error:
            # An agent may have been given its rights namespace by namespace.
            if error.status == 403 and len(namespaces) > 1:
                return listed(namespaces)
            raise


def _key(placed: Placed) -> _Key:
    return placed.resource.group, placed.resource.version, placed.resource.kind


def _applied(resources: list[tuple[int, Placed]]) -> list[tuple[int, Placed]]:
    """The others have failed already, and keep to their own times for a retry."""
    return [(id, placed) for id, placed in resources if placed.is_applied]
