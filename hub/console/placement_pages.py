"""Pages about one placement. No service is ever given the caller to read with, so Secret values stay masked."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from fleet_api.models.operations import Diff
from fleet_api.models.placements import RollbackRequest
from hub.api.dependencies import Id
from hub.console.visit import ConsoleRoute, PageNumber, SignedIn, Visit
from hub.services.operations.events import list_events
from hub.services.operations.failing import Filter
from hub.services.operations.failures import list_groups
from hub.services.operations.overview import rank_placement_bindings
from hub.services.paging import Span, Window
from hub.services.placements.decisions import explain_placement
from hub.services.placements.history import list_revisions, revision_diff
from hub.services.placements.lookup import find_placement, has_control
from hub.services.placements.policies import list_policies
from hub.services.placements.resources import get_resource, list_resources
from hub.services.placements.rollback import preview_rollback
from hub.services.placements.views import placement_view
from hub.store.transaction import Txn

router = APIRouter(prefix="/placements/{name}", route_class=ConsoleRoute)
_ROWS = 50
_Revision = Annotated[int | None, Query(ge=1, lt=2**31)]


def _heading(txn: Txn, visit: Visit, name: str) -> dict[str, Any]:
    row = find_placement(txn, name)
    controls = bool(visit.proof) and has_control(txn, visit.caller, row)
    return {
        "name": name,
        "placement": placement_view(txn, row, show_secrets=False),
        "paused": row.paused,
        "controls": controls,
        "steers": controls and row.deleted_at is None,
    }


def _tab(visit: Visit, name: str, template: str, **values: Any) -> Response:
    return visit.page(f"placement/{template}.html", **visit.store.read(_heading, visit, name), **values)


def _changes(diff: Diff, page: int) -> dict[str, Any]:
    return {"diff": diff, "changes": Span(page, _ROWS).of([each for group in diff.groups for each in group.changes])}


@router.get("")
def show_placement(visit: SignedIn, name: str, search: str = "", state: str = "", page: PageNumber = 1) -> Response:
    ranking = visit.store.read(rank_placement_bindings, name, Span(page, _ROWS), search, state)
    return _tab(visit, name, "status", ranking=ranking, causes=visit.store.read(list_groups, Filter(name), Window(3)))


@router.get("/resources")
def show_resources(
    visit: SignedIn,
    name: str,
    member: str = "",
    kind: str = "",
    namespace: str = "",
    object: str = "",
    failed: bool = False,
    cursor: str = "",
) -> Response:
    typed = {"member": member, "kind": kind, "namespace": namespace, "name": object}
    wanted = {field: text.strip() or None for field, text in typed.items()}
    found = visit.store.read(list_resources, name, Window(_ROWS, cursor), failed=failed or None, **wanted)
    return _tab(visit, name, "resources", resources=found, failed=failed)


@router.get("/resources/{id}")
def show_resource(visit: SignedIn, name: str, id: Id) -> Response:
    def read(txn: Txn) -> dict[str, Any]:
        steers = bool(visit.proof) and has_control(txn, visit.caller, find_placement(txn, name))
        return {"resource": get_resource(txn, name, id), "steers": steers}

    return visit.page("resource.html", **visit.store.read(read))


@router.get("/scheduling")
def show_scheduling(visit: SignedIn, name: str, search: str = "", page: PageNumber = 1) -> Response:
    explanation = visit.store.read(explain_placement, name)
    wanted = [each for each in explanation.members if search.strip().lower() in each.cluster_name]
    return _tab(visit, name, "scheduling", explanation=explanation, decisions=Span(page, _ROWS).of(wanted))


@router.get("/revisions")
def show_history(visit: SignedIn, name: str, cursor: str = "") -> Response:
    revisions = visit.store.read(list_revisions, name, Window(_ROWS, cursor))
    return _tab(
        visit, name, "history", revisions=revisions, policies=visit.store.read(list_policies, name, Window(_ROWS))
    )


@router.get("/revisions/{number}")
def show_revision(
    visit: SignedIn,
    name: str,
    number: Annotated[int, Path(ge=1, lt=2**31)],
    against: _Revision = None,
    page: PageNumber = 1,
) -> Response:
    kept = [each.number for each in visit.store.read(list_revisions, name, Window()).items]
    against = against or next((each for each in kept if each < number), None)
    diff = visit.store.read(revision_diff, name, number, against)
    return _tab(visit, name, "revision", number=number, against=against, kept=kept, **_changes(diff, page))


@router.get("/rollback")
def show_rollback(
    visit: SignedIn,
    name: str,
    to: _Revision = None,
    with_policy: bool = False,
    policy: _Revision = None,
    page: PageNumber = 1,
) -> Response:
    def read(txn: Txn) -> dict[str, Any]:
        request = RollbackRequest(to=to, with_policy=with_policy, policy=policy)
        preview = preview_rollback(txn, visit.caller, name, request)
        diff = revision_diff(txn, name, preview.to or preview.revision, preview.revision)
        earlier = list_revisions(txn, name, Window()).items[1:]
        return {**_heading(txn, visit, name), **_changes(diff, page), "preview": preview, "earlier": earlier}

    return visit.page("placement/rollback.html", **visit.store.read(read))


@router.get("/events")
def show_placement_events(visit: SignedIn, name: str, cursor: str = "") -> Response:
    return _tab(visit, name, "events", events=visit.store.read(list_events, Window(_ROWS, cursor), placement=name))
