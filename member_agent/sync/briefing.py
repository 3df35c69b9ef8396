"""What the hub hears apart from reports: the member's facts, and surveys. Each is sent when it changes."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable

from fleet_api.errors import FleethubError
from fleet_api.identity import Identity
from fleet_api.models.resources import ResourceRef
from fleet_api.protocol import Facts, Survey, Work
from member_agent.apply.outcome import Interrupted
from member_agent.cluster import facts
from member_agent.cluster.api import AGENT_VERSION, KubeError
from member_agent.cluster.discovery import Kind
from member_agent.cluster.pod_requests import PodRequests
from member_agent.sync import survey
from member_agent.sync.backoff import Backoff
from member_agent.sync.session import Session
from member_agent.sync.survey import Marked, Scan

log = logging.getLogger(__name__)
_LONGEST_PAUSE_SECONDS = 120
_FAILURES_TO_LOG = 4


class Briefing:
    def __init__(self, session: Session, resync_seconds: float, scanned: Scan | None, *, holding: bool) -> None:
        """`scanned` is a scan of every kind that was made just now, if there is one."""
        self._session, self._resync_seconds, self._holding = session, resync_seconds, holding
        self._pods = PodRequests(session.cluster)
        self._facts: Facts | None = None
        self._survey: Survey | None = None
        self._asked = threading.Event()
        self._kinds: set[Kind] | None = None
        """Those that have orphans or could not be listed. None asks for a scan of every kind."""
        if scanned is not None and not holding:
            self._kinds = _to_scan_again(scanned, self._orphans(scanned.found, session.works.values()))

    def survey_again(self) -> None:
        self._kinds = self._survey = None
        self._asked.set()

    def run_facts(self) -> None:
        self._repeat("facts", self._send_facts, threading.Event())

    def run_surveys(self) -> None:
        self._repeat("survey", self._send_survey, self._asked)

    def _repeat(self, what: str, send: Callable[[], None], asked: threading.Event) -> None:
        backoff = Backoff()
        while not self._session.ended:
            asked.clear()
            try:
                if self._session.cluster.is_still_itself():
                    send()
            except Exception as error:
                backoff = backoff.after_failure(time.monotonic(), _LONGEST_PAUSE_SECONDS)
                if backoff.failures == _FAILURES_TO_LOG:
                    unexpected = not isinstance(error, KubeError | FleethubError)
                    log.warning("Cannot send the hub the member's %s: %s", what, error, exc_info=unexpected)
                time.sleep(max(0, backoff.due - time.monotonic()))
            else:
                backoff = Backoff()
                asked.wait(self._resync_seconds)

    def _send_facts(self) -> None:
        hub, cluster = self._session.hub, self._session.cluster
        found = Facts(
            instance=hub.instance,
            agent_version=AGENT_VERSION,
            kubernetes_version=facts.kubernetes_version(cluster),
            properties=facts.properties(cluster, self._pods),
        )
        if found != self._facts:
            hub.send("facts", found)
            self._facts = found

    def _send_survey(self) -> None:
        session = self._session
        before = session.works
        scanned = survey.scan(session.cluster, self._kinds)
        if fence := survey.newest_fences(scanned.found).get(session.hub_id):
            # A kind that could not be listed at start may hold the only sign that the hub was restored.
            with contextlib.suppress(Interrupted):
                session.lease.fence(fence)
        works = session.works
        # A work that ended during the scan has taken its objects with it.
        orphans = self._orphans(scanned.found, [*before.values(), *works.values()])
        changes = survey.changes(scanned, session.hub_id, works.values(), session.wanted()) if self._holding else ()
        latest = Survey(instance=session.hub.instance, changes=list(changes), orphans=orphans)
        if latest != self._survey:
            session.hub.send("survey", latest)
        if not self._asked.is_set():
            self._survey = latest
            self._kinds = None if self._holding else _to_scan_again(scanned, orphans)

    def _orphans(self, found: dict[Identity, Marked], works: Iterable[Work]) -> list[ResourceRef]:
        return survey.orphans(found, self._session.hub_id, works)


def _to_scan_again(scanned: Scan, orphans: Iterable[ResourceRef]) -> set[Kind]:
    return {scanned.found[ref.identity].kind for ref in orphans} | scanned.unlisted.keys()
