"""What `plan` and `diff` promise, beside what real members then do."""

import json

import pytest

from tests.charts.comparison import helm
from tests.support.command_line import CommandLine
from tests.support.git import placement, write_files
from tests.support.names import unique

_ONLY_EAST = {"placementType": "PickFixed", "clusterNames": ["east"]}
_TEMPLATES = {
    "settings": """
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {replicas: "{{ .Values.replicas }}"}
""",
    "hooks": """
{{- range list "pre-install" "pre-upgrade" "post-delete" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }}}}
{{- end }}
""",
}


@pytest.fixture
def cli(fleet):
    return CommandLine(fleet)


def predicted(cli, *arguments):
    [group] = cli.json("diff", *arguments, status=1)["groups"]
    plain = [each for each in group["changes"] if each["name"] == "settings"]
    actions = ["Adopt" if each["adopts"] else each["action"] for each in plain]
    return actions, [each["event"] for each in group["hooks"]]


def hooks_that_ran(cluster, namespace):
    ran = [
        each for each in cluster.list("ConfigMap", namespace) if each["metadata"]["name"].startswith(("pre", "post"))
    ]
    for each in ran:
        cluster.delete("ConfigMap", each["metadata"]["name"], namespace)
    return [each["metadata"]["name"] for each in ran]


def test_the_hooks_that_a_diff_names_are_those_that_run(cli, cluster, write_chart):
    name, namespace = unique("app"), cluster.namespace()
    chart = write_chart(_TEMPLATES)
    for replicas, expected in ((1, (["Create"], ["pre-install"])), (2, (["Change"], ["pre-upgrade"]))):
        arguments = name, "--helm", chart, "-n", namespace, "--member", "east", "--set", f"replicas={replicas}"
        assert predicted(cli, *arguments) == expected
        cli("apply", *arguments, "--wait", "available")
        assert hooks_that_ran(cluster, namespace) == expected[1]
    assert cli.json("diff", *arguments)["groups"] == []
    assert (
        f"ConfigMap {namespace}/pre-upgrade runs as a pre-upgrade hook" in cli("history", name, "--revision", 2).stdout
    )

    groups = cli.json("diff", *arguments[:5], "--member", "west", status=1)["groups"]
    events = {each["members"][0]: [hook["event"] for hook in each["hooks"]] for each in groups}
    assert events == {"east": ["post-delete"], "west": ["pre-install"]}


def test_a_takeover_from_helm_is_an_adoption_with_upgrade_hooks(cli, cluster, write_chart):
    name, namespace = unique("app"), cluster.namespace()
    chart = write_chart(_TEMPLATES)
    helm("install", name, chart, "-n", namespace, cluster=cluster)
    assert hooks_that_ran(cluster, namespace) == ["pre-install"]
    arguments = name, "--helm", chart, "-n", namespace, "--member", "east"
    assert predicted(cli, *arguments) == (["Adopt"], ["pre-upgrade"])
    cli("apply", *arguments, "--wait", "available")
    assert hooks_that_ran(cluster, namespace) == ["pre-upgrade"]


def test_an_object_on_one_member_is_adopted_there_and_one_that_another_placement_has_is_released(cli, cluster):
    one, two, name = unique("a"), unique("b"), unique("shared")
    shared, other = ({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": each}} for each in (name, two))
    cluster.create({**shared, "metadata": {"name": name, "namespace": "default"}})
    text = cli("diff", one, "-f", "-", "--server", input=[shared], status=1).stdout
    assert "On east: 1 to adopt" in text and "On west: 1 to create" in text

    cli("apply", one, "-f", "-", "--member", "west", "--wait", "applied", input=[shared])
    arguments = two, "-f", "-", "--member", "west"
    assert "1 to create, 1 to adopt" in cli("diff", *arguments, input=[shared, other], status=1).stdout
    cli("apply", *arguments, "--wait", "applied", input=[shared, other])
    assert "On west: 1 to release" in cli("diff", *arguments, input=[other], status=1).stdout


def test_plan_excuses_an_object_whose_crd_comes_with_a_dependency_and_no_other(cli, tmp_path):
    operator, app, namespace = unique("operator"), unique("app"), unique("space")
    group = f"{unique('g')}.example.com"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    crd |= {"metadata": {"name": f"widgets.{group}"}, "spec": {**spec, "versions": [version]}}
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "w"}}
    files = {
        "operator/placement.yaml": placement(operator, policy=_ONLY_EAST),
        "operator/crd.yaml": crd,
        "operator/namespace.yaml": {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        "app/placement.yaml": placement(app, policy=_ONLY_EAST, dependsOn=[operator]),
        "app/widget.yaml": widget,
        "app/map.yaml": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m", "namespace": namespace}},
    }
    tree = write_files(tmp_path / "tree", files)
    assert "Not checked on east: 2 objects" in cli("plan", tree, "--server", status=1).stdout
    for slip in ({"app/widget.yaml": {**widget, "kind": "Wodget"}}, {"app/placement.yaml": placement(app)}):
        assert "KindNotServed" in cli("plan", write_files(tree, files | slip), "--server", status=2).stdout


def test_a_reviewer_sees_all_of_the_reported_plan(cli, shared, tmp_path):
    def tree(version):
        folder = shared / "reports" / "plan-review" / version
        files = {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*.yaml")}
        return write_files(tmp_path / version, {path: text.replace("member-1", "east") for path, text in files.items()})

    cli("sync", tree("v1"), "--wait", "available")
    text = cli("plan", tree("v2"), "--server", "-o", "markdown", status=1).stdout
    for part in ("name: cluster-admin", "review-migrate runs as a pre-upgrade hook", "require_auth=false", "secrets"):
        assert part in text
    assert '"auth": false}' in text and f"values/replicas: {json.dumps('(hidden)')} -> 2" in text
    assert text.count("/rules/") == 1
    cli("delete", "review", "--wait")


def test_an_approvals_diff_renders_the_chart_for_the_members_behind_the_gate(fleet, cli, cluster, write_chart):
    name, namespace, chart = unique("app"), cluster.namespace(), write_chart(_TEMPLATES)

    def apply(replicas, *stages):
        source = {"helm": {"chart": str(chart), "namespace": namespace, "values": {"replicas": replicas}}}
        document = placement(name, policy=_ONLY_EAST, sources=[source], strategy={"stages": list(stages)})
        cli("apply", "-f", "-", *(() if stages else ("--wait", "available")), input=[document])

    apply(1)
    apply(2, {"name": "prod", "beforeStageTasks": [{"type": "Approval"}]})
    shown = cli("approve", name, "prod", "--diff")
    assert '/data/replicas: "1" -> "2"' in shown.stdout and "runs as a pre-upgrade hook" in shown.stdout
    assert not fleet.client.placement(name).status.rollout.approvals
    cli("approve", name, "prod", "--review-id", "stale", status=1)
    cli("approve", name, "prod", "--review-id", shown.stderr.split()[-1], "--gate", "After", status=1)
    cli(*shown.stderr.split("fleethub ")[-1].split())
