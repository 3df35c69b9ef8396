"""The typed client for the hub's API."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import orjson
from pydantic import ValidationError

from fleet_api.base import LENIENT, Manifest, Model, Page
from fleet_api.context import load_context
from fleet_api.errors import ApiError, FleethubError
from fleet_api.models.access import AuditEntry, AuditOutcome, Grant, GrantRequest, Session, SignInOptions
from fleet_api.models.gates import Allowance, Check, Endpoint, EndpointRequest, Freeze, FreezeRequest
from fleet_api.models.members import (
    IssuedToken,
    Member,
    MemberPatch,
    MemberRequest,
    MemberWithToken,
    Token,
    TokenRequest,
)
from fleet_api.models.notifications import Channel, ChannelRequest
from fleet_api.models.operations import Delivery, Diff, Event, Failure, FailureGroup, RetryResult
from fleet_api.models.placements import (
    ApplyResult,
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
from fleet_api.models.removals import MemberPreview, MemberPreviewRequest, Removal
from fleet_api.models.repositories import Repository, RepositoryRequest, RepositorySummary
from fleet_api.models.resources import PlacedResource, ResourceDetail
from fleet_api.models.trees import ExportedPlacement
from fleet_api.models.troubleshooting import Description, Evidence, EvidenceSummary, Found, Logs
from fleet_api.spec.placement import PlacementSpec
from fleet_api.transport import Transport

_Reply = TypeVar("_Reply", bound=Model)


def _path(*parts: str | int) -> str:
    # Dots are escaped too, or the name ".." would lead to another route.
    return "".join("/" + quote(str(part) or " ", safe="", errors="replace").replace(".", "%2E") for part in parts)


def placement_body(
    manifests: Sequence[Manifest], spec: PlacementSpec | None, charts: Mapping[str, bytes] | None
) -> dict[str, Any]:
    body = {"spec": spec.to_json() if spec else {}, "manifests": list(manifests)}
    return body | {"charts": {name: b64encode(data).decode() for name, data in charts.items()}} if charts else body


class Client:
    """Methods raise ApiError when the hub refuses, and HubUnreachableError when it does not answer.

    Those that return iterators fetch page after page as they are read.
    """

    def __init__(self, url: str, token: str, *, ca_file: str | None = None, timeout: float = 120) -> None:
        self._transport = Transport(url, token, ca_file=ca_file, timeout=timeout)
        self.url = self._transport.url

    @classmethod
    def from_context(cls, *, timeout: float = 120) -> Self:
        """The hub that FLEETHUB_URL and FLEETHUB_TOKEN name, else the saved one."""
        context = load_context()
        return cls(context.url, context.token, ca_file=context.ca_file, timeout=timeout)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, reply: type[_Reply], method: str, path: str, body: Any = None, **options: Any) -> _Reply:
        content = self._transport.request(method, path, body, **options)
        try:
            return reply.model_validate(orjson.loads(content), context=LENIENT)
        except (ValidationError, orjson.JSONDecodeError):
            raise FleethubError(f"{self.url} did not answer as a fleethub hub does. Check the address.") from None

    def _pages(self, item: type[_Reply], path: str, **query: Any) -> Iterator[_Reply]:
        while True:
            page = self._call(Page[item], "GET", path, query=query)  # type: ignore[valid-type]
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def apply(
        self,
        name: str,
        manifests: Sequence[Manifest],
        spec: PlacementSpec | None = None,
        *,
        charts: Mapping[str, bytes] | None = None,
        include_generated: bool = False,
        allow_rolled_back: bool = False,
        if_generation: int | None = None,
    ) -> ApplyResult:
        """Create or replace a placement. `charts` has an archive for each helm source, as `Bundle.charts` does."""
        query = {"includeGenerated": include_generated, "allowRolledBack": allow_rolled_back}
        headers = {} if if_generation is None else {"If-Match": f'"{if_generation}"'}
        body = placement_body(manifests, spec, charts)
        return self._call(ApplyResult, "PUT", _path("placements", name), body, query=query, headers=headers)

    def diff(
        self,
        name: str,
        manifests: Sequence[Manifest],
        spec: PlacementSpec | None = None,
        *,
        charts: Mapping[str, bytes] | None = None,
        include_generated: bool = False,
        server: bool = False,
        timeout_seconds: float = 30,
        render_charts: bool = True,
    ) -> Diff:
        """What `apply` would change. With `server`, each member's agent also dry-runs it.

        Without `render_charts`, it only forecasts what a change to a chart removes, and no member is asked.
        """
        query = {"includeGenerated": include_generated, "server": server, "timeoutSeconds": timeout_seconds}
        query["renderCharts"] = render_charts
        path, body = _path("placements", name, "diff"), placement_body(manifests, spec, charts)
        return self._call(Diff, "POST", path, body, query=query, timeout=timeout_seconds + 120)

    def placement(self, name: str, *, show_secrets: bool = False) -> Placement:
        """Override values that may reach a Secret are masked. Sent back to `apply`, a mask means the stored value."""
        return self._call(Placement, "GET", _path("placements", name), query={"showSecrets": show_secrets})

    def placements(self, *, selector: str | None = None) -> Iterator[PlacementSummary]:
        return self._pages(PlacementSummary, "/placements", selector=selector)

    def delete(self, name: str, *, abandon: bool = False) -> ChangedPlacement:
        """Start withdrawing a placement. It is gone when `placement` raises ApiError with status 404."""
        return self._call(ChangedPlacement, "DELETE", _path("placements", name), query={"abandon": abandon})

    def bindings(self, name: str, *, state: str | None = None) -> Iterator[Binding]:
        return self._pages(Binding, _path("placements", name, "members"), state=state)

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
        return self._pages(PlacedResource, _path("placements", placement, "resources"), **query)

    def resource(self, placement: str, id: int, *, show_secrets: bool = False) -> ResourceDetail:
        path = _path("placements", placement, "resources", id)
        return self._call(ResourceDetail, "GET", path, query={"showSecrets": show_secrets})

    def describe(self, placement: str, id: int) -> Description:
        """Ask the member about the resource with this id. ApiError with status 409 says why it cannot tell."""
        return self._call(Description, "GET", _path("placements", placement, "resources", id, "describe"))

    def logs(
        self,
        placement: str,
        id: int,
        *,
        container: str | None = None,
        previous: bool = False,
        tail: int = 200,
        after: Mapping[str, datetime] | None = None,
    ) -> Logs:
        """To follow them, call again with `after`: each log's `last_time` by its `source`."""
        times = [f"{source}={time.isoformat()}" for source, time in (after or {}).items()]
        query = {"container": container, "previous": previous, "tail": tail, "after": times or None}
        return self._call(Logs, "GET", _path("placements", placement, "resources", id, "logs"), query=query)

    def list_evidence(self, name: str) -> Iterator[EvidenceSummary]:
        """What was kept of the placement's failures, newest first."""
        return self._pages(EvidenceSummary, _path("placements", name, "evidence"))

    def evidence(self, name: str, id: int) -> Evidence:
        return self._call(Evidence, "GET", _path("placements", name, "evidence", id))

    def find(
        self,
        *,
        image: str | None = None,
        chart: str | None = None,
        kind: str | None = None,
        name: str | None = None,
        selector: str | None = None,
    ) -> Iterator[Found]:
        """Which members hold what, by what was last applied. `selector` is for members."""
        query = {"image": image, "chart": chart, "kind": kind, "name": name, "selector": selector}
        return self._pages(Found, "/find", limit=2000, **query)

    def add_channel(self, request: ChannelRequest) -> Channel:
        return self._call(Channel, "POST", "/channels", request.to_json())

    def channels(self) -> Iterator[Channel]:
        return self._pages(Channel, "/channels")

    def remove_channel(self, name: str) -> None:
        self._transport.request("DELETE", _path("channels", name))

    def explain(self, name: str) -> Explanation:
        return self._call(Explanation, "GET", _path("placements", name, "explain"))

    def render(self, name: str, member: str, *, show_secrets: bool = False, values: bool = False) -> Rendered:
        """With `values`, the charts' merged values in place of the manifests. That needs what `show_secrets` does."""
        query = {"member": member, "showSecrets": show_secrets, "values": values}
        return self._call(Rendered, "GET", _path("placements", name, "render"), query=query)

    def export(self, name: str, *, show_secrets: bool = False) -> ExportedPlacement:
        return self._call(
            ExportedPlacement, "GET", _path("placements", name, "export"), query={"showSecrets": show_secrets}
        )

    def revisions(self, name: str) -> Iterator[Revision]:
        """Newest first."""
        return self._pages(Revision, _path("placements", name, "revisions"))

    def revision_diff(self, name: str, number: int, *, against: int | None = None) -> Diff:
        """How a revision differs from another, by default the one before it, without overrides."""
        path = _path("placements", name, "revisions", number, "diff")
        return self._call(Diff, "GET", path, query={"against": against})

    def policies(self, name: str) -> Iterator[PolicyVersion]:
        """The history of the choice of members, newest first."""
        return self._pages(PolicyVersion, _path("placements", name, "policies"))

    def rollback(
        self,
        name: str,
        *,
        to: int | None = None,
        with_policy: bool = False,
        policy: int | None = None,
        revision: int | None = None,
        if_generation: int | None = None,
    ) -> ChangedPlacement:
        """With `revision` or `if_generation`, the hub refuses unless that is still the current one."""
        body = {"to": to, "withPolicy": with_policy, "policy": policy}
        body |= {"revision": revision, "generation": if_generation}
        return self._call(ChangedPlacement, "POST", _path("placements", name, "rollback"), body)

    def preview_rollback(
        self, name: str, *, to: int | None = None, with_policy: bool = False, policy: int | None = None
    ) -> RollbackPreview:
        query = {"to": to, "withPolicy": with_policy, "policy": policy}
        return self._call(RollbackPreview, "GET", _path("placements", name, "rollback"), query=query)

    def confirm(self, name: str, *, id: str | None = None) -> Removal:
        """Release the held removal. With `id`, the hub refuses if that is no longer what is held."""
        return self._call(Removal, "POST", _path("placements", name, "confirm"), {"id": id})

    def approve(self, name: str, stage: str, *, revision: int | None = None) -> Approval:
        body = {"stage": stage, "revision": revision}
        return self._call(Approval, "POST", _path("placements", name, "approve"), body)

    def pause(self, name: str) -> Placement:
        return self._call(Placement, "POST", _path("placements", name, "pause"))

    def resume(self, name: str) -> Placement:
        return self._call(Placement, "POST", _path("placements", name, "resume"))

    def retry(
        self,
        placement: str | None = None,
        *,
        member: str | None = None,
        group: str | None = None,
        skip_delete_hooks: bool = False,
    ) -> RetryResult:
        body: dict[str, object] = {"placement": placement, "member": member, "group": group}
        # An older hub refuses a field that it does not know.
        body |= {"skipDeleteHooks": True} if skip_delete_hooks else {}
        return self._call(RetryResult, "POST", "/failures/retry", body)

    def failures(
        self,
        placement: str | None = None,
        *,
        member: str | None = None,
        reason: str | None = None,
        kind: str | None = None,
        selector: str | None = None,
    ) -> Iterator[FailureGroup]:
        query = {"placement": placement, "member": member, "reason": reason, "kind": kind}
        return self._pages(FailureGroup, "/failures", selector=selector, **query)

    def failure_instances(
        self,
        placement: str | None = None,
        *,
        group: str | None = None,
        member: str | None = None,
        reason: str | None = None,
        kind: str | None = None,
        selector: str | None = None,
    ) -> Iterator[Failure]:
        query = {"placement": placement, "group": group, "member": member, "reason": reason, "kind": kind}
        return self._pages(Failure, "/failures/instances", selector=selector, **query)

    def events(
        self,
        placement: str | None = None,
        *,
        member: str | None = None,
        type: str | None = None,
        after: int | None = None,
        selector: str | None = None,
    ) -> Iterator[Event]:
        """Newest first; or, with `after`, the events that follow that id, oldest first."""
        return self._pages(
            Event, "/events", placement=placement, member=member, type=type, after=after, selector=selector
        )

    def add_member(self, request: MemberRequest) -> MemberWithToken:
        return self._call(MemberWithToken, "POST", "/members", request.to_json())

    def member(self, name: str) -> Member:
        return self._call(Member, "GET", _path("members", name))

    def members(self, *, selector: str | None = None) -> Iterator[Member]:
        return self._pages(Member, "/members", selector=selector)

    def member_bindings(self, name: str) -> Iterator[Binding]:
        return self._pages(Binding, _path("members", name, "placements"))

    def update_member(self, name: str, patch: MemberPatch) -> Member:
        return self._call(Member, "PATCH", _path("members", name), patch.model_dump(mode="json"))

    def preview_member(self, name: str, request: MemberPreviewRequest) -> MemberPreview:
        """What a relabel, a drain or a removal would take away from the member."""
        return self._call(MemberPreview, "POST", _path("members", name, "preview"), request.model_dump(mode="json"))

    def remove_member(self, name: str, *, delete_workloads: bool = False) -> None:
        """Forget a member at once and leave its workloads running; or withdraw them first, and then forget it."""
        self._transport.request("DELETE", _path("members", name), query={"deleteWorkloads": delete_workloads})

    def rejoin_member(self, name: str) -> Member:
        """Let a rebuilt cluster take the member's place, and its workloads."""
        return self._call(Member, "POST", _path("members", name, "rejoin"))

    def new_member_token(self, name: str, *, join_token_seconds: int | None = None) -> MemberWithToken:
        """The member's other tokens stop working when the new one is first used."""
        body = {"joinTokenSeconds": join_token_seconds}
        return self._call(MemberWithToken, "POST", _path("members", name, "token"), body)

    def checks(self, name: str, *, revision: int | None = None) -> Iterator[Check]:
        """Each run of a Check task with its measurements, newest first."""
        return self._pages(Check, _path("placements", name, "checks"), revision=revision)

    def add_endpoint(self, request: EndpointRequest) -> Endpoint:
        return self._call(Endpoint, "POST", "/endpoints", request.to_json())

    def endpoints(self) -> Iterator[Endpoint]:
        return self._pages(Endpoint, "/endpoints")

    def remove_endpoint(self, name: str) -> None:
        self._transport.request("DELETE", _path("endpoints", name))

    def add_freeze(self, request: FreezeRequest) -> Freeze:
        return self._call(Freeze, "POST", "/freezes", request.to_json())

    def freezes(self) -> Iterator[Freeze]:
        """Those in force."""
        return self._pages(Freeze, "/freezes")

    def allow_through_freeze(self, name: str, placement: str, reason: str, *, revision: int | None = None) -> Allowance:
        """With `revision`, the hub refuses unless that is still the placement's current one."""
        body = {"placement": placement, "reason": reason, "revision": revision}
        return self._call(Allowance, "POST", _path("freezes", name, "allow"), body)

    def remove_freeze(self, name: str) -> None:
        self._transport.request("DELETE", _path("freezes", name))

    def add_repository(self, request: RepositoryRequest, *, replace: bool = False) -> RepositorySummary:
        return self._call(RepositorySummary, "POST", "/repositories", request.to_json(), query={"replace": replace})

    def repository(self, name: str) -> Repository:
        return self._call(Repository, "GET", _path("repositories", name))

    def repositories(self) -> Iterator[RepositorySummary]:
        return self._pages(RepositorySummary, "/repositories")

    def sync_repository(self, name: str) -> RepositorySummary:
        """Start a fetch. It is over once `syncs_finished` has reached this reply's `syncs_requested`."""
        return self._call(RepositorySummary, "POST", _path("repositories", name, "sync"))

    def pause_repository(self, name: str) -> RepositorySummary:
        return self._call(RepositorySummary, "POST", _path("repositories", name, "pause"))

    def resume_repository(self, name: str) -> RepositorySummary:
        return self._call(RepositorySummary, "POST", _path("repositories", name, "resume"))

    def remove_repository(self, name: str) -> None:
        """Stop following it, and leave its placements as they are."""
        self._transport.request("DELETE", _path("repositories", name))

    def whoami(self) -> Token:
        return self._call(Token, "GET", "/whoami")

    def create_token(self, request: TokenRequest) -> IssuedToken:
        # An older hub refuses a field that it does not know.
        body = {key: value for key, value in request.to_json().items() if value is not False}
        return self._call(IssuedToken, "POST", "/tokens", body)

    def tokens(self) -> Iterator[Token]:
        return self._pages(Token, "/tokens")

    def rotate_token(self, name: str, *, grace_seconds: int = 0) -> IssuedToken:
        return self._call(IssuedToken, "POST", _path("tokens", name, "rotate"), {"graceSeconds": grace_seconds})

    def revoke_token(self, name: str) -> None:
        self._transport.request("DELETE", _path("tokens", name))

    def sso_url(self) -> str | None:
        """Where a browser starts single sign-on, if the hub has it."""
        try:
            return self._call(SignInOptions, "GET", "/sign-in").sso_url
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    @classmethod
    def sign_in(
        cls, url: str, open_browser: Callable[[str], object], *, ca_file: str | None = None, timeout: float = 300
    ) -> IssuedToken:
        """Sign a person in, and return their session's token. `open_browser` is given the address to visit."""
        from fleet_api.browser_sign_in import wait_for_code

        with cls(url, "none", ca_file=ca_file, timeout=30) as client:
            if not (start := client.sso_url()):
                raise FleethubError(f"{client.url} has no single sign-on. Sign in with a token: fleethub login {url}")
            if not start.startswith(("http://", "https://")):
                raise FleethubError(f"{client.url} did not answer as a fleethub hub does. Check the address.")
            return client._call(IssuedToken, "POST", "/sign-in", wait_for_code(start, open_browser, timeout).to_json())

    def sign_out(self) -> None:
        """End this client's own session. A token is not affected."""
        self._transport.request("POST", "/sign-out")

    def add_grant(self, request: GrantRequest) -> Grant:
        return self._call(Grant, "POST", "/grants", request.to_json())

    def grants(self) -> Iterator[Grant]:
        return self._pages(Grant, "/grants")

    def remove_grant(self, name: str) -> None:
        self._transport.request("DELETE", _path("grants", name))

    def sessions(self) -> Iterator[Session]:
        return self._pages(Session, "/sessions")

    def end_session(self, id: int) -> None:
        self._transport.request("DELETE", _path("sessions", id))

    def audit(
        self, *, actor: str | None = None, since: datetime | None = None, outcome: AuditOutcome | None = None
    ) -> Iterator[AuditEntry]:
        """Newest first."""
        return self._pages(AuditEntry, "/audit", actor=actor, since=since and since.isoformat(), outcome=outcome)

    def delivery(self) -> Delivery:
        """Whether delivery is paused after a restore, what resuming would change, and any orphans."""
        return self._call(Delivery, "GET", "/delivery")

    def resume_delivery(self) -> Delivery:
        return self._call(Delivery, "POST", "/delivery/resume")
