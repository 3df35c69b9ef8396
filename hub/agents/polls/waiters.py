"""The long-polls that are parked in this process, and the three ways in which they are woken."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

import redis.asyncio
from fastapi.concurrency import run_in_threadpool
from redis.asyncio.client import PubSub

from fleet_api.errors import FleethubError
from hub.agents.polls.works import positions
from hub.store.database import Database

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 2
_QUIET_SECONDS = 5


class Waiters:
    """The parked polls, by member. For use on the event loop only."""

    def __init__(self) -> None:
        self.wakeups = 0
        self._woken_at: dict[int, int] = {}
        self._parked: dict[int, dict[asyncio.Future[bool], tuple[int, int]]] = defaultdict(dict)
        self._closed = False

    async def wait(self, member_id: int, position: tuple[int, int], seconds: float, *, since: int) -> bool:
        """Park a poll, and return whether it was woken.

        `since` is the value that `wakeups` had before the position was read, so that no wake-up in between is missed.
        """
        if self._closed or seconds <= 0:
            return False
        if self._woken_at.get(member_id, 0) > since:
            return True
        loop = asyncio.get_running_loop()
        future: asyncio.Future[bool] = loop.create_future()
        self._parked[member_id][future] = position
        timer = loop.call_later(seconds, _resolve, future, False)
        try:
            return await future
        finally:
            timer.cancel()
            del self._parked[member_id][future]

    def wake(self, member_ids: Iterable[int]) -> None:
        self.wakeups += 1
        for id in member_ids:
            self._woken_at[id] = self.wakeups
            for future in self._parked.get(id, ()):
                _resolve(future, True)

    def close(self) -> None:
        """Send every agent away with an empty reply, so that shutting down need not wait for them."""
        self._closed = True
        for futures in self._parked.values():
            for future in futures:
                _resolve(future, False)

    async def follow_redis(self, connect: Callable[[], redis.asyncio.Redis], channel: str) -> None:
        while not self._closed:
            try:
                async with connect() as client, client.pubsub() as subscription:
                    await subscription.subscribe(channel)
                    await self._listen(subscription)
            except Exception as error:
                _log.warning("Cannot listen to Redis, so agents hear of work within %s s: %s", _CHECK_SECONDS, error)
            await asyncio.sleep(_CHECK_SECONDS)

    async def _listen(self, subscription: PubSub) -> None:
        """Wake the members that Redis names. A quiet server is pinged, since one that hangs keeps its connections."""
        while not self._closed:
            if (message := await subscription.get_message(timeout=_QUIET_SECONDS)) is None:
                await subscription.ping()
                if (message := await subscription.get_message(timeout=_QUIET_SECONDS)) is None:
                    raise TimeoutError("it does not answer")
            if message["type"] == "message":
                self.wake(int(id) for id in message["data"].split(b",") if id.isdigit())

    async def follow_database(self, database: Database) -> None:
        """Wake each poll whose member has moved on in the database, in case the hint for that was lost."""
        while not self._closed:
            await asyncio.sleep(_CHECK_SECONDS)
            parked = [(id, position) for id, futures in self._parked.items() for position in futures.values()]
            if not parked:
                continue
            try:
                current = await run_in_threadpool(database.read, positions)
            except Exception as error:
                # Nothing would start this loop again.
                _log.warning("Cannot look for lost hints: %s", error, exc_info=not isinstance(error, FleethubError))
            else:
                self.wake(id for id, at in parked if current.get(id) != at and at in self._parked[id].values())


def _resolve(future: asyncio.Future[bool], result: bool) -> None:
    if not future.done():
        future.set_result(result)
