"""Taking objects over from Helm and kubectl: what they applied is ours to change and to remove."""

import json

import pytest

from member_agent.apply.drift import takeover_changes
from tests.member_agent.harness import install_policy
from tests.member_agent.objects import b64, config_map, job, policy, secret, service, workload
from tests.support.command_line import CommandLine
from tests.support.fleet import run_command

DEBUG = {"env": [{"name": "DEBUG", "value": "1"}]}


@pytest.fixture
def helm(cluster, ns, programs, tmp_path):
    def install(*manifests, server_side=True):
        (tmp_path / "chart" / "templates").mkdir(parents=True, exist_ok=True)
        (tmp_path / "chart" / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
        (tmp_path / "chart" / "templates" / "all.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
        command = [programs("helm"), "upgrade", "--install", "app", tmp_path / "chart", "--namespace", ns]
        command += ["--kubeconfig", cluster.kubeconfig, f"--server-side={str(server_side).lower()}"]
        run_command(command, {"HOME": str(tmp_path)})

    return install


@pytest.fixture(params=["helm client-side", "helm server-side", "kubectl client-side", "kubectl server-side"])
def install(request, helm, cluster):
    """Helm 4's client-side mode writes as Helm 3 does: an Update by the manager `helm`."""
    tool, side = request.param.split()

    def kubectl(*manifests, server_side):
        items = {"apiVersion": "v1", "kind": "List", "items": manifests}
        cluster.kubectl("apply", f"--server-side={server_side}", "-f", "-", input=items)

    return lambda *manifests: (helm if tool == "helm" else kubectl)(*manifests, server_side=side == "server-side")


def predicted(placement, *manifests, **strategy):
    [run] = placement.client.diff(placement.name, manifests, placement.spec(**strategy), server=True).dry_runs
    assert run.answered
    return [failure.reason for failure in run.failures]


def container(cluster, ns):
    return cluster.get(workload(ns))["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.kubernetes(22)
def test_a_takeover_changes_and_removes_what_the_earlier_tool_applied(install, placement, cluster, ns):
    source = {"configMapKeyRef": {"name": "mail", "key": "host", "optional": True}}
    before = {"env": [{"name": "HOST", "value": "a"}, *DEBUG["env"]], "livenessProbe": {"httpGet": {"port": 80}}}
    after = {"env": [{"name": "HOST", "valueFrom": source}], "livenessProbe": {"exec": {"command": ["true"]}}}
    install(
        workload(ns, replicas=3, container=before),
        secret(ns, stringData={"kept": "1", "dropped": "2"}),
        service(ns, type="NodePort", externalTrafficPolicy="Local"),
    )
    cluster.patch(workload(ns), {"metadata": {"annotations": {"note": "theirs"}}}, manager="operator")
    uid, address = cluster.get(workload(ns))["metadata"]["uid"], cluster.get(service(ns))["spec"]["clusterIP"]
    wanted = workload(ns, image="web:2", container=after), secret(ns, stringData={"kept": "1"}), service(ns)

    mark, installed = cluster.audit_mark(), [cluster.get(each) for each in wanted]
    [run] = placement.client.diff(placement.name, wanted, server=True).dry_runs
    assert run.answered and run.failures == []
    assert [write for write in cluster.writes(since=mark) if write.namespace == ns] == []
    placement.apply(*wanted)

    happened = [takeover_changes(old, cluster.get(old), secret=old["kind"] == "Secret") for old in installed]
    # The Deployment's controller counts its revisions in an annotation.
    happened = [[field for field in fields if "revision" not in field.path] for fields in happened]
    assert {each.kind: each.fields for each in run.takeovers} == dict(
        zip(("Deployment", "Secret", "Service"), happened, strict=True)
    )

    live, main = cluster.get(workload(ns)), container(cluster, ns)
    assert (main["image"], main["env"], "httpGet" in main["livenessProbe"]) == ("web:2", after["env"], False)
    assert (live["metadata"]["uid"], live["spec"]["replicas"]) == (uid, 3)
    assert live["metadata"]["annotations"]["note"] == "theirs"
    assert cluster.get(secret(ns))["data"] == {"kept": b64("1")}
    assert [cluster.get(service(ns))["spec"][field] for field in ("type", "clusterIP")] == ["ClusterIP", address]
    for manifest in wanted:
        metadata = cluster.get(manifest)["metadata"]
        assert "helm" not in str(metadata).lower() and "kubectl" not in str(metadata)


@pytest.mark.kubernetes(22)
def test_a_takeover_that_the_member_would_refuse_is_predicted(install, placement, cluster, ns):
    with_variable = job(ns)
    with_variable["spec"]["template"]["spec"]["containers"][0] |= DEBUG
    install(with_variable, workload(ns, container=DEBUG))
    invalid = workload(ns, container={"env": [{"name": "DEBUG", "valueFrom": {}}]})

    assert sorted(predicted(placement, job(ns), invalid)) == ["ImmutableField", "InvalidManifest"]
    placement.submit(job(ns), invalid)

    placement.expect(job(ns), "ImmutableField")
    assert "may not be specified when" not in placement.expect(invalid, "InvalidManifest").message
    assert "fleethub" not in str(cluster.get(invalid)["metadata"])


def test_a_takeover_may_drop_a_field_that_a_policy_has_since_forbidden(helm, placement, cluster, ns):
    helm(config_map(ns, a="1", debug="1"))
    rule = policy(ns, "configmaps", "!has(object.data) || !('debug' in object.data)")
    install_policy(cluster, rule, config_map(ns, "probe", debug="1"))

    placement.apply(config_map(ns, a="1"))

    assert cluster.get(config_map(ns))["data"] == {"a": "1"}


def test_a_controllers_field_is_still_a_conflict_in_a_takeover_from_helm(helm, placement, cluster, ns):
    helm(config_map(ns, a="1", mode="chart"))
    theirs = cluster.patch(config_map(ns), {"data": {"mode": "tuned"}}, manager="tuner")

    assert predicted(placement, config_map(ns, a="2", mode="chart")) == ["FieldConflict"]
    placement.submit(config_map(ns, a="2", mode="chart"))

    assert '"tuner" manages .data.mode' in placement.expect(theirs, "FieldConflict").message
    assert cluster.get(theirs) == theirs


def test_if_no_diff_leaves_what_only_helm_set_and_owns_the_rest(helm, placement, cluster, ns):
    helm(config_map(ns, a="1", b="1", extra="kept", later="helm"))

    placement.apply(config_map(ns, a="1", b="1"), whenToTakeOver="IfNoDiff")
    placement.apply(config_map(ns, a="2", later="ours"), whenToTakeOver="IfNoDiff")

    live = cluster.get(config_map(ns))
    assert live["data"] == {"a": "2", "extra": "kept", "later": "ours"}
    assert "meta.helm.sh/release-name" not in live["metadata"]["annotations"]


def test_if_no_diff_names_the_difference_where_the_old_and_new_fields_exclude_each_other(helm, placement, ns):
    helm(workload(ns, container=DEBUG))
    wanted = workload(
        ns, container={"env": [{"name": "DEBUG", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]}
    )

    placement.submit(wanted, whenToTakeOver="IfNoDiff")

    assert "/env/0/value" in placement.expect(wanted, "NotTakenOver").message


def test_fields_that_helm_kept_in_an_earlier_takeover_go_with_the_next_change_and_not_before(
    helm, placement, cluster, ns
):
    helm(workload(ns, container=DEBUG))
    chart = cluster.get(workload(ns))
    placement.apply(workload(ns, container=DEBUG))
    placement.apply(workload(ns))
    # What the released agent leaves: our marker and fields, beside all that Helm applied.
    applied = workload(ns, container=DEBUG, annotations={"meta.helm.sh/release-name": "app"})
    cluster.apply(applied, manager="helm")
    assert cluster.get(applied)["metadata"]["uid"] == chart["metadata"]["uid"]
    mark = cluster.audit_mark()
    placement.fleet.agents["member"].restart()
    placement.resyncs("deployments")
    assert [write for write in cluster.writes(since=mark) if write.namespace == ns] == []
    assert container(cluster, ns)["env"] == DEBUG["env"]

    cli = CommandLine(placement.fleet)
    shown = cli("diff", placement.name, "-f", "-", "--server", input=[workload(ns, image="web:2")], status=1).stdout
    assert f"Taking over Deployment {ns}/web on member" in shown and "containers/0/env (main): " in shown
    placement.apply(workload(ns, image="web:2"))

    assert (container(cluster, ns)["image"], container(cluster, ns).get("env")) == ("web:2", None)
    assert "helm" not in str(cluster.get(applied)["metadata"])
