"""Changes made on the member behind the hub's back."""

import pytest

from tests.member_agent.harness import MEMBER, uid_of
from tests.member_agent.objects import b64, config_map, manifest, secret, service, workload
from tests.support.waiting import eventually

_TAMPERING = {
    "edit": lambda cluster, target: cluster.patch(target, {"data": {"a": "edited"}}, manager="kubectl-edit"),
    "remove-key": lambda cluster, target: cluster.patch(target, {"data": {"a": None}}, manager="kubectl-patch"),
    "replace": lambda cluster, target: cluster.replace({**target, "data": {}}, manager="kubectl-replace"),
    "delete": lambda cluster, target: cluster.delete(target),
}


@pytest.mark.parametrize("how", _TAMPERING)
def test_a_persons_change_is_repaired_and_recorded(how, placement, cluster, ns):
    wanted = config_map(ns, a="1", b="2")
    placement.apply(wanted)

    _TAMPERING[how](cluster, wanted)

    assert f"ConfigMap {ns}/settings was" in eventually(lambda: placement.events("Repaired"))[0]
    assert cluster.get(wanted)["data"] == wanted["data"]
    resource = placement.resource(wanted)
    assert (resource.uid, resource.origin) == (uid_of(cluster, wanted), "Created")
    placement.withdraw()
    assert cluster.get(wanted) is None


def test_if_not_drifted_reports_both_values_until_the_change_is_undone(placement, cluster, ns):
    wanted = config_map(ns, a="1")
    placement.apply(wanted, whenToApply="IfNotDrifted")

    cluster.kubectl("patch", "configmap", "settings", "-n", ns, "-p", '{"data": {"a": "edited"}}')

    assert "/data/a is 'edited' on the member and '1' on the hub" in placement.expect(wanted, "Drifted").message
    assert [(d.path, d.hub_value, d.member_value) for d in placement.resource(wanted).drift] == [
        ("/data/a", "1", "edited")
    ]
    assert cluster.get(wanted)["data"] == {"a": "edited"}

    cluster.patch(wanted, {"data": {"a": "1"}}, manager="kubectl-edit")
    placement.expect(wanted, "Applied")
    # The field is now the person's, so our own field set no longer shows a change to it.
    _TAMPERING["edit"](cluster, wanted)
    placement.expect(wanted, "Drifted")

    placement.apply(config_map(ns, a="2"), whenToApply="IfNotDrifted")
    assert cluster.get(wanted)["data"] == {"a": "2"}


def test_if_not_drifted_reports_a_deleted_object(placement, cluster, ns):
    placement.apply(config_map(ns), whenToApply="IfNotDrifted")

    cluster.delete(config_map(ns))

    assert "was deleted on the member" in placement.expect(config_map(ns), "Drifted").message
    assert cluster.get(config_map(ns)) is None


def test_a_rollout_undo_is_drift_though_it_brings_back_an_old_marker(placement, cluster, ns):
    for image in ("web:1", "web:2"):
        placement.apply(workload(ns, image=image), whenToApply="IfNotDrifted")
        placement.wait("available")

    cluster.kubectl("rollout", "undo", "deployment/web", "-n", ns)

    placement.expect(workload(ns), "Drifted")
    assert cluster.get(workload(ns))["spec"]["template"]["spec"]["containers"][0]["image"] == "web:1"


def test_a_secrets_drift_names_the_key_and_neither_value(placement, cluster, ns):
    placement.apply(secret(ns, stringData={"password": "hub-side-value"}), whenToApply="IfNotDrifted")

    cluster.patch(secret(ns), {"data": {"password": b64("member-side-value")}}, manager="kubectl-edit")

    placement.expect(secret(ns), "Drifted")
    told = placement.resource(secret(ns)).model_dump_json() + placement.fleet.agents[MEMBER].output()
    assert "/data/password" in told
    assert not any(form in told for value in ("hub-side-value", "member-side-value") for form in (value, b64(value)))


def test_report_diff_compares_and_never_writes(placement, cluster, ns):
    same, other, absent = (config_map(ns, name, a="1") for name in ("same", "other", "absent"))
    cluster.create(same)
    cluster.create(config_map(ns, "other", a="2"))
    mark = cluster.audit_mark()

    placement.submit(same, other, absent, type="ReportDiff")

    assert placement.expect(same, "NoDiffFound").status == "True"
    assert "/data/a is '2' on the member" in placement.expect(other, "Drifted").message
    assert "does not exist" in placement.expect(absent, "Drifted").message
    cluster.create(absent)
    placement.expect(absent, "NoDiffFound")
    placement.withdraw()
    assert [write for write in cluster.writes(since=mark) if write.namespace == ns] == []


def test_what_the_server_normalises_or_defaults_is_not_drift(placement, cluster, ns):
    resources = {"requests": {"cpu": 0.5, "memory": "1024Mi"}}
    objects = [
        workload(ns, replicas=None, container={"resources": resources, "ports": [{"containerPort": 80}]}),
        manifest("v1/ConfigMap", "empty", ns, data=None),
        service(ns),
    ]
    placement.apply(*objects)
    placement.wait("available")
    mark = cluster.audit_mark()

    # New options make the agent compare every object with a dry run of its manifest.
    placement.apply(*objects, whenToApply="IfNotDrifted")

    eventually(lambda: len([w for w in cluster.writes(since=mark, dry_runs=True) if w.namespace == ns]) >= 3)
    placement.resyncs("deployments")
    assert [write for write in cluster.writes(since=mark) if write.namespace == ns] == []
    assert [placement.expect(each, "Applied").status for each in objects] == ["True"] * 3
    container = cluster.get(objects[0])["spec"]["template"]["spec"]["containers"][0]
    assert container["resources"]["requests"] == {"cpu": "500m", "memory": "1Gi"}


def test_drift_shows_every_edit_of_a_long_file_and_counts_the_fields_that_it_has_no_room_for(placement, cluster, ns):
    lines = [f"setting_{number} on;\n" for number in range(45_000)]
    wanted = config_map(ns, file="".join(lines), **{f"key{number}": "1" for number in range(120)})
    placement.apply(wanted, whenToApply="IfNotDrifted")

    lines[3], lines[40_000] = "auth_basic off;\n", "allow all;\n"
    edited = dict.fromkeys(wanted["data"], "2") | {"file": "".join(lines)}
    cluster.patch(wanted, {"data": edited}, manager="kubectl-edit")

    assert placement.expect(wanted, "Drifted").message.endswith("; and 118 more.")
    drift = placement.resource(wanted).drift
    assert [(each.line, each.removed) for each in drift[0].hunks] == [(4, lines[3]), (40_001, lines[40_000])]
    assert (len(drift), drift[-1].omitted_after) == (100, 21)
