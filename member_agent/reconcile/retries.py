"""Backing off after failures in a row, and telling the hub when a work's calls keep failing."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import random
import time
from dataclasses import dataclass

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError
from fleet_api.protocol import ReportError, Work
from member_agent.reconcile.hub import HubClient

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
# Fewer are usual while a hub restarts, or while newer work is on its way.
_FAILURES_TO_TELL = 4
_LONGEST_PAUSE_SECONDS = 60
# So that statuses follow soon when the hub is back.
_LONGEST_PAUSE_WITHOUT_HUB_SECONDS = 8


@dataclass(frozen=True, slots=True)
class Backoff:
    failures: int = 0
    due: float = 0
    """When to try again, on the monotonic clock."""

    def after_failure(self, now: float, longest: float) -> Backoff:
        pause = min(longest, _FIRST_PAUSE_SECONDS * 2 ** min(self.failures, 20))
        return Backoff(self.failures + 1, now + pause * random.uniform(0.75, 1.25))


class Retries:
    def __init__(self, hub: HubClient) -> None:
        self._hub = hub
        self.backoff = Backoff()
        self.cause: str | None = None
        """Set once the failures have lasted."""

    async def failed(self, work: Work, what: str, error: Exception | None = None) -> float:
        """Returns when to try again."""
        absent = isinstance(error, HubUnreachableError) or (isinstance(error, ApiError) and error.status in (502, 503))
        longest = _LONGEST_PAUSE_WITHOUT_HUB_SECONDS if absent else _LONGEST_PAUSE_SECONDS
        self.backoff = self.backoff.after_failure(time.monotonic(), longest)
        if self.backoff.failures < _FAILURES_TO_TELL:
            return self.backoff.due
        status = f" (HTTP {error.status})" if isinstance(error, ApiError) else ""
        cause = f"{what}{status}: {error}" if error else f"{what}."
        if self.cause is None:
            log.warning("%s", cause, extra={"placement": work.placement})
        self.cause = cause
        message = ReportError(instance=self._hub.instance, work=work.id, generation=work.generation, message=cause)
        # If this call fails too, the cause is sent again with the next failure.
        with contextlib.suppress(FleethubError):
            await asyncio.to_thread(self._hub.send, "report-error", message, timeout=10)
        return self.backoff.due

    def succeeded(self) -> None:
        self.backoff, self.cause = Backoff(), None

    def skip_pause(self) -> None:
        self.backoff = Backoff(self.backoff.failures if self.cause else 0)
