"""The steps in docs/operations.md that rebuild a hub, run as they are written, with real agents and API servers."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from localfleet.product import agent_process
from tests.support.command_line import CommandLine
from tests.support.git import members_file, placement
from tests.support.waiting import eventually

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operations.md"
URL = "https://git.example.com/fleet.git"
TEMPLATES = """\
apiVersion: v1
kind: Secret
metadata: {name: "db-{{ .Values.site }}"}
stringData: {password: {{ randAlphaNum 20 | quote }}}
---
{{- define "token" }}{{ dig "data" "token" (randAlphaNum 21 | b64enc) (lookup "v1" "Secret" "default" "api") }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: api}
data: {token: {{ include "token" . }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations: {generated: {{ randAlphaNum 20 | quote }}, checksum: {{ include "token" . | sha256sum | quote }}}
    spec: {containers: [{name: db, image: db, envFrom: [{secretRef: {name: "db-{{ .Values.site }}"}}]}]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "pre-install,pre-upgrade,post-upgrade"}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: db}]}}}
"""


def steps():
    section = PAGE.read_text().partition("## Rebuilding from git")[2].partition("\n## ")[0]
    lines = [line for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.strip()]


def tree(namespace, *picked):
    stages = [{"name": env, "selector": f"env={env}"} for env in ("canary", "prod")]
    helm = {"chart": "../chart", "namespace": namespace, "values": {"site": "${MEMBER-CLUSTER-NAME}"}}
    source, pick_one = {"helm": helm}, {"placementType": "PickN", "numberOfClusters": 1}
    files = members_file(**{"eu-1": {"env": "prod"}, "eu-2": {"env": "canary"}}) | {
        "chart/Chart.yaml": "apiVersion: v2\nname: db\nversion: 1.0.0\n",
        "chart/templates/all.yaml": TEMPLATES,
        "db/placement.yaml": placement("db", sources=[source], strategy={"stages": stages, "minAvailableSeconds": 0}),
    }
    for name in picked:
        files[f"{name}/placement.yaml"] = placement(name, policy=pick_one)
        files[f"{name}/map.yaml"] = (
            f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: {namespace}}}"
        )
        # All that this chart has is named after its member.
        own = {"helm": helm | {"chart": "../named"}}
        files[f"named-{name}/placement.yaml"] = placement(f"named-{name}", sources=[own], policy=pick_one)
        files["named/Chart.yaml"] = "apiVersion: v2\nname: named\nversion: 1.0.0\n"
        files["named/templates/key.yaml"] = TEMPLATES.partition("---")[0].replace("db-", "{{ .Release.Name }}-")
    return files


@pytest.mark.long
def test_a_lost_hub_is_rebuilt_with_no_pod_restarted_and_no_hook_run(
    make_fleet, fresh_cluster, local_git, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    fleet, remote, namespace = make_fleet(), local_git.new_remote(), "default"
    cli, clusters = CommandLine(fleet), {"eu-1": fresh_cluster(), "eu-2": fresh_cluster()}
    Path("fleet.token").write_text(cli("enrolment", "add", "fleet", "--member", "*").stdout)
    for name, cluster in clusters.items():
        flags = "--join-token-file", str(tmp_path / "fleet.token"), "--member", name, "--resync", "1"
        own = tmp_path / f"{name}.token", cluster.agent_kubeconfig, tmp_path / f"{name}.log"
        fleet.agents[name] = agent_process(name, fleet.url, *own, flags)
        fleet.agents[name].start()

    def members(field):
        return [getattr(each, field) for each in fleet.client.members()]

    eventually(lambda: members("state") == ["Ready"] * 2, 120)
    remote.commit(tree(namespace))
    cli("repo", "add", "fleet", remote.url, "--allow-members")
    cli("repo", "sync", "fleet", "--wait", "available")
    # All go to one member, where a new hub that looked only at the load would spread them.
    cli("member", "cordon", "eu-2")
    remote.commit(tree(namespace, "one", "two"))
    cli("repo", "sync", "fleet", "--wait", "available")

    def running():
        kinds = "Pod", "Job", "Deployment", "Secret", "ConfigMap"
        objects = ((name, each) for name, it in clusters.items() for kind in kinds for each in it.list(kind, namespace))
        return {
            (name, each["metadata"]["uid"]): (each["metadata"]["name"], each.get("data"), each.get("spec"))
            for name, each in objects
        }

    before, marks = running(), {name: cluster.audit_mark() for name, cluster in clusters.items()}
    fleet.hubs[0].kill()
    shutil.rmtree(fleet.directory / "hub")
    # One agent lives through the loss, and the other starts again with the token of the lost hub.
    fleet.agents["eu-2"].restart()
    fleet.hubs[0].start()
    fleet.wait_ready()
    assert members("name") == []

    for words in steps():
        cli(*(remote.url if word == URL else word for word in words))
        if words[:2] == ["member", "list"]:
            eventually(lambda: members("inherited_count") == [7, 3], 120)

    assert running() == before
    for name, cluster in clusters.items():
        writes = [each for each in cluster.writes(since=marks[name]) if each.namespace == namespace]
        assert writes and not [each for each in writes if each.name == "migrate"]
    eventually(lambda: members("inherited_count") == [0, 0], 60)

    remote.commit({"chart/Chart.yaml": "apiVersion: v2\nname: db\nversion: 1.0.1\n"})
    cli("repo", "sync", "fleet", "--wait", "available")
    hook = clusters["eu-1"].get("Job", "migrate", namespace)
    assert ("eu-1", hook["metadata"]["uid"]) not in before, "the next change runs its hooks"
