"""Routes that read and act on placements."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query, Response

from fleet_api.base import Page
from fleet_api.models.operations import Diff
from fleet_api.models.placements import (
    Binding,
    BindingState,
    ChangedPlacement,
    Explanation,
    Placement,
    PlacementSummary,
    PolicyVersion,
    Rendered,
    Reviewed,
    Revision,
    RollbackPreview,
    RollbackRequest,
)
from fleet_api.models.removals import ConfirmRequest, Removal
from fleet_api.models.resources import PlacedResource, ResourceDetail
from fleet_api.models.trees import ExportedPlacement
from fleet_api.waiting import Goal
from hub.api import awaiting
from hub.features.members import selection
from hub.features.placements import actions, export, history, member_renders, resources, rollback, views
from hub.http.audited import audited
from hub.http.bodies import GuardedRoute
from hub.http.dependencies import Deployer, Id, Paging, Store, Viewer

router = APIRouter(prefix="/placements", route_class=GuardedRoute, tags=["placements"])
_Number = Annotated[int | None, Query(ge=1, lt=2**31)]
_ShowSecrets = Annotated[bool, Query(alias="showSecrets", description="Needs a token that may change the placement.")]


@router.get("")
def list_placements(_: Viewer, store: Store, window: Paging, selector: str | None = None) -> Page[PlacementSummary]:
    return store.read(views.list_placements, window, selector)


@router.get("/{name}")
@audited(reveals=["showSecrets"])
async def get_placement(
    name: str,
    principal: Viewer,
    store: Store,
    response: Response,
    reveal: _ShowSecrets = False,
    until: Annotated[
        Goal | None, Query(description="Answer once it is so or has failed, and after half a second at most.")
    ] = None,
) -> Placement:
    placement = await awaiting.read_placement(store, name, principal if reveal else None, until)
    response.headers["ETag"] = f'"{placement.metadata.generation}"'
    return placement


@router.delete("/{name}", status_code=202)
@audited("delete_placement")
def delete_placement(
    name: str,
    principal: Deployer,
    store: Store,
    abandon: bool = False,
    if_match: Annotated[str | None, Header()] = None,
) -> ChangedPlacement:
    """Start withdrawing the placement. It is gone once every member has confirmed."""
    return store.write(actions.delete_placement, principal, name, abandon=abandon, if_match=if_match)


@router.get("/{name}/members")
def list_bindings(
    name: str, _: Viewer, store: Store, window: Paging, state: BindingState | None = None
) -> Page[Binding]:
    return views.page_of(store.read(views.bindings_of_placement, name), window, state)


@router.get("/{placement}/resources")
def list_resources(
    placement: str, _: Viewer, store: Store, window: Paging, wanted: Annotated[resources.ResourceFilter, Depends()]
) -> Page[PlacedResource]:
    return store.read(resources.list_resources, placement, window, wanted)


@router.get("/{placement}/resources/{id}")
@audited(reveals=["showSecrets"])
def get_resource(
    placement: str, id: Id, principal: Viewer, store: Store, reveal: _ShowSecrets = False
) -> ResourceDetail:
    """One object on one member, with its desired and last-applied manifests."""
    return store.read(resources.get_resource, placement, id, principal if reveal else None)


@router.get("/{name}/explain")
def explain_placement(name: str, _: Viewer, store: Store) -> Explanation:
    return store.read(selection.explain_placement, name)


@router.get("/{name}/render")
@audited(reveals=["showSecrets", "values"])
def render_placement(
    name: str,
    member: str,
    principal: Viewer,
    store: Store,
    reveal: _ShowSecrets = False,
    values: Annotated[
        bool, Query(description="The charts' merged values instead. It needs what showSecrets does.")
    ] = False,
) -> Rendered:
    return member_renders.render_placement(store, name, member, principal if reveal or values else None, values=values)


@router.get("/{name}/export")
@audited("export_placement", reveals=["showSecrets"])
def export_placement(name: str, principal: Viewer, store: Store, reveal: _ShowSecrets = False) -> ExportedPlacement:
    """The spec and the latest revision, in a form that can be submitted again."""
    return store.read(export.export_placement, principal, name, reveal=reveal)


@router.get("/{name}/revisions")
def list_revisions(name: str, _: Viewer, store: Store, window: Paging) -> Page[Revision]:
    return store.read(history.list_revisions, name, window)


@router.get("/{name}/revisions/{number}/diff")
def diff_revisions(
    name: str,
    number: Annotated[int, Path(ge=1, lt=2**31)],
    _: Viewer,
    store: Store,
    against: _Number = None,
) -> Diff:
    return store.read(history.revision_diff, name, number, against)


@router.get("/{name}/policies")
def list_policies(name: str, _: Viewer, store: Store, window: Paging) -> Page[PolicyVersion]:
    """The history of the choice of members, newest first."""
    return store.read(history.list_policies, name, window)


@router.get("/{name}/rollback")
def preview_rollback(
    name: str,
    principal: Viewer,
    store: Store,
    to: _Number = None,
    with_policy: Annotated[bool, Query(alias="withPolicy")] = False,
    policy: _Number = None,
) -> RollbackPreview:
    """What a rollback would restore and take away."""
    request = RollbackRequest(to=to, with_policy=with_policy, policy=policy)
    return store.read(rollback.preview_rollback, principal, name, request)


@router.post("/{name}/rollback")
@audited("roll_back")
def roll_back(name: str, principal: Deployer, store: Store, request: RollbackRequest | None = None) -> ChangedPlacement:
    return store.write(rollback.rollback, principal, name, request or RollbackRequest())


@router.post("/{name}/confirm")
@audited("confirm_removal")
def confirm_removal(name: str, principal: Deployer, store: Store, request: ConfirmRequest | None = None) -> Removal:
    """Release the removal that `status.heldRemoval` lists.

    Objects that only wait for another placement's charts need an `id`, which the refusal without one gives.
    """
    return store.write(actions.confirm_removal, principal, name, request.id if request else None)


@router.post("/{name}/synced")
@audited("end_sync")
def end_sync(
    name: str,
    principal: Deployer,
    store: Store,
    complete: Annotated[
        bool, Query(description="With false, some of the rest was refused, so its removal is held.")
    ] = True,
) -> Placement:
    """Roll out a change that was applied with `moreFollows`."""
    return store.write(actions.end_sync, principal, name, complete=complete)


@router.post("/{name}/pause")
@audited("pause_rollout")
def pause_rollout(name: str, principal: Deployer, store: Store) -> Placement:
    return store.write(actions.set_paused, principal, name, paused=True)


@router.post("/{name}/resume")
@audited("resume_rollout")
def resume_rollout(name: str, principal: Deployer, store: Store, request: Reviewed | None = None) -> Placement:
    return store.write(actions.set_paused, principal, name, request, paused=False)
