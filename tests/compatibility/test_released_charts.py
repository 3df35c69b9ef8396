"""A placement that a release made with --helm, rendered in the client, moves to renders in the hub."""

from datetime import UTC, datetime

import pytest

from fleet_api.models.members import MemberPatch
from tests.charts.comparison import helm
from tests.charts.writing import config_map, secret
from tests.compatibility.released_hub import MEMBER, ReleasedHub, start_released_agent
from tests.compatibility.releases import RELEASES, extract
from tests.support.waiting import eventually

TEMPLATES = {
    "plain": config_map("plain", "{{ .Values.limit }} {{ .Release.Name }} {{ .Release.IsUpgrade }}"),
    "kept": config_map("kept").replace("  name:", "  annotations: {helm.sh/resource-policy: keep}\n  name:"),
    "hook": config_map("hook").replace("  name:", "  annotations: {helm.sh/hook: pre-install}\n  name:"),
    "version": config_map("version", "{{ .Capabilities.APIVersions.Has `apps/v1/Deployment` }}"),
}


def test_only_what_the_member_renders_differently_is_written(first_release, cluster, programs, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(programs("helm").parent), prepend=":")
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: demo, version: 1.0.0}")
    for name, text in TEMPLATES.items():
        (tmp_path / f"chart/templates/{name}.yaml").write_text(text)
    namespace = cluster.namespace()
    apply = (
        "apply",
        "app",
        "--helm",
        tmp_path / "chart",
        "--set",
        "limit=1000000",
        "-n",
        namespace,
        "--wait",
        "available",
    )
    with ReleasedHub(first_release, tmp_path, None) as fleet:
        start_released_agent(first_release, fleet, cluster)
        fleet.cli(*apply)
        agent, mark = fleet.agents[MEMBER], cluster.audit_mark()
        agent.stop(), fleet.hubs[0].stop()
        agent.env, stopped = {}, datetime.now(UTC)
        fleet.upgrade_hub()
        agent.start()
        fleet.wait_joined(since=stopped)

        fleet.cli(*apply)

        assert fleet.client.placement("app").spec.helm_sources
        assert [each.name for each in cluster.writes(since=mark) if each.namespace == namespace] == ["version"]
        assert cluster.get("ConfigMap", "version", namespace)["data"]["value"] == "true"
        assert cluster.get("ConfigMap", "hook", namespace)


@pytest.mark.long
def test_the_renders_of_a_release_stay_through_an_upgrade_and_go_on_from_there(
    cluster, programs, database_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(programs("helm").parent), prepend=":")
    release, name = extract(RELEASES[-1], tmp_path), cluster.namespace()
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: demo, version: 1.0.0}")
    site = config_map("site", "{{ .Values.site }} {{ .Capabilities.KubeVersion.Major }}")
    extra = f"{{{{ if not .Values.less }}}}{config_map('extra')}{{{{ end }}}}"
    (tmp_path / "chart/templates/all.yaml").write_text(site + secret("key", "{{ randAlphaNum 20 }}") + extra)
    helm("install", "app", tmp_path / "chart", "-n", name, cluster=cluster)
    key = cluster.get("Secret", "key", name)["data"]
    site_value = "site=${MEMBER-CLUSTER-LABEL-KEY-env}"
    apply = "apply", "app", "--helm", tmp_path / "chart", "--set", site_value, "-n", name, "--wait", "available"
    (tmp_path / "fleet").mkdir()
    with ReleasedHub(release, tmp_path / "fleet", None if "sqlite" in database_url else database_url) as fleet:
        start_released_agent(release, fleet, cluster)
        fleet.cli(*apply)
        agent, mark = fleet.agents[MEMBER], cluster.audit_mark()
        for process in fleet.processes:
            if process is not agent:
                process.stop()
        stopped = datetime.now(UTC)
        fleet.upgrade_hub()
        for worker in fleet.workers:
            worker.start()
        fleet.wait_joined(since=stopped)

        assert "unchanged" in fleet.cli(*apply).stdout
        assert [each.name for each in cluster.writes(since=mark) if each.namespace == name] == []

        fleet.client.update_member(MEMBER, MemberPatch(labels={"env": "moved"}))
        eventually(lambda: cluster.get("ConfigMap", "site", name)["data"]["value"] == "moved 1")
        assert cluster.get("Secret", "key", name)["data"] == key
        agent.stop()
        agent.env = {}
        agent.start()
        fleet.cli(*apply, "--set", "less=true")
        assert cluster.get("ConfigMap", "extra", name) is None


@pytest.mark.long
@pytest.mark.parametrize("source", ["files", "chart"])
def test_what_a_release_placed_with_argo_hook_annotations_stays(cluster, programs, tmp_path, monkeypatch, source):
    monkeypatch.setenv("PATH", str(programs("helm").parent), prepend=":")
    release, name = extract(RELEASES[-1], tmp_path), cluster.namespace()
    marks = {"skipped": "Skip", "before": "PreSync", "after": "PostSync"}
    marks["once"] = "PreSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded"
    text = config_map("plain") + "".join(
        config_map(each).replace("  name:", f"  annotations: {{argocd.argoproj.io/hook: {mark}}}\n  name:")
        for each, mark in marks.items()
    )
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: demo, version: 1.0.0}")
    (tmp_path / "chart/templates/all.yaml").write_text(text)
    given = ("--helm", tmp_path / "chart") if source == "chart" else ("-f", tmp_path / "chart/templates")
    apply = "apply", "app", *given, "-n", name, "--wait", "available", "--timeout", "40s"
    (tmp_path / "fleet").mkdir()
    with ReleasedHub(release, tmp_path / "fleet", None) as fleet:
        start_released_agent(release, fleet, cluster)
        fleet.cli(*apply)
        mark = cluster.audit_mark()
        fleet.hubs[0].stop()
        stopped = datetime.now(UTC)
        fleet.upgrade_hub()
        fleet.wait_joined(since=stopped)

        fleet.cli(*apply)
        assert [each.name for each in cluster.writes(since=mark) if each.verb == "delete"] == []
        fleet.cli(*apply, *(("--set", "n=2") if source == "chart" else ("-f", "-")), input=config_map("more"))

        assert [each for each in ("skipped", "before", "after") if not cluster.get("ConfigMap", each, name)] == []
