"""What happens around every route and page: the audit trail, and the limit on failed sign-ins."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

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
from hub.store.schema import AuditRow

# Reads that are recorded although they change nothing.
_SENSITIVE = {"export_placement", "export_audit", "sign_in"}
_FALSE = ("false", "f", "0", "no", "n", "off")


class AuditedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        # They come too often, and the event log has what they change.
        routine = "/agent/" in self.path or self.name == "push_hook"

        async def audited(request: Request) -> Response:
            query = () if routine else request.query_params.multi_items()
            flags = (value for key, value in query if key in ("showSecrets", "values", "show"))
            reveals = any(value.lower() not in _FALSE for value in flags)
            path = request.scope["path"].removeprefix("/api/v1").strip("/")
            draft = AuditDraft(
                "read_secrets" if reveals and (request.method == "GET" or self.name == "diff_placement") else self.name,
                "/".join(path.split("/")[:2]),
                request.client and request.client.host,
            )
            wanted = not routine and (request.method != "GET" or reveals or self.name in _SENSITIVE)
            request.state.audit = draft
            if not routine:
                # A read that logs an event, as one of pods' logs does, is recorded along with that.
                database_of(request).audit = draft
            try:
                response = await handle(request)
            except (MissingTokenError, RateLimitedError):
                raise
            except UnauthenticatedError as error:
                # Taken first, so that strangers cannot fill the trail.
                authenticator_of(request).failures.take(draft.address or "", f"{error} Too many sign-ins have failed.")
                await _record_if_possible(request, draft, "Refused", str(error))
                raise
            except FleethubError as error:
                status = status_of(error)
                hidden = status == 404 and database_of(request).readable is not None
                known = bool(draft.actor) or (status == 403 and _within_failure_limit(request, draft))
                if known and (wanted or hidden or status == 403):
                    # The message about an invalid input can quote from it.
                    detail = "The input is not valid." if status in (413, 422) else str(error)
                    await _record_if_possible(request, draft, "Refused" if status < 500 else "Failed", detail)
                raise
            except Exception as error:
                if wanted and draft.actor:
                    invalid = isinstance(error, RequestValidationError)
                    detail = "The input is not valid." if invalid else "The request failed."
                    await _record_if_possible(request, draft, "Refused" if invalid else "Failed", detail)
                raise
            if wanted and not draft.recorded:
                # If this fails, so does the request: no Secret is shown off the record.
                await _record(
                    request, draft, "Succeeded", path if request.method == "GET" and path != draft.object else ""
                )
            return response

        return audited


def _within_failure_limit(request: Request, draft: AuditDraft) -> bool:
    with contextlib.suppress(RateLimitedError):
        authenticator_of(request).failures.take(draft.address or "", "")
        return True
    return False


async def _record(request: Request, draft: AuditDraft, outcome: AuditOutcome, detail: str) -> None:
    write = database_of(request).write
    await run_in_threadpool(write, lambda txn: txn.insert(AuditRow, [draft.values(txn.now, outcome, detail)]))


async def _record_if_possible(request: Request, draft: AuditDraft, outcome: AuditOutcome, detail: str) -> None:
    with contextlib.suppress(UnavailableError):
        await _record(request, draft, outcome, detail)
