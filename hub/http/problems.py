"""Every error as an RFC 9457 problem document."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fleet_api.base import Problem, describe_invalid
from fleet_api.errors import FleethubError, InputError, LimitError
from fleet_runtime.programs import ProgramStoppedError
from hub.errors import RateLimitedError, RefusedError

_MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused", "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}},
    "503": {"description": "The database is unreachable", "content": {_MEDIA_TYPE: {}}},
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode())
    extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    return Response(document.model_dump_json(), status, {**extra, **(headers or {})}, _MEDIA_TYPE)


def status_of(error: FleethubError) -> int:
    if isinstance(error, RefusedError):
        return error.status
    if isinstance(error, ProgramStoppedError):
        return 503
    return 413 if isinstance(error, LimitError) else 422 if isinstance(error, InputError) else 500


def headers_of(error: FleethubError) -> dict[str, str]:
    return {"Retry-After": str(error.seconds)} if isinstance(error, RateLimitedError) else {}


def install(app: FastAPI) -> None:
    @app.exception_handler(FleethubError)
    async def refused(_: Request, error: FleethubError) -> Response:
        return problem(status_of(error), str(error), headers_of(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return problem(415, "Send the body as JSON, with the header Content-Type: application/json.")
        return problem(
            422, describe_invalid({**each, "loc": each["loc"][1:] or each["loc"]} for each in error.errors())
        )

    @app.exception_handler(HTTPException)
    async def unroutable(_: Request, error: HTTPException) -> Response:
        # FastAPI wraps whatever reading a body raises.
        if isinstance(error.__cause__, FleethubError):
            return problem(status_of(error.__cause__), str(error.__cause__), headers_of(error.__cause__))
        return problem(error.status_code, str(error.detail), error.headers)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_: Request, __: ClientDisconnect) -> Response:
        return problem(400, "The request ended early.")

    @app.exception_handler(Exception)
    async def unexpected(_: Request, __: Exception) -> Response:
        return problem(500, "The hub failed. Its log has the details.")
