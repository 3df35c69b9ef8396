"""The requests that can be made about one object."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.cluster import old_servers
from member_agent.cluster.api import KubeApi, KubeError
from member_agent.cluster.discovery import ApiResource, is_built_in

FIELD_MANAGER = "fleethub"
# Lower than any real resourceVersion. An apply that carries it creates the object, or conflicts if there is one.
ONLY_IF_ABSENT = "1"
# An apply body is parsed as YAML even when it is JSON, and YAML refuses or changes these unless they are escaped:
# U+007F to U+009F, U+2028, U+2029, U+FEFF, U+FFFE and U+FFFF.
_UNSAFE_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")


def is_addressable(identity: Identity) -> bool:
    """Kubernetes allows no such name, and in a URL it could lead to another object."""
    return not any(part in (".", "..") or "/" in part or "%" in part for part in (identity.namespace, identity.name))


@dataclass
class Handle:
    """Methods raise KubeError. `permit` runs before every write that is not a dry run."""

    api: KubeApi
    kind: ApiResource
    identity: Identity
    permit: Callable[[], None]
    warnings: list[str] = field(default_factory=list)
    """The server's, from the latest write."""

    @property
    def _path(self) -> str:
        return self.kind.path(self.identity.namespace, self.identity.name)

    def get(self) -> Manifest | None:
        try:
            return self.api.get(self._path)
        except KubeError as error:
            if error.status == 404 and not error.is_unserved:
                return None
            raise

    def apply(self, body: Manifest, *, force: bool = False, dry_run: bool = False) -> Manifest:
        try:
            return self._apply(body, force, dry_run)
        except KubeError as error:
            if not (is_built_in(self.kind.group) and old_servers.REFUSAL.search(error.message)):
                raise
        return self._apply(old_servers.spelled_out(body), force, dry_run)

    def _apply(self, body: Manifest, force: bool, dry_run: bool) -> Manifest:
        text = _UNSAFE_IN_YAML.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), orjson.dumps(body))
        # An apply refuses unknown fields anyway. Validation would only parse it again, to look for repeated keys.
        query = {"force": str(force).lower(), "fieldValidation": "Ignore"}
        return self._write("PATCH", self._path, text, "apply-patch+yaml", dry_run, query)

    def create(self, body: Manifest, *, dry_run: bool = False) -> Manifest:
        return self._write("POST", self.kind.path(self.identity.namespace), orjson.dumps(body), "json", dry_run)

    def replace(self, body: Manifest, *, dry_run: bool = False) -> Manifest:
        return self._write("PUT", self._path, orjson.dumps(body), "json", dry_run)

    def merge(self, live: Manifest, changes: Manifest) -> Manifest:
        return self._write("PATCH", self._path, orjson.dumps(pinned(changes, live)), "merge-patch+json")

    def delete(self, live: Manifest) -> Manifest | None:
        """Delete exactly the object that was read. Returns it if it is still there, because of a finalizer."""
        options = {"propagationPolicy": "Background", "preconditions": _preconditions(live)}
        headers = {"Content-Type": "application/json"}
        try:
            reply = self.api.request("DELETE", self._path, orjson.dumps(options), headers=headers, permit=self.permit)
        except KubeError as error:
            if error.status == 404 and not error.is_unserved:
                return None
            raise
        # Some kinds answer with the object whether or not it has gone.
        left = None if reply.body.get("kind") == "Status" else self.get()
        return left if left and left["metadata"]["uid"] == live["metadata"]["uid"] else None

    def _write(
        self, method: str, path: str, body: bytes, type: str, dry_run: bool = False, query: dict[str, str] | None = None
    ) -> Manifest:
        reply = self.api.request(
            method,
            path,
            body,
            query={"fieldManager": FIELD_MANAGER, **(query or {}), **({"dryRun": "All"} if dry_run else {})},
            headers={"Content-Type": f"application/{type}"},
            permit=(lambda: None) if dry_run else self.permit,
        )
        self.warnings = reply.warnings
        return reply.body


def with_metadata(body: Manifest, **fields: object) -> Manifest:
    return {**body, "metadata": {**body.get("metadata", {}), **fields}}


def pinned(body: Manifest, live: Manifest) -> Manifest:
    """A body that the server refuses as a conflict if the object has changed since it was read."""
    return with_metadata(body, **_preconditions(live))


def _preconditions(live: Manifest) -> dict[str, str]:
    return {field: live["metadata"][field] for field in ("uid", "resourceVersion")}
