"""Pages that ask a member, show kept evidence, or search the fleet. None refreshes itself: each view has a cost."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from fleet_api.member_requests import LogOptions
from fleet_api.models.troubleshooting import MOST_LOG_LINES
from hub.console.placement_pages import resource_heading
from hub.console.request import ConsoleRoute, FilterText, PageNumber, SignedIn
from hub.errors import ConflictError
from hub.features.troubleshooting import live
from hub.features.troubleshooting.evidence import read_evidence
from hub.features.troubleshooting.find import Search, find, versions_by_member
from hub.http.dependencies import Id
from hub.store.paging import Span, Window

router = APIRouter(route_class=ConsoleRoute)
_ROWS = 50


@router.get("/placements/{name}/resources/{id}/describe")
async def show_description(request: SignedIn, name: str, id: Id) -> Response:
    heading = await run_in_threadpool(request.store.read, resource_heading, request, name, id)
    found, refusal = None, None
    try:
        found = await live.describe(request.store, request.principal, name, id)
    except ConflictError as error:
        refusal = str(error)
    return request.page("live.html", tab="Describe", **heading, found=found, refusal=refusal)


@router.get("/placements/{name}/resources/{id}/logs")
async def show_logs(
    request: SignedIn,
    name: str,
    id: Id,
    container: Annotated[str, Query(max_length=253)] = "",
    previous: bool = False,
    tail: Annotated[int, Query(ge=0, le=MOST_LOG_LINES)] = 200,
) -> Response:
    heading = await run_in_threadpool(request.store.read, resource_heading, request, name, id)
    found, refusal = None, None
    options = LogOptions(container=container.strip() or None, previous=previous, tail=tail)
    try:
        found = await live.read_logs(request.store, request.principal, name, id, options)
    except ConflictError as error:
        refusal = str(error)
    return request.page("live.html", tab="Logs", **heading, found=found, refusal=refusal, options=options)


@router.get("/placements/{name}/evidence/{id}")
def show_evidence(request: SignedIn, name: str, id: Id) -> Response:
    return request.page("evidence.html", found=request.store.write(read_evidence, request.principal, name, id))


@router.get("/find")
def show_found(
    request: SignedIn,
    image: FilterText = "",
    chart: FilterText = "",
    kind: FilterText = "",
    name: FilterText = "",
    selector: FilterText = "",
    page: PageNumber = 1,
    cursor: str = "",
) -> Response:
    search = Search(*(text or None for text in (image, chart, kind, name, selector)))
    if search != Search():
        with request.filtering():
            found = find(request.store, search, Window(_ROWS, cursor))
            members, totals = request.store.read(versions_by_member, search, Span(page, _ROWS))
            return request.page("find.html", found=found, members=members, totals=totals)
    return request.page("find.html", found=None)
