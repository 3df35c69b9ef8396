"""Noticing change on the member with metadata-only lists, so that an unchanged object costs no request of its own."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.apply import managers
from member_agent.apply.marker import HUB_LABEL
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import Kind
from member_agent.health import jobs
from member_agent.health.readiness import has_health
from member_agent.sync.dispatcher import Dispatcher
from member_agent.sync.placed import Placed
from member_agent.sync.session import Session

log = logging.getLogger(__name__)

_FIRST_POLL_SECONDS = 0.2
_POLL_SECONDS = 1
# Something that has not become ready in this long is unlikely to do so in the next second.
_SLOW_AFTER_SECONDS = 600
_SLOW_POLL_SECONDS = 10


class Monitor:
    """Looks at everything once a resync period, and in between at what is becoming ready."""

    def __init__(self, session: Session, dispatcher: Dispatcher, resync_seconds: float) -> None:
        self._session, self._dispatcher, self._resync_seconds = session, dispatcher, resync_seconds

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
                self._look(self._choice(started, everything=everything, slow=slow))
            except Exception:
                log.exception("The check for changes on the member failed.")
            resync_at = started + self._resync_seconds if everything else resync_at
            slow_at = started + _SLOW_POLL_SECONDS if slow else slow_at
            # However much there is to watch, watching takes no more than a third of the time.
            pause = max(_POLL_SECONDS, 2 * (time.monotonic() - started))

    def _choice(self, now: float, *, everything: bool, slow: bool) -> Callable[[Placed], bool]:
        def chosen(placed: Placed) -> bool:
            if placed.due <= now or placed.resource.blocked_by:
                return False
            if everything or placed.is_unverified:
                return True
            return placed.is_settling(now) and (slow or now - placed.since < _SLOW_AFTER_SECONDS)

        return chosen

    def _look(self, chosen: Callable[[Placed], bool]) -> None:
        groups: defaultdict[tuple[str, str, str], list[tuple[int, Placed]]] = defaultdict(list)
        for id, placed in self._dispatcher.resources():
            if placed.resource.digest and chosen(placed):
                groups[placed.resource.group, placed.resource.version, placed.resource.kind].append((id, placed))
        for kind, resources in groups.items():
            try:
                changed = self._changed(self._session.cluster.discovery.find(*kind), resources)
            except KubeError as error:
                if error.is_outage:
                    log.debug("Cannot list %s: %s", kind[2], error.message)
                    if error.status == 0:
                        return
                    continue
                # Each is then read by itself, and reports whatever is wrong.
                changed = _applied(resources)
            self._dispatcher.wake(changed)

    def _changed(self, kind: Kind | None, resources: list[tuple[int, Placed]]) -> list[tuple[int, Placed]]:
        if kind is None:
            return _applied(resources)
        # Read before the list, which is then at least as new as they are.
        known = [placed.version for _, placed in resources]
        found = self._list(kind, [placed for _, placed in resources])
        changed = []
        for (id, placed), version in zip(resources, known, strict=True):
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

    def _list(self, kind: Kind, resources: list[Placed]) -> dict[Identity, Manifest]:
        marked = all(placed.outcome is None or placed.outcome.marked for placed in resources)
        query = {"labelSelector": f"{HUB_LABEL}={self._session.hub_id}"} if marked else {}
        wanted = {kind.identity(placed.identity.namespace, placed.identity.name) for placed in resources}
        namespaces = {identity.namespace for identity in wanted}

        def listed(scopes: set[str]) -> dict[Identity, Manifest]:
            found = (item for scope in scopes for item in self._session.cluster.metadata(kind, scope, **query))
            return {identity: metadata for identity, metadata in found if identity in wanted}

        try:
            return listed(namespaces if len(namespaces) == 1 else {""})
        except KubeError as error:
            # An agent may have been given its rights namespace by namespace.
            if error.status == 403 and len(namespaces) > 1:
                return listed(namespaces)
            raise


def _applied(resources: list[tuple[int, Placed]]) -> list[tuple[int, Placed]]:
    """The others have failed already, and keep to their own times for a retry."""
    return [(id, placed) for id, placed in resources if placed.is_applied]
