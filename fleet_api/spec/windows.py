"""The times of the week at which members may be changed."""

from __future__ import annotations

import difflib
import re
import zoneinfo
from functools import cache
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fleet_api.base import StrictModel
from fleet_api.spec.selectors import LabelKey

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
DAYS: tuple[Day, ...] = get_args(Day)


@cache
def zone_names() -> frozenset[str]:
    # Some systems list their own setting, which could differ from one worker to the next.
    return frozenset(zoneinfo.available_timezones() - {"localtime"})


def _checked_zone(name: str) -> str:
    if name not in zone_names():
        nearest = difflib.get_close_matches(name[:100], zone_names(), n=1, cutoff=0.5)
        hint = f"did you mean {nearest[0]!r}?" if nearest else "give a name such as Europe/Berlin or UTC"
        raise ValueError(f"{name[:100]!r} is not a time zone; {hint}")
    return name


def _checked_time(text: object) -> str:
    if not isinstance(text, str) or not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d|24:00", text, re.A):
        raise ValueError('must be a time of day on the 24-hour clock, in quotes, such as "22:00"')
    return text.zfill(5)


_TimeOfDay = Annotated[str, BeforeValidator(_checked_time)]


class Window(StrictModel):
    """It is open while the clock on the wall, in its zone, reads from `start` to just before `end`."""

    days: list[Day] = Field(default=list(DAYS), min_length=1, max_length=7, description="The days on which it opens.")
    start: _TimeOfDay = Field(description='When it opens, such as "22:00".')
    end: _TimeOfDay = Field(description="When it closes. One that is not after start is on the next day.")
    time_zone: Annotated[str, AfterValidator(_checked_zone)] | None = Field(
        default=None, description="Such as Europe/Berlin. By default, UTC."
    )
    time_zone_label: LabelKey | None = Field(
        default=None, description="A label that holds each member's zone, with `.` for `/`."
    )

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if self.time_zone and self.time_zone_label:
            raise ValueError("give either timeZone or timeZoneLabel")
        if self.start == "24:00":
            raise ValueError('a window that opens at midnight starts at "00:00", on the day that then begins')
        return self

    def __str__(self) -> str:
        days = [day for day in DAYS if day in self.days]
        return f"{'daily' if len(days) == len(DAYS) else ','.join(days)} {self.start}-{self.end}"
