"""Channels: the chat rooms that are told of failures."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from fleet_api.base import Model, Name, StrictModel, Text
from fleet_api.models.gates import checked_url
from fleet_api.spec.selectors import LabelSelector

_Url = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4096), AfterValidator(checked_url)]


class ChannelRequest(StrictModel):
    name: Name
    url: _Url = Field(repr=False, description="A Slack-compatible incoming webhook. It is stored encrypted.")
    placements: list[Text] = Field(default=[], max_length=100, description="Globs. By default, every placement.")
    selector: LabelSelector = Field(default_factory=LabelSelector, description="The labels that they must have.")
    console_url: _Url | None = Field(default=None, description="For links. By default, where this request was sent.")


class Channel(Model):
    name: str
    origin: str
    """The scheme, host and port. The rest of the address is a credential."""
    placements: list[str]
    selector: LabelSelector
    console_url: str
    author: str
    created_at: datetime
    error: str | None = None
    """Why the last message was not delivered."""
