"""The routes on which an agent gets things."""

from fastapi import Request, Response

from fleet_api import protocol
from fleet_api.base import Manifest
from hub.access import agents
from hub.http.agents import agent_router, call_as_agent
from hub.http.dependencies import Id, database_of
from hub.members import requests
from hub.sync import leases, works
from hub.sync.waiters import Waiters

router = agent_router()
_SHARE_OF_LEASE = 0.4


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


@router.post("/sync", response_model=protocol.SyncReply)
async def sync_work(body: protocol.SyncRequest, request: Request) -> Response:
    """Renew the lease, then wait for new work. The wait holds no thread and no database connection."""
    waiters: Waiters = request.app.state.waiters
    wakeups_before = waiters.wakeups
    response = await call_as_agent(request, leases.renew_and_respond, body)
    seconds = min(body.wait_seconds, _SHARE_OF_LEASE * database_of(request).lease_seconds)
    if response.may_wait and await waiters.wait(response.member_id, response.position, seconds, since=wakeups_before):
        response = await call_as_agent(request, leases.respond_after_wait, body)
    return _json(response.content)


@router.post("/outage", status_code=204)
async def report_outage(body: protocol.ApiServerOutage, request: Request) -> None:
    await call_as_agent(request, leases.record_outage, body)


@router.post("/release", status_code=204)
async def release_lease(body: protocol.AgentMessage, request: Request) -> None:
    await call_as_agent(request, leases.release, body.instance)


@router.post("/join", status_code=204)
async def join_fleet(body: protocol.JoinRequest, request: Request) -> None:
    await call_as_agent(request, agents.join, body)


@router.post("/blobs", response_model=dict[str, Manifest])
async def fetch_blobs(body: protocol.BlobRequest, request: Request) -> Response:
    return _json(await call_as_agent(request, works.own_blobs, body.digests, writes=False, objects=len(body.digests)))


@router.get("/previews/{id}", response_model=protocol.Preview, name="fetch_preview")
@router.get("/requests/{id}", response_model=protocol.Preview)
async def fetch_request(id: Id, request: Request) -> Response:
    return _json(await call_as_agent(request, requests.read_request, id, writes=False))
