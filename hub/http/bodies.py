"""Reading requests within limits."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from fleet_api.base import NAME_PATTERN
from fleet_api.errors import InputError, LimitError
from fleet_api.limits import MAX_REQUEST_BYTES
from hub.access.tokens import find_token
from hub.errors import RefusedError, UnauthenticatedError
from hub.http.audited import AuditedRoute
from hub.http.dependencies import bearer_token, database_of, identify

# What anyone may send. A larger body is read only once its token is known to be good.
_UNVERIFIED_BYTES = 256 * 1024


async def read_body(request: Request) -> bytes:
    """The limit counts the bytes after decompression, and nothing beyond it is read."""
    too_large = LimitError(
        f"The request is larger than {MAX_REQUEST_BYTES >> 20} MiB. Split it into several placements."
    )
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise RefusedError("The only Content-Encoding that the hub reads is gzip.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16) if encoding == "gzip" else None
    body, limit = bytearray(), _UNVERIFIED_BYTES
    async for chunk in request.stream():
        while chunk:
            try:
                body += inflater.decompress(chunk, 1024 * 1024) if inflater else chunk
            except zlib.error:
                raise InputError("The body is not valid gzip.") from None
            chunk = inflater.unconsumed_tail if inflater else b""
            if inflater and inflater.unused_data:
                raise InputError("The body has data after the end of its gzip stream. Compress it as one file.")
            if len(body) > MAX_REQUEST_BYTES:
                raise too_large
            if len(body) > limit:
                await run_in_threadpool(_require_known, request)
                limit = MAX_REQUEST_BYTES
    if inflater:
        body += inflater.flush()
        if not inflater.eof:
            raise InputError("The gzip body is cut short.")
    return bytes(body)


def _require_known(request: Request) -> None:
    try:
        database_of(request).read(find_token, bearer_token(request))
    except UnauthenticatedError:
        identify(request, bearer_token(request))


def refuse_nul(request: Request) -> None:
    if "\x00" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise InputError("The address holds a NUL character.")


class _LimitedRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await read_body(self)
        return self._body

    async def json(self) -> Any:
        # Unlike the standard parser, it refuses NaN, lone surrogates and unbounded nesting.
        document = orjson.loads(await self.body())
        if isinstance(document, dict):
            name_audited_object(self, document.get("name") or document.get("placement"))
        return document


def name_audited_object(request: Request, name: object) -> None:
    """What is being added is named in the body, and not in the address."""
    if isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) and "/" not in request.state.audit.object:
        request.state.audit.object += f"/{name}"


class OpenRoute(AuditedRoute):
    """Needs no token."""

    needs_token = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            if self.needs_token:
                bearer_token(request)
            refuse_nul(request)
            return await handle(_LimitedRequest(request.scope, request.receive))

        return guarded


class GuardedRoute(OpenRoute):
    needs_token = True
