"""A pod's state in a word, as the STATUS of `kubectl get pods`. Its phase stays Running through a crash loop."""

from __future__ import annotations

from fleet_api.base import Manifest
from member_agent.health.conditions import mapping


def pod_state(pod: Manifest) -> str:
    status = pod["status"]
    true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
    gated = any(each.get("reason") == "SchedulingGated" for each in status.get("conditions", ()))
    own: str = "SchedulingGated" if gated else status.get("reason") or status.get("phase", "")
    if unfinished := _initializing(pod):
        if "Initialized" not in true:
            return unfinished
        own = unfinished  # A sidecar has ended since, but the containers' own trouble comes first.
    containers = status.get("containerStatuses", ())
    stopped = [why for each in containers if (why := _why_not_running(each))]
    state = stopped[0] if stopped else own
    if state == "Completed" and any(each.get("ready") and "running" in each.get("state", {}) for each in containers):
        return "Running" if "Ready" in true else "NotReady"
    return state


def _initializing(pod: Manifest) -> str:
    specs = pod["spec"].get("initContainers", ())
    sidecars = {each["name"] for each in specs if each.get("restartPolicy") == "Always"}
    for done, each in enumerate(pod["status"].get("initContainerStatuses", ())):
        if mapping(each, "state", "terminated").get("exitCode") != 0 and not (
            each["name"] in sidecars and each.get("started")
        ):
            why = _why_not_running(each)
            return f"Init:{done}/{len(specs)}" if why in ("", "PodInitializing") else f"Init:{why}"
    return ""


def _why_not_running(container: Manifest) -> str:
    if ended := mapping(container, "state", "terminated"):
        code = f"Signal:{ended['signal']}" if ended.get("signal") else f"ExitCode:{ended.get('exitCode')}"
        return str(ended.get("reason") or code)
    return str(container.get("state", {}).get("waiting", {}).get("reason", ""))
