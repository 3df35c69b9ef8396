"""The git repositories that the hub follows."""

from __future__ import annotations

from collections.abc import Iterator

from fleet_api.client.connection import Connection, path_of
from fleet_api.models.repositories import Repository, RepositoryRequest, RepositorySummary


class RepositoriesCalls(Connection):
    def add_repository(self, request: RepositoryRequest, *, replace: bool = False) -> RepositorySummary:
        return self._call(RepositorySummary, "POST", "/repositories", request.to_json(), query={"replace": replace})

    def repository(self, name: str) -> Repository:
        return self._call(Repository, "GET", path_of("repositories", name))

    def repositories(self) -> Iterator[RepositorySummary]:
        return self._pages(RepositorySummary, "/repositories")

    def sync_repository(self, name: str) -> RepositorySummary:
        """Start a fetch. It is over once `syncs_finished` has reached this reply's `syncs_requested`."""
        return self._call(RepositorySummary, "POST", path_of("repositories", name, "sync"))

    def pause_repository(self, name: str) -> RepositorySummary:
        return self._call(RepositorySummary, "POST", path_of("repositories", name, "pause"))

    def resume_repository(self, name: str) -> RepositorySummary:
        return self._call(RepositorySummary, "POST", path_of("repositories", name, "resume"))

    def remove_repository(self, name: str) -> None:
        """Stop following it, and leave its placements as they are."""
        self._transport.request("DELETE", path_of("repositories", name))
