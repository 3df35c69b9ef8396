"""Whether a member's windows are open, and when that next changes. Times are seconds since the epoch."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from fleet_api.spec.windows import DAYS, Window, zone_names

_DAY = 86400
# A weekly window can fall in the hour that daylight saving skips, and is then next open after two weeks.
_HORIZON = 16 * _DAY


class ZonedWindow(NamedTuple):
    """A window with the zone that it has for one member. `start` and `end` are seconds into the day."""

    days: frozenset[int]
    start: int
    end: int
    zone: ZoneInfo
    text: str

    def is_open(self, time: float) -> bool:
        weekday, second = self._wall_clock(time)
        if self.start < self.end:
            return weekday in self.days and self.start <= second < self.end
        opened_today = weekday in self.days and second >= self.start
        return opened_today or ((weekday - 1) % 7 in self.days and second < self.end)

    def next_edge(self, time: int) -> int:
        """The next time at which the wall clock reads `start` or `end`, or is set forward or back."""
        _, second = self._wall_clock(time)
        edge = time + min((each - second) % _DAY or _DAY for each in (self.start, self.end))
        offset = self._offset(time)
        if self._offset(edge) == offset:
            return edge
        return time + bisect_left(range(time, edge), True, key=lambda each: self._offset(each) != offset)

    def _wall_clock(self, time: float) -> tuple[int, int]:
        local = datetime.fromtimestamp(math.floor(time), self.zone)
        return local.weekday(), local.hour * 3600 + local.minute * 60 + local.second

    def _offset(self, time: int) -> object:
        return datetime.fromtimestamp(time, self.zone).utcoffset()


def zoned(windows: Sequence[Window], labels: Mapping[str, str]) -> tuple[tuple[ZonedWindow, ...], str | None]:
    """The windows whose zone is known for the member, and the label that should have named any other's."""
    found, unreadable = [], None
    for window in windows:
        key = window.time_zone_label
        name = labels.get(key, "").replace(".", "/") if key else window.time_zone or "UTC"
        if name in zone_names():
            days = frozenset(map(DAYS.index, window.days))
            start, end = _seconds(window.start), _seconds(window.end)
            found.append(ZonedWindow(days, start, end, ZoneInfo(name), f"{window} {name}"))
        else:
            unreadable = key
    return tuple(found), unreadable


def any_open(windows: Sequence[ZonedWindow], time: float) -> bool:
    return any(window.is_open(time) for window in windows)


def next_change(windows: Sequence[ZonedWindow], time: float) -> float | None:
    """When the windows, taken together, next open or close. None if they never do."""
    was_open, edge = any_open(windows, time), math.floor(time)
    while windows and edge < time + _HORIZON:
        edge = min(window.next_edge(edge) for window in windows)
        if any_open(windows, edge) != was_open:
            return edge
    return None


def _seconds(time_of_day: str) -> int:
    hours, minutes = time_of_day.split(":")
    return int(hours) * 3600 + int(minutes) * 60
