"""What the hub hears apart from reports: the member's facts, and surveys. Each is sent when it changes."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable

from fleet_api.errors import FleethubError
from fleet_api.identity import Identity
from fleet_api.models.resources import ResourceRef
from fleet_api.protocol import Facts, Survey, Work
from member_agent.cluster import facts
from member_agent.cluster.api import AGENT_VERSION, KubeError
from member_agent.cluster.discovery import Kind
from member_agent.sync import survey
from member_agent.sync.session import Session
from member_agent.sync.survey import Marked

log = logging.getLogger(__name__)
_RETRY_SECONDS = 5


class Briefing:
    def __init__(
        self, session: Session, resync_seconds: float, scanned: dict[Identity, Marked] | None, *, holding: bool
    ) -> None:
        """`scanned` is a scan of every kind that was made just now, if there is one."""
        self._session, self._resync_seconds, self._holding = session, resync_seconds, holding
        self._facts: Facts | None = None
        self._survey: Survey | None = None
        self._asked = threading.Event()
        self._kinds: set[Kind] | None = None
        """Those that have orphans. None asks for a scan of every kind."""
        if scanned is not None and not holding:
            self._kinds = {scanned[ref.identity].kind for ref in self._orphans(scanned, session.works.values())}

    def survey_again(self) -> None:
        self._kinds = self._survey = None
        self._asked.set()

    def run(self) -> None:
        while not self._session.ended:
            self._asked.clear()
            pause = self._resync_seconds
            try:
                if self._session.cluster.is_still_itself():
                    self._send_facts()
                    self._send_survey()
            except (KubeError, FleethubError) as error:
                log.debug("Cannot brief the hub: %s", error)
                pause = min(pause, _RETRY_SECONDS)
            except Exception:
                log.exception("Briefing the hub failed.")
            self._asked.wait(pause)

    def _send_facts(self) -> None:
        hub, cluster = self._session.hub, self._session.cluster
        found = Facts(
            instance=hub.instance,
            agent_version=AGENT_VERSION,
            kubernetes_version=facts.kubernetes_version(cluster),
            properties=facts.properties(cluster),
        )
        if found != self._facts:
            hub.send("facts", found)
            self._facts = found

    def _send_survey(self) -> None:
        session = self._session
        before = session.works
        found = survey.scan(session.cluster, self._kinds)
        works = session.works
        # A work that ended during the scan has taken its objects with it.
        orphans = self._orphans(found, [*before.values(), *works.values()])
        changes = survey.changes(found, session.hub_id, works.values(), session.wanted()) if self._holding else ()
        latest = Survey(instance=session.hub.instance, changes=list(changes), orphans=orphans)
        if latest != self._survey:
            session.hub.send("survey", latest)
        if not self._asked.is_set():
            self._survey = latest
            self._kinds = None if self._holding else {found[ref.identity].kind for ref in orphans}

    def _orphans(self, found: dict[Identity, Marked], works: Iterable[Work]) -> list[ResourceRef]:
        return survey.orphans(found, self._session.hub_id, works)
