"""Telling the hub what has changed about one work, until it has been accepted."""

from __future__ import annotations

import time
from dataclasses import replace

from fleet_api.errors import ApiError, FleethubError
from fleet_api.protocol import Notice, Report, Work
from member_agent.sync.hub import ends_lease
from member_agent.sync.placed import Placed
from member_agent.sync.retries import Retries
from member_agent.sync.session import Session

_RESOURCES_A_REPORT = 2000
# As many as the hub takes. More would only pile up while it rejects reports.
_NOTICES_KEPT = 200


class Reporter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._sequence = 0
        self._batch = _RESOURCES_A_REPORT
        self.retries = Retries(session.hub)
        self.unsent: set[Placed] = set()
        """Those that may have news."""
        self.notices: list[Notice] = []
        self.owes_complete = False
        self.finished = False

    def flush(self, work: Work, *, complete: bool) -> None:
        """What is not accepted stays unsent until `retries` is due. Raises ApiError if the lease has ended."""
        noted, now = list(self.unsent), time.monotonic()
        del self.notices[:-_NOTICES_KEPT]
        if now < self.retries.backoff.due:
            return
        # The hub shows a rejection until it accepts a report, so one is due even if the news has been undone since.
        self.owes_complete |= self.retries.cause is not None
        # One that a pass has yet to reach may hold what was true of an earlier generation.
        ready = [placed for placed in noted if placed.due > now or placed.attempts or complete]
        news = [(placed, told) for placed in ready if (told := placed.news())]
        while news or self.notices or (complete and self.owes_complete):
            part, news = news[: self._batch], news[self._batch :]
            notices, later = self.notices[: self._batch], self.notices[self._batch :]
            # Time keeps rising across restarts, when nothing else is remembered.
            self._sequence = max(self._sequence, work.sequence, time.time_ns() // 1000) + 1
            report = Report(
                instance=self._session.hub.instance,
                epoch=self._session.epoch,
                work=work.id,
                generation=work.generation,
                sequence=self._sequence,
                complete=complete and not (news or later),
                resources=[told for _, told in part],
                notices=notices,
            )
            try:
                reply = self._session.hub.report(report)
            except FleethubError as error:
                if ends_lease(error):
                    raise
                if isinstance(error, ApiError) and error.status == 413 and (size := max(len(part), len(notices))) > 1:
                    self._batch, news = size // 2, part + news
                    continue
                self._batch = _RESOURCES_A_REPORT
                self.retries.failed(work, "The agent's report was not accepted", error)
                return
            if reply.finished:
                self.finished = True
                return
            if not reply.accepted:
                self.retries.failed(work, "The hub declines the agent's report as out of date, but sends no newer work")
                return
            for placed, sent in part:
                placed.sent = sent
                placed.record = replace(placed.record, reported_uid=sent.uid or placed.record.reported_uid)
            self.notices, self.owes_complete = later, not report.complete
            self.retries.succeeded()
        if complete:
            self.retries.succeeded()
        self.unsent.difference_update(ready)
