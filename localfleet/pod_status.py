"""What the simulated node reports for a pod. No container runs: the image's name decides."""

import re
from typing import Any

_Json = dict[str, Any]

_FAILING_IMAGE = "fleethub.invalid/fail"
_CRASHING_IMAGE = "fleethub.invalid/crash"


def next_status(pod: _Json, now: str) -> _Json | None:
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
            {"type": kind, "status": str(holds), "lastTransitionTime": now} for kind, holds in conditions.items()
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
    image = container["image"]
    repository = re.split("[:@]", image)[0]
    crashed = {"terminated": {"exitCode": 1, "reason": "Error", "startedAt": now, "finishedAt": now}}
    if repository == _FAILING_IMAGE:
        message = f'Back-off pulling image "{image}"'
        return _status(container, {"waiting": {"reason": "ImagePullBackOff", "message": message}})
    if repository == _CRASHING_IMAGE and restarts:
        message = f"back-off 5m0s restarting failed container={container['name']}"
        waiting = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
        return _status(container, waiting) | {"restartCount": 5, "lastState": crashed}
    if repository == _CRASHING_IMAGE:
        return _status(container, crashed)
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
