"""The two routes that take manifests: apply and diff."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from fleet_api.base import NAME_PATTERN
from fleet_api.models.operations import Diff
from fleet_api.models.placements import ApplyResult
from hub.api.bodies import GuardedRoute
from hub.api.dependencies import Deployer, Store
from hub.services.placements import previews
from hub.services.placements.diff import forecast
from hub.services.placements.draft import Draft, read_draft
from hub.services.placements.submit import submit

router = APIRouter(route_class=GuardedRoute, tags=["placements"])
_Name = Annotated[str, Path(pattern=NAME_PATTERN, max_length=253)]
_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"$ref": "#/components/schemas/PlacementRequest"}},
            "application/yaml": {"schema": {"type": "string", "description": "What `fleethub apply -f` reads."}},
        },
    }
}


async def _draft(
    request: Request,
    name: _Name,
    caller: Deployer,
    include_generated: Annotated[bool, Query(alias="includeGenerated")] = False,
    namespace: Annotated[
        str | None,
        Query(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63, description="For objects that name none."),
    ] = None,
) -> Draft:
    caller.require_placement(name)
    body = await request.body()
    # Parsed, a body takes several times its size, so large ones take turns.
    async with request.app.state.large_bodies if len(body) > 1024 * 1024 else asyncio.Lock():
        return await run_in_threadpool(read_draft, name, body, include_generated=include_generated, namespace=namespace)


_Draft = Annotated[Draft, Depends(_draft)]


@router.put("/placements/{name}", openapi_extra=_BODY, responses={201: {"model": ApplyResult}})
def apply_placement(
    name: _Name,
    caller: Deployer,
    draft: _Draft,
    store: Store,
    response: Response,
    if_match: Annotated[str | None, Header()] = None,
    allow_rolled_back: Annotated[bool, Query(alias="allowRolledBack")] = False,
) -> ApplyResult:
    """Create or replace a placement. The same content again makes no new revision."""
    result = store.write(submit, caller, name, draft, if_match=if_match, allow_rolled_back=allow_rolled_back)
    response.status_code = 201 if result.result == "Created" else 200
    response.headers["ETag"] = f'"{result.metadata.generation}"'
    return result


@router.post("/placements/{name}/diff", openapi_extra=_BODY)
async def diff_placement(
    name: _Name,
    caller: Deployer,
    draft: _Draft,
    store: Store,
    server: Annotated[bool, Query(description="Also have each member's agent dry-run the change.")] = False,
    timeout: Annotated[float, Query(alias="timeoutSeconds", gt=0, le=600)] = 30,
) -> Diff:
    """What applying this would change. Nothing is written to any member."""
    found = await run_in_threadpool(store.read, forecast, caller, name, draft)
    if server:
        asked = await run_in_threadpool(store.write, previews.ask, caller, name, draft, found, timeout)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and await run_in_threadpool(store.read, previews.unanswered, asked):
            await asyncio.sleep(0.1)
        found.diff.dry_runs = await run_in_threadpool(store.write, previews.take_answers, asked)
    return found.diff
