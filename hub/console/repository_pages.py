"""Pages about the git repositories that the hub follows."""

from fastapi import APIRouter, Response

from hub.console.request import ConsoleRoute, PageNumber, SignedIn
from hub.features.repositories.views import get_repository, list_repositories
from hub.store.paging import Span, Window

router = APIRouter(route_class=ConsoleRoute)
_ROWS = 50


@router.get("/repositories")
def show_repositories(request: SignedIn, cursor: str = "") -> Response:
    return request.page("repositories.html", repositories=request.store.read(list_repositories, Window(_ROWS, cursor)))


@router.get("/repositories/{name}")
def show_repository(request: SignedIn, name: str, search: str = "", page: PageNumber = 1) -> Response:
    repository, part = request.store.read(get_repository, name), search.strip().lower()
    entries = [each for each in repository.placements if part in f"{each.name or ''} {each.file or ''}".lower()]
    return request.page("repository.html", repository=repository, entries=Span(page, _ROWS).of(entries))
