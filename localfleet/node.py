"""A simulated node: it plays the kubelet and the load balancer. No container runs: the image's name decides."""

import json
import logging
import re
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from fleet_api.wording import moment
from localfleet.kubelet_logs import LogServer

NODE_NAME = "simulated-node"

_Json = dict[str, Any]
_CAPACITY = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "10Ti", "pods": "2000"}
_PATCH = {"Content-Type": "application/merge-patch+json", "User-Agent": NODE_NAME}
_log = logging.getLogger(__name__)
_FAILING_IMAGE = "fleethub.invalid/fail"
_UNREADY_IMAGE = "fleethub.invalid/unready"


class _Crash(NamedTuple):
    exit_code: int
    reason: str
    probe: str | None = None


_CRASHES = {
    "fleethub.invalid/crash": _Crash(1, "Error"),
    "fleethub.invalid/oom": _Crash(137, "OOMKilled"),
    "fleethub.invalid/unhealthy": _Crash(143, "Error", "Liveness"),
}


class SimulatedNode:
    """Follows pods and Services from background threads, and outlives restarts of the API server."""

    def __init__(self, connect: Callable[[], httpx.Client], certificate: Path, key: Path) -> None:
        self._connect = connect
        self._pods: dict[tuple[str, str], _Json] = {}
        self._logs = LogServer(self._pods, certificate, key)
        self._stopped = threading.Event()

    def start(self) -> None:
        with self._connect() as http:
            _check(http.post("/api/v1/nodes", json=_node()))
            # The node may be left from an earlier start, which had another port.
            port = {"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}}}}
            _check(http.patch(f"/api/v1/nodes/{NODE_NAME}/status", json=port, headers=_PATCH))
        for watch in (
            ("pods", f"spec.nodeName={NODE_NAME}", self._run_pod),
            # Older servers cannot select Services by type.
            ("services", "", _expose_service),
        ):
            threading.Thread(target=self._follow, args=watch, name=f"node-{watch[0]}", daemon=True).start()

    def stop(self) -> None:
        """The threads end with their watches, when the API server stops."""
        self._stopped.set()
        self._logs.shutdown()
        self._logs.server_close()

    def _run_pod(self, http: httpx.Client, pod: _Json) -> None:
        metadata = pod["metadata"]
        key = metadata["namespace"], metadata["name"]
        if "deletionTimestamp" in metadata:
            self._pods.pop(key, None)
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                _check(http.request("DELETE", _path("pods", pod), json=options))
            return
        status = _next_status(pod, _now())
        # The log and the events come first, since whoever sees the status may ask for them at once.
        self._pods[key] = {"metadata": metadata, "status": status or pod["status"]}
        if status:
            _warn(http, pod, status)
            _set_status(http, "pods", pod, status)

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
    # httpx's iter_lines also splits at U+0085 and the like, which JSON strings may contain.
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


def _warn(http: httpx.Client, pod: _Json, status: _Json) -> None:
    about = {"apiVersion": "v1", "kind": "Pod", **{key: pod["metadata"][key] for key in ("namespace", "name", "uid")}}
    warnings = (
        each for one in status["initContainerStatuses"] + status["containerStatuses"] for each in _warnings(one)
    )
    for number, (reason, message) in enumerate(warnings):
        event: _Json = {"metadata": {"name": f"{about['uid']}.{number}"}, "involvedObject": about, "type": "Warning"}
        event |= {"reason": reason, "message": f"{message} (simulated)", "source": {"component": NODE_NAME}}
        event |= {"count": 1, "firstTimestamp": _now(), "lastTimestamp": _now()}
        _check(http.post(f"/api/v1/namespaces/{about['namespace']}/events", json=event))


def _warnings(container: _Json) -> Iterator[tuple[str, str]]:
    state, crash = container["state"], _CRASHES.get(_repository(container))
    waiting = state.get("waiting", {}).get("reason")
    probe = "Readiness" if "running" in state and not container["ready"] else crash and crash.probe
    if probe and waiting != "PodInitializing":
        yield "Unhealthy", f"{probe} probe failed: HTTP probe failed with statuscode: 503"
    if waiting == "ImagePullBackOff":
        yield "Failed", f'Failed to pull image "{container["image"]}": not found'
    if waiting == "CrashLoopBackOff":
        yield "BackOff", f"Back-off restarting failed container {container['name']}"


def _repository(container: _Json) -> str:
    return re.split("[:@]", container["image"])[0]


def _expose_service(http: httpx.Client, service: _Json) -> None:
    is_ours = service["spec"].get("type") == "LoadBalancer" and "loadBalancerClass" not in service["spec"]
    if is_ours and not service["status"].get("loadBalancer"):
        _set_status(http, "services", service, {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}})


def _set_status(http: httpx.Client, resource: str, live: _Json, status: _Json) -> None:
    patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}, "status": status}
    _check(http.patch(f"{_path(resource, live)}/status", json=patch, headers=_PATCH))


def _path(resource: str, live: _Json) -> str:
    return f"/api/v1/namespaces/{live['metadata']['namespace']}/{resource}/{live['metadata']['name']}"


def _check(response: httpx.Response) -> None:
    """Raise what is worth another try. An object that changed or went has a newer event on its way."""
    if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        response.raise_for_status()
    if response.is_error and response.status_code not in (httpx.codes.NOT_FOUND, httpx.codes.CONFLICT):
        _log.warning("%s %s was refused: %s", response.request.method, response.url.path, response.text)


def _now() -> str:
    return moment(datetime.now(UTC))


def _next_status(pod: _Json, now: str) -> _Json | None:
    """The status that the pod should have, or None if it has it already."""
    spec, current = pod["spec"], pod.get("status", {})
    generation = pod["metadata"].get("generation")
    if current.get("phase") in ("Succeeded", "Failed"):
        return None
    if current.get("startTime") and current.get("observedGeneration") == generation:
        return None

    restarts = spec.get("restartPolicy", "Always") == "Always"
    in_job = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", []))
    init = [
        _container_status(container, now, restarts=restarts, finishes=container.get("restartPolicy") != "Always")
        for container in spec.get("initContainers", [])
    ]
    initialized = all(status["ready"] or _exit_code(status) == 0 for status in init)
    main = [
        _container_status(container, now, restarts=restarts, finishes=in_job)
        if initialized
        else _status(container, {"waiting": {"reason": "PodInitializing"}})
        for container in spec["containers"]
    ]
    ready = all(status["ready"] for status in main)
    conditions = {"PodScheduled": True, "Initialized": initialized, "ContainersReady": ready, "Ready": ready}
    return {
        "observedGeneration": generation,
        "phase": _phase(init, main),
        "startTime": current.get("startTime", now),
        "hostIP": "127.0.0.1",
        "podIP": "127.0.0.1",
        "conditions": [
            {"type": kind, "status": str(is_true), "lastTransitionTime": now} for kind, is_true in conditions.items()
        ],
        "initContainerStatuses": init,
        "containerStatuses": main,
    }


def _phase(init: list[_Json], main: list[_Json]) -> str:
    if any(_exit_code(status) for status in init + main):
        return "Failed"
    if all(_exit_code(status) == 0 for status in main):
        return "Succeeded"
    if any("waiting" in status["state"] and not status["restartCount"] for status in main):
        return "Pending"
    return "Running"


def _exit_code(status: _Json) -> int | None:
    code: int | None = status["state"].get("terminated", {}).get("exitCode")
    return code


def _container_status(container: _Json, now: str, *, restarts: bool, finishes: bool) -> _Json:
    image, repository = container["image"], _repository(container)
    if repository == _FAILING_IMAGE:
        message = f'Back-off pulling image "{image}"'
        return _status(container, {"waiting": {"reason": "ImagePullBackOff", "message": message}})
    if crash := _CRASHES.get(repository):
        ended = {"exitCode": crash.exit_code, "reason": crash.reason, "startedAt": now, "finishedAt": now}
        if not restarts:
            return _status(container, {"terminated": ended})
        message = f"back-off 5m0s restarting failed container={container['name']}"
        waiting = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
        return _status(container, waiting) | {"restartCount": 5, "lastState": {"terminated": ended}}
    if repository == _UNREADY_IMAGE:
        return _status(container, {"running": {"startedAt": now}}) | {"ready": False}
    if finishes:
        completed = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
        return _status(container, {"terminated": completed})
    return _status(container, {"running": {"startedAt": now}})


def _status(container: _Json, state: _Json) -> _Json:
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state,
        "ready": "running" in state,
        "started": "running" in state,
        "restartCount": 0,
    }
