"""What a placement's status says of its gates."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from fleet_api.base import Model

CheckState = Literal["Running", "NoData", "Passed", "Failed", "Stopped"]


class Hold(Model):
    """Members whose change waits for the same window, or the same freeze."""

    type: Literal["Window", "Freeze"]
    freeze: str | None = None
    members: list[str]
    """The first 100."""
    member_count: int
    until: datetime | None = None
    """When the window opens or the freeze ends. None if that takes a person."""
    message: str


class CheckSummary(Model):
    stage: str
    when: Literal["Before", "After"]
    state: CheckState
    message: str
