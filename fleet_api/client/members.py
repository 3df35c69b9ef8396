"""Members, and delivery to them after a restore."""

from __future__ import annotations

from collections.abc import Iterator

from fleet_api.client.connection import Connection, path_of
from fleet_api.models.members import (
    Member,
    MemberPatch,
    MemberRequest,
    MemberWithToken,
)
from fleet_api.models.operations import Delivery
from fleet_api.models.placements import (
    Binding,
)
from fleet_api.models.removals import MemberPreview, MemberPreviewRequest


class MembersCalls(Connection):
    def add_member(self, request: MemberRequest) -> MemberWithToken:
        return self._call(MemberWithToken, "POST", "/members", request.to_json())

    def member(self, name: str) -> Member:
        return self._call(Member, "GET", path_of("members", name))

    def members(self, *, selector: str | None = None) -> Iterator[Member]:
        return self._pages(Member, "/members", selector=selector)

    def member_bindings(self, name: str) -> Iterator[Binding]:
        return self._pages(Binding, path_of("members", name, "placements"))

    def update_member(self, name: str, patch: MemberPatch) -> Member:
        return self._call(Member, "PATCH", path_of("members", name), patch.model_dump(mode="json"))

    def preview_member(self, name: str, request: MemberPreviewRequest) -> MemberPreview:
        """What a relabel, a drain or a removal would take away from the member."""
        return self._call(MemberPreview, "POST", path_of("members", name, "preview"), request.model_dump(mode="json"))

    def remove_member(self, name: str, *, delete_workloads: bool = False) -> None:
        """Forget a member at once and leave its workloads running; or withdraw them first, and then forget it."""
        self._transport.request("DELETE", path_of("members", name), query={"deleteWorkloads": delete_workloads})

    def rejoin_member(self, name: str) -> Member:
        """Let a rebuilt cluster take the member's place, and its workloads."""
        return self._call(Member, "POST", path_of("members", name, "rejoin"))

    def new_member_token(self, name: str, *, join_token_seconds: int | None = None) -> MemberWithToken:
        """The member's other tokens stop working when the new one is first used."""
        body = {"joinTokenSeconds": join_token_seconds}
        return self._call(MemberWithToken, "POST", path_of("members", name, "token"), body)

    def delivery(self) -> Delivery:
        """Whether delivery is paused after a restore, what resuming would change, and any orphans."""
        return self._call(Delivery, "GET", "/delivery")

    def resume_delivery(self) -> Delivery:
        return self._call(Delivery, "POST", "/delivery/resume")
