"""Routes for the fleet as a whole: failures, events and delivery."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from fleet_api.base import Page
from fleet_api.models.operations import Delivery, Event, Failure, FailureGroup, RetryRequest, RetryResult
from hub.api.bodies import GuardedRoute
from hub.api.dependencies import Admin, Deployer, Paging, Store, Viewer
from hub.services.operations import delivery, events, failing, failures
from hub.services.paging import Window

router = APIRouter(route_class=GuardedRoute, tags=["operations"])
_Filter = Annotated[failing.Filter, Depends()]


@router.get("/failures")
def list_failure_groups(
    _: Viewer, store: Store, wanted: _Filter, limit: Annotated[int, Query(ge=1, le=500)] = 50, cursor: str | None = None
) -> Page[FailureGroup]:
    """Failures grouped by cause, the largest group first."""
    return store.read(failures.list_groups, wanted, Window(limit, cursor))


@router.get("/failures/instances")
def list_failures(_: Viewer, store: Store, wanted: _Filter, window: Paging) -> Page[Failure]:
    return store.read(failing.list_failures, wanted, window)


@router.post("/failures/retry")
def retry_failures(request: RetryRequest, caller: Deployer, store: Store) -> RetryResult:
    return store.write(failures.retry, caller, request)


@router.get("/events")
def list_events(
    _: Viewer,
    store: Store,
    window: Paging,
    placement: str | None = None,
    member: str | None = None,
    type: str | None = None,
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="List what follows this id, oldest first.")] = None,
) -> Page[Event]:
    return store.read(events.list_events, window, placement=placement, member=member, type=type, after=after)


@router.get("/delivery")
def get_delivery(_: Viewer, store: Store) -> Delivery:
    """Whether delivery is held after a restore, what resuming would change, and any orphans."""
    return store.read(delivery.get_delivery)


@router.post("/delivery/resume")
def resume_delivery(caller: Admin, store: Store) -> Delivery:
    return store.write(delivery.resume_delivery, caller)
