"""The routes on which an agent joins, keeps its lease, and fetches works, manifests and requests."""

from fastapi import Request, Response

from fleet_api import protocol
from fleet_api.base import Manifest
from fleet_api.member_requests import Preview
from hub.agents.calls import FrequentRoute, agent_router, agent_token, call_as_agent
from hub.agents.polls import leases
from hub.agents.polls.long_polls import LongPolls
from hub.agents.polls.manifests import own_blobs
from hub.features.members import enrolments, requests
from hub.http.dependencies import Id

router = agent_router()


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


async def poll(body: protocol.SyncRequest, request: Request) -> Response:
    """Renew the lease, then wait for new work. The wait holds no thread and no database connection."""
    long_polls: LongPolls = request.app.state.long_polls
    return _json(await long_polls.answer(agent_token(request), body))


router.add_api_route(
    "/sync",
    poll,
    methods=["POST"],
    response_model=protocol.SyncReply,
    name="sync_work",
    route_class_override=FrequentRoute,
)


@router.post("/outage", status_code=204)
async def report_outage(body: protocol.ApiServerOutage, request: Request) -> None:
    await call_as_agent(request, leases.record_outage, body)


@router.post("/release", status_code=204)
async def release_lease(body: protocol.AgentMessage, request: Request) -> None:
    await call_as_agent(request, leases.release, body.instance)


@router.post("/join", status_code=204)
async def join_fleet(body: protocol.JoinRequest, request: Request) -> None:
    await call_as_agent(request, enrolments.join, body)


@router.post("/blobs", response_model=dict[str, Manifest])
async def fetch_blobs(body: protocol.BlobRequest, request: Request) -> Response:
    return _json(await call_as_agent(request, own_blobs, body.digests, writes=False, objects=len(body.digests)))


@router.get("/requests/{id}", response_model=Preview)
async def fetch_request(id: Id, request: Request) -> Response:
    return _json(await call_as_agent(request, requests.read_request, id, writes=False))
