"""Asking the hub again and again: often at first, through a restart, and no longer than a timeout."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from fleet_api.client import Client
from fleet_api.errors import ApiError, FleethubError, HubUnreachableError
from hub.cli.options import connect
from hub.cli.terminal import Line, note

_Reply = TypeVar("_Reply")
_SHORTEST_PAUSE = 0.025
_LONGEST_PAUSE = 1.0
# The pause grows with the time waited, so that noticing late adds a small share to any wait, short or long.
_PAUSE_SHARE = 0.02
# And with the time that an answer takes, so that watching a large placement does not slow its delivery.
_PAUSE_PER_ANSWER = 3
_REQUEST_TIMEOUT = 30


class TimedOutError(FleethubError):
    """The time ran out. The message says so, and the caller adds what was still awaited."""


def next_pause(waited: float, answer_took: float) -> float:
    return min(max(_SHORTEST_PAUSE, waited * _PAUSE_SHARE, answer_took * _PAUSE_PER_ANSWER), _LONGEST_PAUSE)


def poll(
    ask: Callable[[Client], _Reply],
    *,
    timeout: float = 0,
    shortest_pause: float = 0,
    tell: Callable[[Line], None] = note,
) -> Iterator[_Reply]:
    """Yield reply after reply, each after a pause. With a timeout above 0, it ends in TimedOutError."""
    started, took = time.monotonic(), 0.0
    deadline = started + (timeout or math.inf)
    outage: FleethubError | None = None
    with connect(timeout=min(_REQUEST_TIMEOUT, max(timeout or math.inf, 2))) as client:
        while (now := time.monotonic()) < deadline:
            pause = _LONGEST_PAUSE if outage else max(shortest_pause, next_pause(now - started, took))
            time.sleep(min(pause, deadline - now))
            asked = time.monotonic()
            try:
                reply = ask(client)
            except (HubUnreachableError, ApiError) as error:
                if isinstance(error, ApiError) and error.status < 500 and error.status != 429:
                    raise
                if outage is None:
                    tell(f"{str(error).rstrip('.')}. Trying again.")
                outage = error
                continue
            if outage:
                tell("The hub is back.")
            outage, took = None, time.monotonic() - asked
            yield reply
    raise TimedOutError(f"Timed out after {timeout:g}s" + (", with no answer from the hub" if outage else ""))


def unless_gone(ask: Callable[[Client], _Reply]) -> Callable[[Client], _Reply | None]:
    """The same question, answered with None when the hub has no such thing."""

    def tolerant(client: Client) -> _Reply | None:
        try:
            return ask(client)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    return tolerant
