"""What routes ask for: the database, the caller, and the page."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Path, Query, Request

from fleet_api.models.members import Role
from hub.errors import MissingTokenError, SessionEndedError, UnauthenticatedError
from hub.features.access.callers import Authenticator, Caller
from hub.features.access.control import narrow_to_placement
from hub.features.access.grants import NoGrantError
from hub.principal import Principal
from hub.store.audit import AuditDraft
from hub.store.database import Database
from hub.store.paging import Window
from hub.store.transaction import Txn

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")


class RequestDatabase(Database):
    """The database as one request uses it: a write that logs an event stores the request's audit entry with it."""

    def __init__(self, database: Database) -> None:
        vars(self).update(vars(database))
        self.audit: AuditDraft | None = None

    def write(
        self, function: Callable[Concatenate[Txn, _Args], _Result], /, *args: _Args.args, **kwargs: _Args.kwargs
    ) -> _Result:
        if (draft := self.audit) is None or draft.recorded:
            return super().write(function, *args, **kwargs)
        result, draft.recorded = super().write(lambda txn: (function(txn, *args, **kwargs), draft.record_change(txn)))
        return result


def database_of(request: Request) -> RequestDatabase:
    """The request's own database. Once a private caller is admitted, it shows only the rows within their limits."""
    if not hasattr(request.state, "database"):
        request.state.database = RequestDatabase(request.app.state.database)
    database: RequestDatabase = request.state.database
    return database


def authenticator_of(request: Request) -> Authenticator:
    authenticator: Authenticator = request.app.state.authenticator
    return authenticator


def public_url(request: Request) -> str:
    if configured := authenticator_of(request).settings.public_url:
        return str(configured).rstrip("/")
    proxied = request.headers.get("x-forwarded-proto", "").startswith("https")
    return str(request.base_url.replace(scheme="https") if proxied else request.base_url).rstrip("/")


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise MissingTokenError("Send a token in the header Authorization: Bearer TOKEN.")
    return token.strip()


def identify(request: Request, token: str) -> Caller:
    try:
        return authenticator_of(request).identify(token)
    except SessionEndedError as error:
        raise UnauthenticatedError(f"{error} Sign in again: fleethub login {public_url(request)} --sso") from None


def admit(request: Request, token: str) -> Caller:
    """Identifies the caller, and limits the request's database to what they may read. Every route and page uses it."""
    with noting_caller(request):
        caller = identify(request, token)
    principal, database = caller.principal, database_of(request)
    count_request(request, principal.subject or principal.name, f"The {principal}")
    record_caller(request, principal)
    request.state.principal, database.readable = principal, principal.readable
    _, found, rest = request.scope["path"].removeprefix("/api/v1").partition("/placements/")
    if found and principal.other_rights:
        return caller._replace(principal=database.read(narrow_to_placement, principal, rest.partition("/")[0]))
    return caller


def count_request(request: Request, key: str, who: str) -> None:
    authenticator_of(request).requests.take(key, f"{who} has made too many requests.")


def record_caller(request: Request, principal: Principal) -> None:
    draft = request.state.audit
    draft.actor, draft.actor_kind, draft.subject = principal.name, principal.kind, principal.subject


@contextlib.contextmanager
def noting_caller(request: Request) -> Iterator[None]:
    """Names the caller in the audit entry when they signed in but are refused for having no grant."""
    try:
        yield
    except NoGrantError as error:
        record_caller(request, error.caller)
        # On a public issuer, that can be anyone.
        address = request.state.audit.address or ""
        authenticator_of(request).failures.take(address, f"{error} Too many sign-ins have failed.")
        raise


class _HasRole:
    def __init__(self, role: Role) -> None:
        self._role = role

    def __call__(self, request: Request) -> Principal:
        if not hasattr(request.state, "caller"):
            request.state.caller = admit(request, bearer_token(request))
        principal: Principal = request.state.caller.principal
        principal.require(self._role)
        return principal


# These two are coroutines only so that FastAPI does not give each a thread.
async def _database(request: Request) -> Database:
    return database_of(request)


async def _window(
    limit: Annotated[int, Query(ge=1, le=5000)] = 500,
    cursor: Annotated[str | None, Query(description="The `next` of the previous page.")] = None,
) -> Window:
    return Window(limit, cursor)


Store = Annotated[Database, Depends(_database)]
Paging = Annotated[Window, Depends(_window)]
Viewer = Annotated[Principal, Depends(_HasRole("viewer"))]
Deployer = Annotated[Principal, Depends(_HasRole("deployer"))]
Admin = Annotated[Principal, Depends(_HasRole("admin"))]
Id = Annotated[int, Path(ge=0, lt=2**63)]
