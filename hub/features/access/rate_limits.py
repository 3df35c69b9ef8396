"""A token bucket for each caller, in this process's memory."""

from __future__ import annotations

import math
import threading
import time

from cachetools import LRUCache

from hub.errors import RateLimitedError


class RateLimit:
    """A limit on calls a minute for each key. A minute's worth may come at once, and zero means no limit."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: LRUCache[str, tuple[float, float]] = LRUCache(50_000)
        self._lock = threading.Lock()

    def take(self, key: str, refusal: str) -> None:
        if not (size := self._per_minute):
            return
        with self._lock:
            now = time.monotonic()
            left, at = self._buckets.get(key, (size, now))
            left = min(size, left + (now - at) * size / 60)
            self._buckets[key] = (left - 1 if left >= 1 else left), now
        if left < 1:
            raise RateLimitedError(refusal, math.ceil((1 - left) * 60 / size))
