"""Gathering agents' calls that arrive together into one transaction. Each is answered only once that has committed."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from hub import metrics
from hub.errors import UnavailableError
from hub.store.database import Database
from hub.store.transaction import Txn

_Call = TypeVar("_Call")
_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)
_MOST_CALLS, _MOST_OBJECTS = 250, 1000
_GATHER_SECONDS = 0.005
# A batch that takes longer may be waiting for a lock, so the next one starts beside it.
_PATIENCE_SECONDS, _MOST_AT_ONCE = 1, 2
# More than all queues can use together, so that none waits for another.
_THREADS = ThreadPoolExecutor(32, thread_name_prefix="batches")
# Large batches take turns. Each busy thread lengthens a small call's wait for the GIL, after every statement.
_THREAD_FOR_LARGE = ThreadPoolExecutor(1, thread_name_prefix="large-batches")


class _Waiting(NamedTuple, Generic[_Call, _Result]):
    call: _Call
    objects: int
    result: asyncio.Future[_Result | None]


class Batches(Generic[_Call, _Result]):
    """One queue of calls. For use on the event loop only.

    The handler gives None for a call that it leaves untouched, because it is to be refused, has to wait for a lock, or
    is otherwise unusual. Such a call runs alone, as does each call of a batch that fails, so it holds up no other.
    """

    def __init__(
        self,
        name: str,
        database: Database,
        handler: Callable[[Txn, Sequence[_Call]], Sequence[_Result | None]],
        *,
        large: bool = False,
    ) -> None:
        self._name, self._database, self._handler = name, database, handler
        self._threads = _THREAD_FOR_LARGE if large else _THREADS
        self._waiting: deque[_Waiting[_Call, _Result]] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._running: set[asyncio.Task[None]] = set()

    async def run(self, call: _Call, objects: int = 0) -> _Result | None:
        """None means that nothing was done, and that the call has to run alone."""
        result: asyncio.Future[_Result | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(call, objects, result))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await result

    async def _drain(self) -> None:
        while self._waiting:
            if len(self._running) >= _MOST_AT_ONCE:
                await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
            # A lone call waits for nothing. Where there are two, more are likely to follow.
            if 1 < len(self._waiting) < _MOST_CALLS:
                await asyncio.sleep(_GATHER_SECONDS)
            batch = [self._waiting.popleft()]
            objects = batch[0].objects
            while self._waiting and len(batch) < _MOST_CALLS and objects + self._waiting[0].objects <= _MOST_OBJECTS:
                batch.append(self._waiting.popleft())
                objects += batch[-1].objects
            self._running.add(running := asyncio.create_task(self._run(batch)))
            running.add_done_callback(self._running.discard)
            await asyncio.wait([running], timeout=_PATIENCE_SECONDS)

    async def _run(self, batch: Sequence[_Waiting[_Call, _Result]]) -> None:
        metrics.BATCH_CALLS.labels(self._name).observe(len(batch))
        batch = [each for each in batch if not each.result.cancelled()]
        calls, loop = [each.call for each in batch], asyncio.get_running_loop()
        try:
            results = await loop.run_in_executor(self._threads, self._database.write, self._handler, calls)
        except UnavailableError as error:
            # The commit may have happened, so it is for the callers to try again.
            for each in (each for each in batch if not each.result.cancelled()):
                each.result.set_exception(type(error)(str(error)))
            return
        except Exception as error:
            # Alone, the call that caused it fails again, and is logged in full.
            _log.warning("A batch of %s failed with %s, so each call runs alone", self._name, type(error).__name__)
            results = [None] * len(batch)
        for each, result in zip(batch, results, strict=True):
            if not each.result.cancelled():
                each.result.set_result(result)
