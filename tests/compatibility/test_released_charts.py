"""A placement that a release made with --helm, rendered in the client, moves to renders in the hub."""

from datetime import UTC, datetime

from tests.charts.writing import config_map
from tests.compatibility.released_hub import MEMBER, ReleasedHub, start_released_agent
from tests.support import hub as in_process
from tests.support.command_line import CommandLine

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
        # This version's command line with the released hub, which takes no references and holds no request.
        large = [in_process.config_map("large", "x" * 5000, cluster.namespace())]
        for result in ("created", "unchanged"):
            assert result in CommandLine(fleet)("apply", "large", "-f", "-", "--wait", "applied", input=large).stdout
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
