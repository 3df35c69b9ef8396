"""Checks, their endpoints, and freezes."""

from __future__ import annotations

from collections.abc import Iterator

from fleet_api.client.connection import Connection, path_of
from fleet_api.models.gates import Allowance, Check, Endpoint, EndpointRequest, Freeze, FreezeRequest


class GatesCalls(Connection):
    def checks(self, name: str, *, revision: int | None = None) -> Iterator[Check]:
        """Each run of a Check task with its measurements, newest first."""
        return self._pages(Check, path_of("placements", name, "checks"), revision=revision)

    def add_endpoint(self, request: EndpointRequest) -> Endpoint:
        return self._call(Endpoint, "POST", "/endpoints", request.to_json())

    def endpoints(self) -> Iterator[Endpoint]:
        return self._pages(Endpoint, "/endpoints")

    def remove_endpoint(self, name: str) -> None:
        self._transport.request("DELETE", path_of("endpoints", name))

    def add_freeze(self, request: FreezeRequest) -> Freeze:
        return self._call(Freeze, "POST", "/freezes", request.to_json())

    def freezes(self) -> Iterator[Freeze]:
        """Those in force."""
        return self._pages(Freeze, "/freezes")

    def allow_through_freeze(self, name: str, placement: str, reason: str, *, revision: int | None = None) -> Allowance:
        """With `revision`, the hub refuses unless that is still the placement's current one."""
        body = {"placement": placement, "reason": reason, "revision": revision}
        return self._call(Allowance, "POST", path_of("freezes", name, "allow"), body)

    def remove_freeze(self, name: str) -> None:
        self._transport.request("DELETE", path_of("freezes", name))
