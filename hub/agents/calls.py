"""Running the handlers of the agents' routes."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeVar, get_type_hints

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from hub.features.access.tokens import hash_token
from hub.http.audited import not_audited
from hub.http.bodies import GuardedRoute
from hub.http.dependencies import bearer_token, count_request, database_of
from hub.store.transaction import Txn

_Message = TypeVar("_Message")
_Result = TypeVar("_Result")
# Threads of their own, so that a whole fleet calling at once does not keep people waiting.
_THREADS = ThreadPoolExecutor(6, thread_name_prefix="agents")


class LargeCalls:
    """Calls that name many objects take turns with others of their size, so that a small one never queues behind them.

    A turn ends on the event loop. Replies would otherwise pile up there, and all requests wait while they are sent.
    """

    def __init__(self) -> None:
        self._tens, self._hundreds = asyncio.Lock(), asyncio.Lock()

    def turn(self, objects: int) -> AbstractAsyncContextManager[None]:
        return nullcontext() if objects < 10 else self._tens if objects < 100 else self._hundreds


class AgentRoute(GuardedRoute):
    default_auditing = not_audited


def agent_router(route_class: type[AgentRoute] = AgentRoute) -> APIRouter:
    return APIRouter(prefix="/agent", route_class=route_class, tags=["agents"])


class _DirectRoute(APIRoute):
    """Calls `endpoint(body, request)`, which returns a Response, and so spares it FastAPI's slow injection."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[object, object, Response]]:
        usual, model = super().get_route_handler(), get_type_hints(self.endpoint)["body"]

        async def direct(request: Request) -> Response:
            try:
                is_json = request.headers.get("content-type") == "application/json"
                body = model.model_validate(await request.json()) if is_json else None
            except ValueError:
                body = None
            # FastAPI says what is wrong with it, as for any other route.
            return await (usual(request) if body is None else self.endpoint(body, request))

        return direct


class FrequentRoute(AgentRoute, _DirectRoute):
    """For what every agent calls all the time."""


def count_agent(request: Request) -> str:
    """Count the request against its agent's rate limit. Returns the hash of the token, which is not checked yet."""
    token_hash = hash_token(bearer_token(request))
    count_request(request, token_hash, "This agent")
    return token_hash


async def call_as_agent(
    request: Request, handler: Callable[[Txn, str, _Message], _Result], message: _Message
) -> _Result:
    count_agent(request)
    return await run_alone(request, handler, message)


async def run_alone(
    request: Request,
    handler: Callable[[Txn, str, _Message], _Result],
    message: _Message,
    *,
    writes: bool = True,
    objects: int = 0,
) -> _Result:
    """The handler is given the token, and checks it in its own transaction."""
    database, token = database_of(request), bearer_token(request)
    run = database.write if writes else database.read
    large_calls: LargeCalls = request.app.state.large_calls
    async with large_calls.turn(objects):
        return await asyncio.get_running_loop().run_in_executor(_THREADS, lambda: run(handler, token, message))
