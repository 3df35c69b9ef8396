"""Telling the hub what has changed about one work, until it has been accepted."""

from __future__ import annotations

import time
from dataclasses import replace

from fleet_api.protocol import Notice, Report, Work
from member_agent.apply.outcome import Interrupted
from member_agent.sync.placed import Placed
from member_agent.sync.session import Session

_RESOURCES_A_REPORT = 2000


class Reporter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._sequence = 0
        self.unsent: set[Placed] = set()
        """Those that may have news."""
        self.notices: list[Notice] = []
        self.owes_complete = False
        self.finished = False

    def flush(self, work: Work, *, complete: bool) -> None:
        """Raises FleethubError if the hub does not answer, and Interrupted if it has newer work."""
        noted, now = list(self.unsent), time.monotonic()
        # One that a pass has yet to reach may hold what was true of an earlier generation.
        ready = [placed for placed in noted if placed.due > now or placed.attempts or complete]
        news = [(placed, told) for placed in ready if (told := placed.news())]
        while news or self.notices or (complete and self.owes_complete):
            part, news = news[:_RESOURCES_A_REPORT], news[_RESOURCES_A_REPORT:]
            # Time keeps rising across restarts, when nothing else is remembered.
            self._sequence = max(self._sequence, work.sequence, time.time_ns() // 1000) + 1
            report = Report(
                instance=self._session.hub.instance,
                epoch=self._session.epoch,
                work=work.id,
                generation=work.generation,
                sequence=self._sequence,
                complete=complete and not news,
                resources=[told for _, told in part],
                notices=self.notices,
            )
            reply = self._session.hub.report(report)
            if reply.finished:
                self.finished = True
                return
            if not reply.accepted:
                raise Interrupted
            for placed, sent in part:
                placed.sent = sent
                placed.record = replace(placed.record, reported_uid=sent.uid or placed.record.reported_uid)
            self.notices, self.owes_complete = [], not report.complete
        self.unsent.difference_update(ready)
