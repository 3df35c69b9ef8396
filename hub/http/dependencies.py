"""What routes ask for: the database, the caller, and the page."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from fleet_api.models.members import Role
from hub.access.tokens import authenticate
from hub.errors import UnauthenticatedError
from hub.principal import Principal
from hub.store.database import Database
from hub.store.paging import Window


def database_of(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise UnauthenticatedError("Send a token in the header Authorization: Bearer TOKEN.")
    return token.strip()


class _HasRole:
    def __init__(self, role: Role) -> None:
        self._role = role

    def __call__(self, request: Request) -> Principal:
        principal = database_of(request).read(authenticate, bearer_token(request))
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
