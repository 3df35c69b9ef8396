"""One long-poll from start to end: renew the lease, wait for new work, and hand that over."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from cachetools import TTLCache

from fleet_api.protocol import SyncRequest
from hub.agents.batches import Batches
from hub.agents.sync.leases import SyncCall, TooLarge, sync_together
from hub.agents.sync.waiters import Waiters
from hub.agents.sync.works import SyncResponse
from hub.errors import UnavailableError
from hub.store.database import Database

_WAIT_SHARE_OF_LEASE = 0.4
_TICKS_A_LEASE = 60
# Further works wait in a queue of their own, so that heartbeats and small placements do not wait for them.
_OBJECTS_AT_ONCE = 500
# An agent gives up 20 s after the wait that it asked for, and calls again. Its earlier call must not stay queued.
_GRACE_SECONDS = 18


class _LastReply(NamedTuple):
    instance: str
    member_id: int
    position: tuple[int, int]
    wakeups: int
    """`Waiters.wakeups` before the position was read."""


class LongPolls:
    """For use on the event loop only.

    An agent that comes straight back from its last reply has most of its lease left, and nothing to learn. So its
    renewal waits for the next tick, a second by default, and a whole fleet's heartbeats take one transaction a tick.
    New work ends that wait at once.
    """

    def __init__(self, database: Database, waiters: Waiters) -> None:
        self._database, self._waiters = database, waiters
        self._batches = Batches("syncs", database, partial(sync_together, most_objects=_OBJECTS_AT_ONCE))
        self._large = Batches("large syncs", database, partial(sync_together, most_objects=None), large=True)
        self._last: TTLCache[str, _LastReply] = TTLCache(100_000, database.lease_seconds / 10)

    async def answer(
        self, token_hash: str, request: SyncRequest, alone: Callable[[SyncCall], Awaitable[SyncResponse]]
    ) -> bytes:
        lease_seconds, now = self._database.lease_seconds, time.monotonic()
        tick, ends = (
            lease_seconds / _TICKS_A_LEASE,
            now + min(request.wait_seconds, _WAIT_SHARE_OF_LEASE * lease_seconds),
        )
        call, last = SyncCall(token_hash, request, "Acquire"), self._last.pop(token_hash, None)
        gives_up = asyncio.get_running_loop().time() + request.wait_seconds + _GRACE_SECONDS
        held = request.held.epoch, request.held.cursor
        if last and (last.instance, last.position) == (request.instance, held) and ends - now > 2 * tick:
            call, ends = call._replace(lease="Extend"), ends - ends % tick
            await self._waiters.wait(last.member_id, held, tick - now % tick, since=last.wakeups)
        wakeups = self._waiters.wakeups
        response = await self._together(call, gives_up) or await alone(call)
        seconds = ends - time.monotonic() if response.may_wait else 0
        if await self._waiters.wait(response.member_id, response.position, seconds, since=wakeups):
            # The token may have been revoked meanwhile.
            call, wakeups = call._replace(lease="Check"), self._waiters.wakeups
            response = await self._together(call, gives_up) or await alone(call)
        self._last[token_hash] = _LastReply(request.instance, response.member_id, response.position, wakeups)
        return response.content

    async def _together(self, call: SyncCall, gives_up: float) -> SyncResponse | None:
        wakeups = self._waiters.wakeups
        first = await self._batches.run(call)
        if not isinstance(first, TooLarge):
            return first
        large = asyncio.create_task(self._large.run(call, first.objects))
        # A small work that is published meanwhile must not wait with it.
        woken = asyncio.create_task(self._waiters.wait(first.member_id, first.position, 60, since=wakeups))
        try:
            async with asyncio.timeout_at(gives_up):
                await asyncio.wait([large, woken], return_when=asyncio.FIRST_COMPLETED)
                second = None if large.done() else await self._batches.run(call)
                result = second if isinstance(second, SyncResponse) else await large
        except TimeoutError:
            raise UnavailableError("Too many agents are waiting for large works. Try again, or add a hub.") from None
        finally:
            large.cancel()
            woken.cancel()
        assert not isinstance(result, TooLarge)
        return result
