"""The audit trail's entry for each request, and the limit on failed sign-ins.

Each route says with `@audited` or `@not_audited` what is recorded of it. Only a GET may leave that out, and then just
its refusals are recorded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from fleet_api.errors import FleethubError
from fleet_api.models.access import AuditOutcome
from hub.errors import MissingTokenError, RateLimitedError, UnauthenticatedError, UnavailableError
from hub.http.dependencies import authenticator_of, database_of
from hub.http.problems import status_of
from hub.store.audit import AuditDraft

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., object])
_FALSE = ("false", "f", "0", "no", "n", "off")


@dataclass(frozen=True)
class Auditing:
    """What the audit trail records of one route. Used as a decorator, it declares that for the route's function."""

    action: str | None = None
    """The action under which every call is recorded. It is stored, and people search for it, so it never changes."""
    reveals: Sequence[str] = ()
    """The query parameters that ask for secret values. A call that sets one is recorded as `read_secrets`."""

    def __call__(self, endpoint: _Endpoint) -> _Endpoint:
        vars(endpoint)["auditing"] = self
        return endpoint

    def action_of(self, request: Request) -> str | None:
        """The action to record for this request, or None if only a refusal is to be recorded."""
        flags = (value for name in self.reveals for value in request.query_params.getlist(name))
        return "read_secrets" if any(value.lower() not in _FALSE for value in flags) else self.action


def audited(action: str | None = None, *, reveals: Sequence[str] = ()) -> Auditing:
    return Auditing(action, reveals)


not_audited = Auditing()
"""For calls that come too often to record, and whose changes the event log has anyway."""


class AuditedRoute(APIRoute):
    default_auditing: ClassVar[Auditing | None] = None
    """The declaration for those routes of this class that make none themselves."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        declared: Auditing | None = getattr(self.endpoint, "auditing", self.default_auditing)
        if declared is None and self.methods != {"GET"}:
            raise TypeError(f"The route {self.name} can write, so it needs @audited(ACTION) or @not_audited.")

        async def record_call(request: Request) -> Response:
            action = declared.action_of(request) if declared else None
            path = request.scope["path"].removeprefix("/api/v1").strip("/")
            subject = "/".join(path.split("/")[:2])
            draft = AuditDraft(action or self.name, subject, request.client and request.client.host)
            request.state.audit = draft
            if declared is not not_audited:
                # A read that logs an event, as one of pods' logs does, is recorded along with that.
                database_of(request).audit = draft
            try:
                response = await handle(request)
            except (MissingTokenError, RateLimitedError):
                raise
            except UnauthenticatedError as error:
                # The limit is checked first, so that strangers cannot fill the trail.
                authenticator_of(request).failures.take(draft.address or "", f"{error} Too many sign-ins have failed.")
                await _record_if_possible(request, draft, "Refused", str(error))
                raise
            except FleethubError as error:
                status = status_of(error)
                hidden = status == 404 and database_of(request).readable is not None
                known = bool(draft.actor) or (status == 403 and _within_failure_limit(request, draft))
                if known and (action or hidden or status == 403):
                    # The message about an invalid input can quote from it.
                    detail = "The input is not valid." if status in (413, 422) else str(error)
                    await _record_if_possible(request, draft, "Refused" if status < 500 else "Failed", detail)
                raise
            except Exception as error:
                if action and draft.actor:
                    invalid = isinstance(error, RequestValidationError)
                    detail = "The input is not valid." if invalid else "The request failed."
                    await _record_if_possible(request, draft, "Refused" if invalid else "Failed", detail)
                raise
            if action and not draft.recorded:
                # If this fails, so does the request: no Secret is shown off the record.
                detail = path if request.method == "GET" and path != draft.object else ""
                await _record(request, draft, "Succeeded", detail)
            return response

        return record_call


def _within_failure_limit(request: Request, draft: AuditDraft) -> bool:
    with contextlib.suppress(RateLimitedError):
        authenticator_of(request).failures.take(draft.address or "", "")
        return True
    return False


async def _record(request: Request, draft: AuditDraft, outcome: AuditOutcome, detail: str) -> None:
    await run_in_threadpool(database_of(request).write, draft.record, outcome, detail)


async def _record_if_possible(request: Request, draft: AuditDraft, outcome: AuditOutcome, detail: str) -> None:
    with contextlib.suppress(UnavailableError):
        await _record(request, draft, outcome, detail)
