"""When to try again after failures in a row."""

from __future__ import annotations

import random
from dataclasses import dataclass

_FIRST_PAUSE_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Backoff:
    failures: int = 0
    due: float = 0
    """On the monotonic clock."""

    def after_failure(self, now: float, longest: float) -> Backoff:
        pause = min(longest, _FIRST_PAUSE_SECONDS * 2 ** min(self.failures, 20))
        return Backoff(self.failures + 1, now + pause * random.uniform(0.75, 1.25))
