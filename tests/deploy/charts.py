"""The real helm, on our charts."""

import json
from pathlib import Path

import yaml

from fleet_runtime.pinned_programs import find_program
from tests.support.fleet import run_command

ROOT = Path(__file__).resolve().parents[2]
HUB_CHART = ROOT / "deploy/charts/fleethub"
AGENT_CHART = ROOT / "deploy/charts/fleethub-agent"


def helm(*args, values=None, cluster=None, status=0):
    env = {"KUBECONFIG": str(cluster.kubeconfig) if cluster else "/dev/null"}
    if cluster:
        env["KUBECACHEDIR"] = str(cluster.directory / "kubectl-cache")
    command = [find_program("helm"), *args, "--values", "/dev/stdin"]
    return run_command(command, env, input=json.dumps(values or {}), status=status)


def render(chart, values=None, *, release="fleethub", namespace="fleethub-system"):
    text = helm("template", release, chart, "--namespace", namespace, values=values).stdout
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def restricted_namespace(cluster):
    """One that admits only pods of the strictest Pod Security Standard."""
    name = cluster.namespace()
    cluster.patch(
        "Namespace", name, None, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    return name
