"""Which kinds the member serves. Only the group-versions in use are read, and again when a kind is missing."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.cluster.api import KubeApi, KubeError, suppress_status

_GROUP_OR_VERSION = re.compile(r"[a-z0-9][-a-z0-9.]*")
# Many objects of one missing kind share one look.
_FRESH_SECONDS = 0.05
_TIMEOUT_SECONDS = 10
_BUILT_IN_GROUPS = {"", "apps", "autoscaling", "batch", "policy"} | {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
        "storage",
    )
}


def is_built_in(group: str) -> bool:
    return group in _BUILT_IN_GROUPS


@dataclass(frozen=True, slots=True)
class ApiResource:
    group: str
    version: str
    name: str
    plural: str
    namespaced: bool
    scalable: bool = False
    placeable: bool = True

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        collection = f"{_root(self.group, self.version)}{scope}/{self.plural}"
        return f"{collection}/{quote(name, safe='')}" if name else collection

    def identity(self, namespace: str, name: str) -> Identity:
        return Identity(self.group, self.name, namespace if self.namespaced else "", name)


def _root(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


class Discovery:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._served: dict[tuple[str, str], tuple[float, dict[str, ApiResource]]] = {}
        self._reading: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def find(self, group: str, version: str, kind: str) -> ApiResource | None:
        """Looks a kind up. None means that the member does not serve it. Raises KubeError if the member cannot say."""
        known = self._served.get((group, version))
        return (known and known[1].get(kind)) or self._read(group, version).get(kind)

    def find_in_any_version(self, group: str, preferred: str, kind: str) -> ApiResource | None:
        return self.find(group, preferred, kind) or next(self.each_version(group, kind), None)

    def each_version(self, group: str, kind: str) -> Iterator[ApiResource]:
        if group and not _GROUP_OR_VERSION.fullmatch(group):
            return iter(())
        versions = [entry["version"] for entry in self._get(f"/apis/{group}", "versions")] if group else ["v1"]
        return filter(None, (self.find(group, version, kind) for version in versions))

    def forget(self, group: str, version: str) -> None:
        self._served.pop((group, version), None)

    def every_kind(self) -> list[ApiResource]:
        """Lists each kind that a placed object could have, once. A group whose backend is down is left out."""
        kinds = {("", kind.name): kind for kind in self._read("", "v1").values()}
        for group in self._get("/apis", "groups"):
            for entry in group["versions"]:
                with contextlib.suppress(KubeError):
                    for kind in self._read(group["name"], entry["version"]).values():
                        kinds.setdefault((kind.group, kind.name), kind)
        return [kind for kind in kinds.values() if kind.placeable and kind.plural != "events"]

    def _read(self, group: str, version: str) -> dict[str, ApiResource]:
        if not all(_GROUP_OR_VERSION.fullmatch(part) for part in (group or "core", version)):
            return {}
        asked_at = time.monotonic()
        with self._reading[group, version]:
            known = self._served.get((group, version))
            if known and known[0] > asked_at - _FRESH_SECONDS:
                return known[1]
            resources = self._get(_root(group, version), "resources")
            names = {resource["name"] for resource in resources}
            kinds = {
                resource["kind"]: ApiResource(
                    group,
                    version,
                    resource["kind"],
                    resource["name"],
                    bool(resource["namespaced"]),
                    scalable=f"{resource['name']}/scale" in names,
                    placeable={"list", "patch"} <= set(resource.get("verbs") or ()),
                )
                for resource in resources
                if "/" not in resource["name"]
            }
            self._served[group, version] = time.monotonic(), kinds
            return kinds

    def _get(self, path: str, field: str) -> list[Manifest]:
        with suppress_status(404):
            return self._api.request("GET", path, timeout=_TIMEOUT_SECONDS).body.get(field) or []
        return []
