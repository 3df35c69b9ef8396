"""The member cluster as a whole: which one it is, and lists of what it holds."""

from __future__ import annotations

import time
from collections.abc import Iterator

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.cluster.api import KubeApi
from member_agent.cluster.discovery import Discovery, Kind

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}
_PAGE = "500"
_IDENTITY_FRESH_SECONDS = 1


class Cluster:
    def __init__(self, api: KubeApi) -> None:
        """Raises KubeError."""
        self.api = api
        self.discovery = Discovery(api)
        self.uid = self._read_uid()
        self.replaced = False
        self.marked: set[Identity] = set()
        """Objects last seen with a marker. A hint that saves requests; no decision rests on it."""
        self._verified_at = time.monotonic()

    def is_still_itself(self) -> bool:
        """False once another cluster answers at this address. Raises KubeError."""
        if not self.replaced and time.monotonic() - self._verified_at > _IDENTITY_FRESH_SECONDS:
            self.replaced = self._read_uid() != self.uid
            self._verified_at = time.monotonic()
        return not self.replaced

    def objects(self, path: str, **query: str) -> Iterator[Manifest]:
        return self._pages(path, query, {})

    def metadata(self, kind: Kind, namespace: str = "", **query: str) -> Iterator[tuple[Identity, Manifest]]:
        """The `metadata` of each object of a kind, in one namespace or all."""
        for item in self._pages(kind.path(namespace), query, _METADATA_ONLY):
            metadata = item["metadata"]
            yield kind.identity(metadata.get("namespace", ""), metadata["name"]), metadata

    def _pages(self, path: str, query: dict[str, str], headers: dict[str, str]) -> Iterator[Manifest]:
        query = {**query, "limit": _PAGE}
        while True:
            page = self.api.request("GET", path, query=query, headers=headers, timeout=30).body
            yield from page.get("items") or ()
            query["continue"] = page.get("metadata", {}).get("continue", "")
            if not query["continue"]:
                return

    def _read_uid(self) -> str:
        return str(self.api.request("GET", "/api/v1/namespaces/kube-system", timeout=10).body["metadata"]["uid"])
