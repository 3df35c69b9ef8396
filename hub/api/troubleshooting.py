"""Routes for finding out why a placement fails, and for being told that it does."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import ValidationError

from fleet_api.base import Page, describe_invalid
from fleet_api.errors import InputError
from fleet_api.member_requests import LogOptions
from fleet_api.models.channels import Channel, ChannelRequest
from fleet_api.models.troubleshooting import MOST_LOG_LINES, Description, Evidence, EvidenceSummary, Found, Logs
from hub.features.notifications import channels
from hub.features.troubleshooting import evidence, find, live
from hub.http.audited import audited
from hub.http.bodies import GuardedRoute
from hub.http.dependencies import Admin, Deployer, Id, Paging, Store, Viewer

router = APIRouter(route_class=GuardedRoute, tags=["troubleshooting"])


@router.get("/placements/{placement}/resources/{id}/describe")
async def describe_resource(placement: str, id: Id, principal: Viewer, store: Store) -> Description:
    """The live object's status, what it owns, and their events. 409 says why the member cannot tell."""
    return await live.describe(store, principal, placement, id)


@router.get("/placements/{placement}/resources/{id}/logs")
async def read_logs(
    placement: str,
    id: Id,
    principal: Deployer,
    store: Store,
    container: str | None = None,
    previous: bool = False,
    tail: Annotated[int, Query(ge=0, le=MOST_LOG_LINES)] = 200,
    after: Annotated[
        list[str] | None, Query(description="POD/CONTAINER=TIME, from an earlier reply: only the lines after that.")
    ] = None,
) -> Logs:
    """The logs of the object's pods. It needs a token that may change the placement, and is recorded as an event."""
    times = dict(each.partition("=")[::2] for each in after or ())
    try:
        options = LogOptions.model_validate(
            {"container": container, "previous": previous, "tail": tail, "after": times}
        )
    except ValidationError as error:
        raise InputError(describe_invalid(error.errors())) from None
    return await live.read_logs(store, principal, placement, id, options)


@router.get("/placements/{name}/evidence")
def list_evidence(name: str, _: Viewer, store: Store, window: Paging) -> Page[EvidenceSummary]:
    return store.read(evidence.list_evidence, name, window)


@router.get("/placements/{name}/evidence/{id}")
def get_evidence(name: str, id: Id, principal: Viewer, store: Store) -> Evidence:
    """Its log lines are left out for a token that may not read logs."""
    return store.write(evidence.read_evidence, principal, name, id)


@router.get("/find")
def find_resources(_: Viewer, store: Store, window: Paging, search: Annotated[find.Search, Depends()]) -> Page[Found]:
    """Which members hold what, by what was last applied there."""
    return find.find(store, search, window)


@router.post("/channels", status_code=201)
@audited("add_channel")
def add_channel(body: ChannelRequest, principal: Admin, store: Store, request: Request) -> Channel:
    return store.write(channels.add_channel, principal, body, str(request.base_url))


@router.get("/channels")
def list_channels(_: Admin, store: Store, window: Paging) -> Page[Channel]:
    return store.read(channels.CHANNELS.list, window)


@router.delete("/channels/{name}", status_code=204)
@audited("remove_channel")
def remove_channel(name: str, principal: Admin, store: Store) -> None:
    store.write(channels.CHANNELS.remove, principal, name)
