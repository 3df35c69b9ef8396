"""A simulated node: it plays the kubelet and the load balancer, so that workloads become available."""

import datetime
import json
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from localfleet.pod_status import next_status

NODE_NAME = "simulated-node"

_Json = dict[str, Any]
_CAPACITY = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "10Ti", "pods": "2000"}
_log = logging.getLogger(__name__)


class SimulatedNode:
    """Follows pods and Services from background threads, and outlives restarts of the API server."""

    def __init__(self, connect: Callable[[], httpx.Client]) -> None:
        self._connect = connect
        self._stopped = threading.Event()

    def start(self) -> None:
        with self._connect() as http:
            _check(http.post("/api/v1/nodes", json=_node()))
        for watch in (
            ("pods", f"spec.nodeName={NODE_NAME}", _run_pod),
            ("services", "spec.type=LoadBalancer", _expose_service),
        ):
            threading.Thread(target=self._follow, args=watch, name=f"node-{watch[0]}", daemon=True).start()

    def stop(self) -> None:
        """The threads end with their watches, when the API server stops."""
        self._stopped.set()

    def _follow(self, resource: str, selector: str, handle: Callable[[httpx.Client, _Json], None]) -> None:
        with self._connect() as http:
            while not self._stopped.is_set():
                try:
                    # From version 0, a watch begins with every existing object, so nothing is missed. Without a version
                    # it would wait for the server's cache to catch up with etcd, which etcd 3.4 never confirms.
                    query = {"watch": "true", "resourceVersion": "0", "fieldSelector": selector}
                    with http.stream("GET", f"/api/v1/{resource}", params=query, timeout=None) as events:
                        for line in _lines(events.raise_for_status()):
                            event = json.loads(line)
                            if event["type"] in ("ADDED", "MODIFIED") and not self._stopped.is_set():
                                handle(http, event["object"])
                except httpx.HTTPError as error:
                    _log.debug("The watch on %s ended: %s", resource, error)
                self._stopped.wait(0.5)


def _lines(response: httpx.Response) -> Iterator[bytes]:
    # httpx's iter_lines also splits at U+0085 and the like, which JSON strings may hold.
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _node() -> _Json:
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    ready = {"type": "Ready", "status": "True", "reason": "Simulated", "lastTransitionTime": _now()}
    return {
        "metadata": {"name": NODE_NAME, "labels": labels},
        "status": {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "conditions": [ready],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64"},
        },
    }


def _run_pod(http: httpx.Client, pod: _Json) -> None:
    metadata = pod["metadata"]
    if metadata.get("deletionGracePeriodSeconds"):
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        _check(http.request("DELETE", _path("pods", pod), json=options))
    elif "deletionTimestamp" not in metadata and (status := next_status(pod, _now())):
        _set_status(http, "pods", pod, status)


def _expose_service(http: httpx.Client, service: _Json) -> None:
    if "loadBalancerClass" not in service["spec"] and not service["status"].get("loadBalancer"):
        _set_status(http, "services", service, {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}})


def _set_status(http: httpx.Client, resource: str, live: _Json, status: _Json) -> None:
    patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}, "status": status}
    headers = {"Content-Type": "application/merge-patch+json", "User-Agent": NODE_NAME}
    _check(http.patch(f"{_path(resource, live)}/status", json=patch, headers=headers))


def _path(resource: str, live: _Json) -> str:
    return f"/api/v1/namespaces/{live['metadata']['namespace']}/{resource}/{live['metadata']['name']}"


def _check(response: httpx.Response) -> None:
    """Raise what is worth another try. An object that changed or went has a newer event on its way."""
    if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        response.raise_for_status()
    if response.is_error and response.status_code not in (httpx.codes.NOT_FOUND, httpx.codes.CONFLICT):
        _log.warning("%s %s was refused: %s", response.request.method, response.url.path, response.text)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
