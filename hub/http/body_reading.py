"""Reading a request's body within its route's limits, and so that many large ones cannot exhaust the hub's memory.

A body is measured as it arrives, and a large one is kept only as it was sent. It is unpacked once it is known to be
within the limits, and once its turn has come.
"""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from fleet_api.errors import InputError, LimitError
from fleet_api.limits import JsonValueCounter
from hub.errors import RefusedError

MIB = 1024 * 1024
_GZIP = zlib.MAX_WBITS | 16
# What anyone may send. A larger body is read only once its token is known to be good.
_UNVERIFIED_BYTES = 256 * 1024
# Parsed, a body takes several times its size, and up to a few hundred bytes for each of its values.
LARGE_BYTES, _LARGE_VALUES = MIB, 50_000
_HUGE_BYTES, _HUGE_VALUES = 16 * MIB, 250_000
# Otherwise a sender that has gone away could keep the turn of huge bodies.
_STALLED_SECONDS = 60


@dataclass(frozen=True)
class BodyLimits:
    size: int
    """After decompression."""
    values: int | None
    """None if the body need not be JSON. Its reader then counts them."""
    remedy: str = ""

    def refusal(self, what: str) -> LimitError:
        return LimitError(f"The request {what}, which is the limit of this route. {self.remedy}".strip())


class BodyTurns:
    """One hub process's queues for reading bodies. Small bodies need no turn, and large ones skip the huge ones."""

    def __init__(self) -> None:
        self.large, self.huge = asyncio.Semaphore(2), asyncio.Lock()


class _Measure:
    """The size and the values of a body so far."""

    def __init__(self, limits: BodyLimits, *, gzipped: bool) -> None:
        self._limits, self._counter = limits, JsonValueCounter()
        self._inflater = zlib.decompressobj(_GZIP) if gzipped else None
        self.size = self.values = 0

    def add(self, chunk: bytes, until_size: int) -> bytes:
        """Measures a chunk. Returns what is left of it, if the size has passed `until_size` before its end."""
        while chunk and self.size <= until_size:
            try:
                piece = self._inflater.decompress(chunk, _UNVERIFIED_BYTES) if self._inflater else chunk
            except zlib.error:
                raise InputError("The body is not valid gzip.") from None
            if self._inflater and self._inflater.unused_data:
                raise InputError("The body has data after the end of its gzip stream. Compress it as one file.")
            chunk = self._inflater.unconsumed_tail if self._inflater else b""
            self._count(piece)
        return chunk

    def finish(self) -> None:
        if self._inflater:
            self._count(self._inflater.flush())
            if not self._inflater.eof:
                raise InputError("The gzip body is cut short.")

    def _count(self, piece: bytes) -> None:
        self.size += len(piece)
        if self.size > self._limits.size:
            raise self._limits.refusal(f"is larger than {self._limits.size // MIB} MiB")
        if self._limits.values is None:
            # It may be YAML, so this is an estimate. It only decides which turn the body takes.
            self.values += sum(map(piece.count, b",[{\n")) if self.values <= _HUGE_VALUES else 0
            return
        self.values += self._counter.count(piece)
        if self.values > self._limits.values:
            raise self._limits.refusal(f"has more than {self._limits.values:,} values")


class BodyReader:
    """The reader of one request's body. Closing its `large_turn` and its `huge_turn` lets other bodies be read."""

    def __init__(self, limits: BodyLimits, require_token: Callable[[], Awaitable[None]]) -> None:
        self._limits, self._require_token = limits, require_token
        self.large_turn, self.huge_turn = AsyncExitStack(), AsyncExitStack()
        self._has_turn = False

    async def read(self, request: Request) -> bytes:
        if int(request.headers.get("content-length", 0)) > self._limits.size:
            raise self._limits.refusal(f"is larger than {self._limits.size // MIB} MiB")
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise RefusedError("The only Content-Encoding that the hub reads is gzip.")
        measure, sent, verified = _Measure(self._limits, gzipped=encoding == "gzip"), bytearray(), False
        async for chunk in _unless_stalled(request.stream()):
            sent += chunk
            rest = measure.add(chunk, _UNVERIFIED_BYTES) if len(sent) <= _UNVERIFIED_BYTES else chunk
            if max(measure.size, len(sent)) > _UNVERIFIED_BYTES and not verified:
                await self._require_token()
                verified = True
            if rest:
                await run_in_threadpool(measure.add, rest, self._limits.size)
            # A gzip stream can go on for ever without giving a byte.
            if len(sent) > self._limits.size:
                raise self._limits.refusal(f"is larger than {self._limits.size // MIB} MiB")
            if len(sent) > _HUGE_BYTES:
                await self.take_turn(request, len(sent))
        measure.finish()
        await self.take_turn(request, measure.size, measure.values)
        if encoding == "identity":
            return bytes(sent)
        if measure.size > LARGE_BYTES:
            return await run_in_threadpool(zlib.decompress, sent, _GZIP, measure.size)
        return zlib.decompress(sent, _GZIP)

    async def take_turn(self, request: Request, size: int, values: int = 0) -> None:
        """Wait until the hub can afford a body of this size. A request takes one turn at most."""
        if self._has_turn or (size <= LARGE_BYTES and values <= _LARGE_VALUES):
            return
        turns: BodyTurns = request.app.state.body_turns
        if size > _HUGE_BYTES or values > _HUGE_VALUES:
            await self.huge_turn.enter_async_context(turns.huge)
        else:
            await self.large_turn.enter_async_context(turns.large)
        self._has_turn = True


async def _unless_stalled(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(_STALLED_SECONDS):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise RefusedError(f"Nothing more of the body came for {_STALLED_SECONDS} s. Send it again.") from None
        if chunk is None:
            return
        yield chunk
