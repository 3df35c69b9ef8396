"""Pages about the whole fleet, and about one member."""

from fastapi import APIRouter, Response

from fleet_api.reasons import Reason
from hub.console.visit import ConsoleRoute, PageNumber, SignedIn
from hub.services.members.views import get_member, members_by_id
from hub.services.operations import overview
from hub.services.operations.delivery import get_delivery
from hub.services.operations.events import list_events
from hub.services.operations.failing import Filter, list_failures
from hub.services.operations.failures import list_groups
from hub.services.paging import Span, Window
from hub.store.transaction import Txn

router = APIRouter(route_class=ConsoleRoute)
_ROWS = 50
_GRID_ROWS, _GRID_COLUMNS = 25, 30


@router.get("/")
def show_overview(
    visit: SignedIn,
    placement: str = "",
    phase: str = "",
    member: str = "",
    page: PageNumber = 1,
    columns: PageNumber = 1,
) -> Response:
    rows, heads = Span(page, _GRID_ROWS), Span(columns, _GRID_COLUMNS)
    failure_count, cause_count = visit.store.read(overview.failure_totals)
    return visit.page(
        "overview.html",
        grid=visit.store.read(overview.health_grid, rows, heads, name=placement, phase=phase, member=member),
        failure_count=failure_count,
        cause_count=cause_count,
        causes=visit.store.read(list_groups, Filter(), Window(3)).items if failure_count else [],
    )


@router.get("/failures")
def show_failures(
    visit: SignedIn,
    placement: str = "",
    member: str = "",
    reason: str = "",
    kind: str = "",
    group: str = "",
    cursor: str = "",
) -> Response:
    """With `group`, the cursor pages through that group's instances."""
    wanted = Filter(*(text.strip() or None for text in (placement, member, reason, kind, group)))
    return visit.page(
        "failures.html",
        wanted=wanted,
        reasons=sorted(each.value for each in Reason),
        groups=visit.store.read(list_groups, wanted, Window(20, None if wanted.group else cursor)),
        instances=visit.store.read(list_failures, wanted, Window(_ROWS, cursor)) if wanted.group else None,
    )


@router.get("/members")
def show_members(visit: SignedIn, search: str = "", state: str = "", page: PageNumber = 1) -> Response:
    def read(txn: Txn) -> dict[str, object]:
        ranking = overview.rank_members(txn, Span(page, _ROWS), search, state)
        return {"ranking": ranking, "details": members_by_id(txn, [line.id for line in ranking.shown.items])}

    return visit.page("members.html", **visit.store.read(read))


@router.get("/members/{name}")
def show_member(visit: SignedIn, name: str, search: str = "", state: str = "", page: PageNumber = 1) -> Response:
    return visit.page(
        "member.html",
        member=visit.store.read(get_member, name),
        ranking=visit.store.read(overview.rank_member_bindings, name, Span(page, _ROWS), search, state),
        causes=visit.store.read(list_groups, Filter(member=name), Window(3)),
        events=visit.store.read(list_events, Window(10), member=name),
    )


@router.get("/events")
def show_events(visit: SignedIn, placement: str = "", member: str = "", type: str = "", cursor: str = "") -> Response:
    wanted = {"placement": placement.strip() or None, "member": member.strip() or None, "type": type.strip() or None}
    events = visit.store.read(list_events, Window(_ROWS, cursor), after=None, **wanted)
    return visit.page("events.html", events=events)


@router.get("/delivery")
def show_delivery(visit: SignedIn, page: PageNumber = 1) -> Response:
    surveys = visit.store.read(get_delivery).members
    surveys.sort(key=lambda each: (-len(each.changes), -len(each.orphans)))
    change_count = sum(len(each.changes) for each in surveys)
    unsurveyed = sum(each.held is not None and each.surveyed_at is None for each in surveys)
    shown = Span(page, 20).of(surveys)
    return visit.page("delivery.html", surveys=shown, change_count=change_count, unsurveyed=unsurveyed)
