"""Backing off when a work's calls to the hub keep failing, and making that known."""

from __future__ import annotations

import contextlib
import logging
import time

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError
from fleet_api.protocol import ReportError, Work
from member_agent.sync.backoff import Backoff
from member_agent.sync.hub import Hub

log = logging.getLogger(__name__)

# Fewer are usual while a hub restarts, or while newer work is on its way.
_FAILURES_TO_TELL = 4
_LONGEST_PAUSE_SECONDS = 60
# So that statuses follow soon when the hub is back.
_LONGEST_PAUSE_WITHOUT_HUB_SECONDS = 8


class Retries:
    """Only the work's own pass changes it."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.backoff = Backoff()
        self.cause: str | None = None
        """Set once the failures have lasted."""

    def failed(self, work: Work, what: str, error: Exception | None = None) -> None:
        absent = isinstance(error, HubUnreachableError) or (isinstance(error, ApiError) and error.status in (502, 503))
        longest = _LONGEST_PAUSE_WITHOUT_HUB_SECONDS if absent else _LONGEST_PAUSE_SECONDS
        self.backoff = self.backoff.after_failure(time.monotonic(), longest)
        if self.backoff.failures < _FAILURES_TO_TELL:
            return
        status = f" (HTTP {error.status})" if isinstance(error, ApiError) else ""
        cause = f"{what}{status}: {error}" if error else f"{what}."
        if self.cause is None:
            log.warning("%s", cause, extra={"placement": work.placement})
        self.cause = cause
        message = ReportError(instance=self._hub.instance, work=work.id, generation=work.generation, message=cause)
        # An older hub has no such route. It is sent again with the next failure.
        with contextlib.suppress(FleethubError):
            self._hub.send("report-error", message, timeout=10)

    def succeeded(self) -> None:
        self.backoff, self.cause = Backoff(), None

    def skip_pause(self) -> None:
        self.backoff = Backoff(self.backoff.failures if self.cause else 0)
