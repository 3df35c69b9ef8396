"""The routes that read requests within limits."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from fleet_api.base import NAME_PATTERN
from fleet_api.errors import FleethubError, InputError, LimitError
from fleet_api.limits import MAX_REQUEST_BYTES
from hub.errors import UnauthenticatedError
from hub.features.access.tokens import find_token
from hub.http.audited import AuditedRoute
from hub.http.body_reading import MIB, BodyLimits, BodyReader
from hub.http.dependencies import bearer_token, database_of, identify

_ORDINARY = BodyLimits(MIB, 20_000)
_SUBMISSION = BodyLimits(MAX_REQUEST_BYTES, None, "Split it into several placements.")
# One lookup's answer may be 16 MiB. An agent halves a report that is refused as too large.
_ANSWER, _REPORT = BodyLimits(32 * MIB, 1_500_000), BodyLimits(32 * MIB, 500_000)
_LIMITS_BY_ROUTE = {
    "apply_placement": _SUBMISSION,
    "diff_placement": _SUBMISSION,
    "answer_request": _ANSWER,
    "report_work": _REPORT,
    "report_works": _REPORT,
    "report_survey": _REPORT,
    "report_facts": BodyLimits(8 * MIB, 100_000),
}


def _require_known(request: Request) -> None:
    try:
        database_of(request).read(find_token, bearer_token(request))
    except UnauthenticatedError:
        identify(request, bearer_token(request))


def refuse_nul(request: Request) -> None:
    if "\x00" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise InputError("The address holds a NUL character.")


def reader_of(request: Request) -> BodyReader:
    reader: BodyReader = request.state.body_reader
    return reader


class _LimitedRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await reader_of(self).read(self)
        return self._body

    def drop_body(self) -> None:
        self._body = b""

    async def json(self) -> Any:
        # Unlike the standard parser, it refuses NaN, lone surrogates and unbounded nesting.
        document = orjson.loads(await self.body())
        if isinstance(document, dict):
            name_audited_object(self, document.get("name") or document.get("placement"))
        return document


def name_audited_object(request: Request, name: object) -> None:
    """Completes the audit entry of a request that adds something, whose name is in the body and not in the address."""
    if isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) and "/" not in request.state.audit.object:
        request.state.audit.object += f"/{name}"


def _drop_causes(refusal: FleethubError) -> None:
    """Clears an error's frames and causes. They refer to the parsed body, which must be freed before the next one."""
    error: BaseException | None = refusal
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__context__, error = None, error.__context__


class OpenRoute(AuditedRoute):
    """A route that reads its body within limits, and needs no token."""

    needs_token = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            if self.needs_token:
                bearer_token(request)
            refuse_nul(request)
            limits = _LIMITS_BY_ROUTE.get(self.name, _ORDINARY)
            request.state.body_reader = reader = BodyReader(limits, partial(run_in_threadpool, _require_known, request))
            limited = _LimitedRequest(request.scope, request.receive)
            async with reader.huge_turn, reader.large_turn:
                try:
                    return await handle(limited)
                except FleethubError as error:
                    _drop_causes(error)
                    raise
                except MemoryError:
                    raise LimitError("The request needs more memory than the hub has. Send less at once.") from None
                finally:
                    limited.drop_body()
                    # The reader refers to the request, which would otherwise wait for the garbage collector.
                    del request.state.body_reader

        return guarded


class GuardedRoute(OpenRoute):
    needs_token = True
