"""The agents' routes. `fleet_api.protocol` describes the conversation."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import orjson
from fastapi import APIRouter, Request, Response

from fleet_api import protocol
from fleet_api.base import Manifest
from hub.api.bodies import GuardedRoute
from hub.api.dependencies import Id, bearer_token, database_of
from hub.api.waiters import Waiters
from hub.services.agents import downloads, findings, identity, reports, sync

router = APIRouter(prefix="/agent", route_class=GuardedRoute, tags=["agents"])
_Result = TypeVar("_Result")
# Threads of their own, so that a whole fleet calling at once does not keep people waiting. A call takes the first
# lane that allows as many objects as it names, so that a small placement does not queue behind a large one.
_LANES = {
    most: ThreadPoolExecutor(threads, thread_name_prefix="agents") for most, threads in ((9, 4), (99, 1), (math.inf, 1))
}
_SHARE_OF_LEASE = 0.4


async def _call(
    request: Request, service: Callable[..., _Result], *args: Any, writes: bool = True, objects: int = 0
) -> _Result:
    """Each service checks the token in its own transaction."""
    database = database_of(request)
    run = partial(database.write if writes else database.read, service, bearer_token(request), *args)
    lane = next(threads for most, threads in _LANES.items() if objects <= most)
    result: _Result = await asyncio.get_running_loop().run_in_executor(lane, run)
    return result


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


@router.post("/sync", response_model=protocol.SyncReply)
async def sync_work(body: protocol.SyncRequest, request: Request) -> Response:
    """Renew the lease, then wait for new work. The wait holds no thread and no database connection."""
    waiters: Waiters = request.app.state.waiters
    mark = waiters.mark
    answer = await _call(request, sync.begin_sync, body)
    seconds = min(body.wait_seconds, _SHARE_OF_LEASE * database_of(request).lease_seconds)
    if not answer.urgent and await waiters.wait(answer.member_id, answer.position, seconds, since=mark):
        answer = await _call(request, sync.resume_sync, body)
    return _json(orjson.dumps(answer.reply))


@router.post("/blobs", response_model=dict[str, Manifest])
async def fetch_blobs(body: protocol.BlobRequest, request: Request) -> Response:
    return _json(await _call(request, downloads.own_blobs, body.digests, writes=False, objects=len(body.digests)))


@router.post("/report")
async def report_work(body: protocol.Report, request: Request) -> protocol.ReportReply:
    return await _call(request, reports.accept_report, body, objects=len(body.resources))


@router.post("/report-error", status_code=204)
async def report_error(body: protocol.ReportError, request: Request) -> None:
    await _call(request, reports.record_report_error, body)


@router.post("/outage", status_code=204)
async def report_outage(body: protocol.ApiServerOutage, request: Request) -> None:
    await _call(request, sync.record_outage, body)


@router.post("/facts", status_code=204)
async def report_facts(body: protocol.Facts, request: Request) -> None:
    await _call(request, findings.record_facts, body)


@router.post("/survey", status_code=204)
async def report_survey(body: protocol.Survey, request: Request) -> None:
    await _call(request, findings.record_survey, body)


@router.get("/previews/{id}", response_model=protocol.Preview)
async def fetch_preview(id: Id, request: Request) -> Response:
    return _json(await _call(request, downloads.own_preview, id, writes=False))


@router.post("/previews/{id}", status_code=204)
async def answer_preview(id: Id, body: protocol.PreviewResult, request: Request) -> None:
    await _call(request, findings.record_preview, id, body)


@router.post("/release", status_code=204)
async def release_lease(body: protocol.AgentMessage, request: Request) -> None:
    await _call(request, sync.release, body.instance)


@router.post("/join", status_code=204)
async def join_fleet(body: protocol.JoinRequest, request: Request) -> None:
    await _call(request, identity.join, body)
