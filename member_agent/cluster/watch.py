"""One watch of the metadata of a kind's objects."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from member_agent.cluster.api import KubeApi, KubeError
from member_agent.cluster.discovery import ApiResource

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"}
# The server is asked to end each request after so long. Only that tells a quiet kind from a connection that hangs.
_REQUEST_SECONDS = 20, 30
_GRACE_SECONDS = 5


class Change(NamedTuple):
    metadata: Manifest
    deleted: bool
    """Whether the object was deleted, or has only lost the label that is watched."""

    def is_after(self, version: str) -> bool:
        """An aggregated API's resourceVersions need not be numbers. Any other one then counts as later."""
        own: str = self.metadata.get("resourceVersion", "")
        return int(own) > int(version) if own.isdecimal() and version.isdecimal() else own != version or self.deleted


class Watch:
    def __init__(self, api: KubeApi, kind: ApiResource, namespace: str, selector: str, since: float) -> None:
        self._api, self._kind, self._path, self._selector = api, kind, kind.path(namespace), selector
        self.opened, self.stopped = threading.Event(), threading.Event()
        self.since = since
        """The time after which the watch delivers every change."""

    def follow(self, version: str, deliver: Callable[[Identity, Change], None]) -> None:
        """Deliver each change after a resourceVersion. Once stopped, it returns with the next event or request's end.

        Raises KubeError if changes may have been missed, so that only a new list can tell where to go on from.
        """
        while not self.stopped.is_set():
            seconds, began = random.randint(*_REQUEST_SECONDS), time.monotonic()
            for type, found in self._api.changes(
                self._path,
                version,
                {"labelSelector": self._selector},
                seconds=seconds,
                grace=_GRACE_SECONDS,
                headers=_METADATA_ONLY,
                opened=self.opened.set,
            ):
                if self.stopped.is_set():
                    return
                metadata = found["metadata"]
                version = metadata.get("resourceVersion", version)
                if type != "BOOKMARK":
                    identity = self._kind.identity(metadata.get("namespace", ""), metadata["name"])
                    deliver(identity, Change(metadata, type == "DELETED"))
            if time.monotonic() - began < seconds * 0.9:
                # Its CRD has changed or gone, or the server is stopping, and may come back with an older etcd.
                raise KubeError(0, f"the server ended the watch of {self._path}")
