"""The member cluster as a whole: which one it is, and lists of what it contains."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.models.troubleshooting import Findings
from member_agent.cluster.api import KubeApi, suppress_status
from member_agent.cluster.discovery import ApiResource, Discovery

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}
_PAGE = "500"
_IDENTITY_FRESH_SECONDS = 1
LIST_SECONDS = 30


class Disclosure(NamedTuple):
    """What the agent's owner lets the hub ask for."""

    describe: bool = True
    logs: bool = True


class Cluster:
    def __init__(self, api: KubeApi, disclosure: Disclosure) -> None:
        """Connects to the member's API server. Raises KubeError."""
        self.api, self.disclosure = api, disclosure
        self.deleted_hooks: dict[tuple[str, Identity], Findings] = {}
        """Evidence of hooks that a delete policy removed before the hub could ask for it, by placement and hook."""
        self.discovery = Discovery(api)
        self.uid = self._read_uid(10)
        major, minor = map(int, re.findall(r"\d+", api.get("/version")["gitVersion"])[:2])
        self.has_beta_apply = (major, minor) < (1, 22)
        """Whether the server was older than 1.22 at the agent's start. The workarounds do no harm after an upgrade."""
        self.replaced = False
        self.marked: set[Identity] = set()
        """Objects last seen with a marker, kept by the event loop. A wrong entry only costs a request."""
        self._verified_at = time.monotonic()

    def is_same_cluster(self, timeout: float = 10) -> bool:
        """False once another cluster answers at this address. Raises KubeError if the API server is unusable."""
        if not self.replaced and time.monotonic() - self._verified_at > _IDENTITY_FRESH_SECONDS:
            self.probe(timeout)
        return not self.replaced

    def probe(self, timeout: float = 10) -> None:
        """Raises KubeError unless the API server takes our credentials and reads from its etcd, or is only busy."""
        with suppress_status(429):
            self.replaced |= self._read_uid(timeout) != self.uid
            self._verified_at = time.monotonic()

    def objects(self, path: str, **query: str) -> Iterator[Manifest]:
        return (item for page in self.pages(path, query) for item in page.get("items") or ())

    def metadata(
        self, kind: ApiResource, namespace: str = "", *, selector: str = "", timeout: float = LIST_SECONDS
    ) -> Iterator[tuple[Identity, Manifest]]:
        """The `metadata` of each object of a kind, in one namespace or all."""
        for _, found in self.metadata_pages(kind, namespace, selector, timeout):
            yield from found.items()

    def metadata_pages(
        self, kind: ApiResource, namespace: str, selector: str, timeout: float = LIST_SECONDS
    ) -> Iterator[tuple[str, dict[Identity, Manifest]]]:
        """Yields a list's pages, each with the list's resourceVersion, which an aggregated API may leave empty."""
        query = {"labelSelector": selector} if selector else {}
        for page in self.pages(kind.path(namespace), query, _METADATA_ONLY, timeout):
            items = (item["metadata"] for item in page.get("items") or ())
            found = {kind.identity(each.get("namespace", ""), each["name"]): each for each in items}
            yield page.get("metadata", {}).get("resourceVersion", ""), found

    def pages(
        self, path: str, query: dict[str, str], headers: dict[str, str] | None = None, timeout: float = LIST_SECONDS
    ) -> Iterator[Manifest]:
        query = {**query, "limit": _PAGE}
        while True:
            page = self.api.request("GET", path, query=query, headers=headers, timeout=timeout).body
            yield page
            query["continue"] = page.get("metadata", {}).get("continue", "")
            if not query["continue"]:
                return

    def _read_uid(self, timeout: float) -> str:
        # The server gives up before we do, which tells one that waits for its etcd (504) from one that hangs.
        query = {"timeout": f"{int(timeout * 750)}ms"}
        reply = self.api.request("GET", "/api/v1/namespaces/kube-system", query=query, timeout=timeout, attempts=1)
        return str(reply.body["metadata"]["uid"])
