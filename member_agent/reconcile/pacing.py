"""How soon an object is read after a watch event, so that one that never stops changing costs little."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

_BURST = 5
_EDIT_SECONDS = 1
# A controller often writes a status several times in a row, and one read will do for them all.
_SETTLE_SECONDS = 0.1
_PROGRESSING_SECONDS, _STEADY_SECONDS = 1, 3
_BUSY_READS_A_SECOND = 25


@dataclass(slots=True)
class RateLimit:
    """A token bucket. Times are those of the monotonic clock."""

    _full_at: float = 0

    def earliest(self, now: float, interval: float) -> float:
        return max(now, self._full_at - interval * (_BURST - 1))

    def take(self, now: float, interval: float) -> None:
        self._full_at = max(now, self._full_at) + interval

    def empty(self, at: float, interval: float) -> None:
        self._full_at = at + interval * _BURST


@dataclass(slots=True)
class Pacing:
    """Limits how often one object is read. Each method takes the time at which it is due, and returns the new one."""

    _edits: RateLimit = field(default_factory=RateLimit)
    _statuses: RateLimit = field(default_factory=RateLimit)

    def after_edit(self, due: float, now: float) -> float:
        at = self._edits.earliest(now, _EDIT_SECONDS)
        if at < due:
            self._edits.take(now, _EDIT_SECONDS)
        return min(at, due)

    def after_status(self, due: float, now: float, busy: RateLimit, *, progressing: bool) -> float:
        """Paces reads of the status. Only objects over their own limit share `busy`, so a quiet one never waits."""
        interval = _PROGRESSING_SECONDS if progressing else _STEADY_SECONDS
        at = self._statuses.earliest(now, interval)
        is_busy = at > now
        # On a whole second, so that one pass reads many.
        at = math.ceil(max(at, busy.earliest(now, 1 / _BUSY_READS_A_SECOND))) if is_busy else now + _SETTLE_SECONDS
        if at < due and is_busy:
            # Otherwise it would earn new reads while it waits for the others.
            self._statuses.empty(at, interval)
            busy.take(now, 1 / _BUSY_READS_A_SECOND)
        elif at < due:
            self._statuses.take(now, interval)
        return min(at, due)
