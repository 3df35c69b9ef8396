"""Reading placements and their history, and controlling their rollouts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import fleet_api
from fleet_api.client.connection import Connection, path_of
from fleet_api.models.placements import (
    Approval,
    Binding,
    ChangedPlacement,
    Explanation,
    Placement,
    PlacementSummary,
    PolicyVersion,
    Rendered,
    Revision,
    RollbackPreview,
)
from fleet_api.models.removals import Removal, removal_id
from fleet_api.models.resources import PlacedResource, ResourceDetail


class PlacementCalls(Connection):
    def placement(self, name: str, *, show_secrets: bool = False) -> Placement:
        """Override values that may reach a Secret are masked. Sent back to `apply`, a mask means the stored value."""
        return self._call(Placement, "GET", path_of("placements", name), query={"showSecrets": show_secrets})

    def await_placement(self, name: str, until: Literal["applied", "available"]) -> Placement:
        """As `placement`, but the hub answers once it is so or has failed, and after half a second at most."""
        return self._call(Placement, "GET", path_of("placements", name), query={"until": until})

    def placements(self, *, selector: str | None = None) -> Iterator[PlacementSummary]:
        return self._pages(PlacementSummary, "/placements", selector=selector)

    def delete(self, name: str, *, abandon: bool = False) -> ChangedPlacement:
        """Start withdrawing a placement. It is gone when `placement` raises ApiError with status 404."""
        return self._call(ChangedPlacement, "DELETE", path_of("placements", name), query={"abandon": abandon})

    def bindings(self, name: str, *, state: str | None = None) -> Iterator[Binding]:
        return self._pages(Binding, path_of("placements", name, "members"), state=state)

    def resources(
        self,
        placement: str,
        *,
        member: str | None = None,
        kind: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        failed: bool | None = None,
    ) -> Iterator[PlacedResource]:
        query = {"member": member, "kind": kind, "namespace": namespace, "name": name, "failed": failed}
        return self._pages(PlacedResource, path_of("placements", placement, "resources"), **query)

    def resource(self, placement: str, id: int, *, show_secrets: bool = False) -> ResourceDetail:
        path = path_of("placements", placement, "resources", id)
        return self._call(ResourceDetail, "GET", path, query={"showSecrets": show_secrets})

    def explain(self, name: str) -> Explanation:
        return self._call(Explanation, "GET", path_of("placements", name, "explain"))

    def render(self, name: str, member: str, *, show_secrets: bool = False, values: bool = False) -> Rendered:
        """The manifests that a member gets, or with `values` its charts' values, which need the right to Secrets."""
        query = {"member": member, "showSecrets": show_secrets, "values": values}
        return self._call(Rendered, "GET", path_of("placements", name, "render"), query=query)

    def export(self, name: str, *, show_secrets: bool = False) -> fleet_api.ExportedPlacement:
        return self._call(
            fleet_api.ExportedPlacement,
            "GET",
            path_of("placements", name, "export"),
            query={"showSecrets": show_secrets},
        )

    def revisions(self, name: str) -> Iterator[Revision]:
        """The placement's revisions, newest first."""
        return self._pages(Revision, path_of("placements", name, "revisions"))

    def revision_diff(self, name: str, number: int, *, against: int | None = None) -> fleet_api.Diff:
        """How a revision differs from another, by default the one before it, without overrides."""
        path = path_of("placements", name, "revisions", number, "diff")
        return self._call(fleet_api.Diff, "GET", path, query={"against": against})

    def policies(self, name: str) -> Iterator[PolicyVersion]:
        """The history of the choice of members, newest first."""
        return self._pages(PolicyVersion, path_of("placements", name, "policies"))

    def rollback(
        self,
        name: str,
        *,
        to: int | None = None,
        with_policy: bool = False,
        policy: int | None = None,
        revision: int | None = None,
        if_generation: int | None = None,
        review_id: str | None = None,
        confirm: str | bool = False,
    ) -> ChangedPlacement:
        """Roll back. With `revision`, `if_generation` or `review_id`, the hub refuses unless that is still current.

        `confirm` lets a large removal go ahead: the one with that id in the preview, or with True the result's.
        """
        body: dict[str, object] = {"to": to, "withPolicy": with_policy, "policy": policy}
        body |= {
            "revision": revision,
            "generation": if_generation,
            "reviewId": review_id,
            "confirm": removal_id(confirm),
        }
        return self._call(ChangedPlacement, "POST", path_of("placements", name, "rollback"), body)

    def preview_rollback(
        self, name: str, *, to: int | None = None, with_policy: bool = False, policy: int | None = None
    ) -> RollbackPreview:
        query = {"to": to, "withPolicy": with_policy, "policy": policy}
        return self._call(RollbackPreview, "GET", path_of("placements", name, "rollback"), query=query)

    def confirm(self, name: str, *, id: str | None = None) -> Removal:
        """Release the held removal. With `id`, the hub refuses if that is no longer what is held."""
        return self._call(Removal, "POST", path_of("placements", name, "confirm"), {"id": id})

    def stage_diff(
        self, name: str, stage: str, *, revision: int | None = None, promotion: bool = False
    ) -> fleet_api.StageDiff:
        """What approving the stage, or a promotion to it, would let through, compared with what its members run."""
        path, query = (
            path_of("placements", name, "stages", stage, "diff"),
            {"revision": revision, "promotion": promotion},
        )
        return self._call(fleet_api.StageDiff, "GET", path, query=query)

    def stages(self, *, selector: str | None = None) -> Iterator[fleet_api.PlacementStages]:
        """The placements that have stages, with what each stage runs."""
        return self._pages(fleet_api.PlacementStages, "/stages", selector=selector)

    def promote(
        self, name: str, stage: str, *, revision: int | None = None, review_id: str | None = None
    ) -> fleet_api.Promotion:
        """Release to the stage a revision that has passed the stage before, by default the newest."""
        body = {"stage": stage, "revision": revision, "reviewId": review_id}
        return self._call(fleet_api.Promotion, "POST", path_of("placements", name, "promote"), body)

    def promote_all(self, request: fleet_api.PromotionsRequest) -> list[fleet_api.Promotion]:
        """The same for several placements. If one is refused, none is promoted."""
        return self._call(fleet_api.Promotions, "POST", "/promotions", request.to_json()).items

    def approve(
        self,
        name: str,
        stage: str,
        *,
        revision: int | None = None,
        review_id: str | None = None,
        gate: str | None = None,
    ) -> Approval:
        """With `revision`, `review_id` or `gate`, the hub refuses unless that is still the current one."""
        body = {"stage": stage, "revision": revision, "reviewId": review_id, "gate": gate}
        return self._call(Approval, "POST", path_of("placements", name, "approve"), body)

    def end_sync(self, name: str, *, complete: bool = True) -> Placement:
        """Rolls out a change that was applied with `more_follows`. Unless `complete`, its removal is held."""
        return self._call(Placement, "POST", path_of("placements", name, "synced"), query={"complete": complete})

    def pause(self, name: str) -> Placement:
        return self._call(Placement, "POST", path_of("placements", name, "pause"))

    def resume(self, name: str, *, revision: int | None = None, review_id: str | None = None) -> Placement:
        body = {"revision": revision, "reviewId": review_id}
        return self._call(Placement, "POST", path_of("placements", name, "resume"), body)
