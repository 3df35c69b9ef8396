"""Sharing objects with people, controllers and other placements."""

import pytest

from tests.member_agent.harness import uid_of
from tests.member_agent.objects import autoscaler, b64, config_map, manifest, secret, webhook, webhooks, workload
from tests.support.names import unique
from tests.support.waiting import eventually

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@pytest.mark.kubernetes(22)
def test_an_object_from_client_side_apply_is_taken_over_and_loses_dropped_keys(placement, cluster, ns):
    original = config_map(ns, a="1", b="2")
    cluster.kubectl("apply", "-f", "-", input=original)
    uid = uid_of(cluster, original)

    placement.apply(original)
    placement.apply(config_map(ns, a="changed"))

    live = cluster.get(original)
    assert (live["data"], live["metadata"]["uid"]) == ({"a": "changed"}, uid)
    assert _LAST_APPLIED not in live["metadata"]["annotations"]
    assert placement.resource(original).origin == "Adopted"
    assert placement.events("TakenOver") == [f"ConfigMap {ns}/settings already exists, and was taken over."]


@pytest.mark.parametrize("manager", ["kubectl-create", "kubectl-client-side-apply"])
def test_a_field_that_a_person_also_set_goes_when_it_is_dropped(manager, placement, cluster, ns):
    probed = workload(ns, replicas=3, container={"livenessProbe": {"httpGet": {"port": 80}}})
    cluster.create(probed, manager=manager)

    placement.apply(probed)
    placement.apply(workload(ns))

    spec = cluster.get(probed)["spec"]
    assert "livenessProbe" not in spec["template"]["spec"]["containers"][0] and spec["replicas"] == 3


def test_an_existing_object_is_left_alone_when_takeover_is_never(placement, cluster, ns):
    theirs = cluster.create(config_map(ns, a="theirs"))
    mark = cluster.audit_mark()

    placement.submit(config_map(ns, a="ours"), whenToTakeOver="Never")

    assert "whenToTakeOver is Never" in placement.expect(theirs, "NotTakenOver").message
    assert cluster.get(theirs) == theirs
    assert [write for write in cluster.writes(since=mark) if write.namespace == ns] == []
    cluster.delete(theirs)
    placement.wait("applied")
    assert placement.resource(theirs).origin == "Created"


@pytest.mark.kubernetes(22)
def test_if_no_diff_takes_an_object_over_only_once_it_matches(placement, cluster, ns):
    cluster.kubectl("apply", "-f", "-", input=config_map(ns, a="theirs", extra="kept"))

    placement.submit(config_map(ns, a="ours"), whenToTakeOver="IfNoDiff")
    placement.expect(config_map(ns), "NotTakenOver")
    drift = placement.resource(config_map(ns)).drift
    assert [(each.path, each.hub_value, each.member_value) for each in drift] == [("/data/a", "ours", "theirs")]

    cluster.patch(config_map(ns), {"data": {"a": "ours"}}, manager="kubectl-edit")
    placement.wait("applied")
    live = cluster.get(config_map(ns))
    assert live["data"] == {"a": "ours", "extra": "kept"} and _LAST_APPLIED not in live["metadata"]["annotations"]


def test_a_controllers_field_is_a_conflict_unless_the_placement_forces(placement, cluster, ns):
    cluster.apply(config_map(ns, mode="theirs"), manager="tuner")

    placement.submit(config_map(ns, mode="ours"))
    assert '"tuner" manages .data.mode' in placement.expect(config_map(ns), "FieldConflict").message
    assert cluster.get(config_map(ns))["data"] == {"mode": "theirs"}
    placement.expect_no_writes("configmaps", ns)

    placement.apply(config_map(ns, mode="ours"), serverSideApplyConfig={"force": True})
    assert cluster.get(config_map(ns))["data"] == {"mode": "ours"}


def test_a_controller_that_takes_a_field_later_is_not_fought(placement, cluster, ns):
    placement.apply(config_map(ns, mode="ours"))

    cluster.patch(config_map(ns), {"data": {"mode": "theirs"}}, manager="tuner")

    placement.expect(config_map(ns), "FieldConflict")
    assert cluster.get(config_map(ns))["data"] == {"mode": "theirs"}


def test_ignored_fields_are_set_at_creation_and_then_left_alone(placement, cluster, ns):
    rules = {"ignoreFields": [{"resourceSelectors": [{"kind": "ConfigMap"}], "paths": ["/data/mode"]}]}
    placement.apply(config_map(ns, mode="first", a="1"), **rules)
    assert cluster.get(config_map(ns))["data"]["mode"] == "first"
    cluster.patch(config_map(ns), {"data": {"mode": "theirs"}}, manager="tuner")

    placement.apply(config_map(ns, mode="second", a="2"), **rules)

    assert cluster.get(config_map(ns))["data"] == {"mode": "theirs", "a": "2"}


def _scale(cluster, target, replicas, manager="kube-controller-manager"):
    # An old server refuses it if the Deployment's controller writes at the same moment.
    eventually(lambda: cluster.patch(target, {"spec": {"replicas": replicas}}, manager=manager, subresource="scale"))


@pytest.mark.parametrize("force", [False, True])
def test_an_autoscalers_replicas_stay_while_the_image_rolls(force, placement, cluster, ns):
    options = {"serverSideApplyConfig": {"force": force}}
    placement.apply(workload(ns, replicas=2), autoscaler(ns), **options)
    _scale(cluster, workload(ns), 8)
    placement.resyncs("deployments")

    placement.apply(workload(ns, replicas=2, image="web:2"), autoscaler(ns), **options)

    spec = cluster.get(workload(ns))["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (8, "web:2")
    assert "left to an autoscaler" in placement.resource(workload(ns)).warnings[0]
    assert placement.events("Repaired") == []


def test_taking_replicas_out_as_an_autoscaler_comes_never_dips_to_one(placement, cluster, ns):
    placement.apply(workload(ns, replicas=4))

    placement.apply(workload(ns, image="web:2"), autoscaler(ns))
    assert cluster.get(workload(ns))["spec"]["replicas"] == 4

    _scale(cluster, workload(ns), 6)
    placement.apply(workload(ns, image="web:3"), autoscaler(ns))
    assert cluster.get(workload(ns))["spec"]["replicas"] == 6


def test_a_persons_scaling_without_an_autoscaler_is_drift(placement, cluster, ns):
    placement.apply(workload(ns, replicas=2))

    _scale(cluster, workload(ns), 5, manager="kubectl")

    eventually(lambda: cluster.get(workload(ns))["spec"]["replicas"] == 2)
    assert "/spec/replicas is 5 on the member" in eventually(lambda: placement.events("Repaired"))[0]


def test_identical_content_is_shared_until_the_last_placement_lets_go(new_placement, cluster, ns):
    first, second, common = new_placement(), new_placement(), config_map(ns, a="1")
    first.apply(common)
    uid, mark = uid_of(cluster, common), cluster.audit_mark()
    second.apply(common)

    first.withdraw()
    assert uid_of(cluster, common) == uid
    assert [write for write in cluster.writes(since=mark) if write.namespace == ns] == []

    second.withdraw()
    assert cluster.get(common) is None


def test_other_content_waits_for_the_owner_and_then_takes_over_in_place(new_placement, cluster, ns):
    first, second = new_placement(), new_placement()
    first.apply(config_map(ns, a="first", only_first="1"))
    uid = uid_of(cluster, config_map(ns))

    second.submit(config_map(ns, a="second"))
    second.expect(config_map(ns), "OwnedByOtherPlacement")
    assert second.resource(config_map(ns)).owner == first.name
    assert cluster.get(config_map(ns))["data"]["a"] == "first"

    first.withdraw()
    second.wait("applied")
    live = cluster.get(config_map(ns))
    assert (live["data"], live["metadata"]["uid"]) == ({"a": "second"}, uid)


def test_an_aggregated_cluster_role_keeps_the_rules_that_the_controller_gives_it(placement, cluster, ns):
    type, rule = (
        "rbac.authorization.k8s.io/v1/ClusterRole",
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]},
    )
    part = manifest(type, f"{ns}-part", rules=[rule])
    part["metadata"]["labels"] = {ns: "true"}
    whole = manifest(type, ns, rules=[], aggregationRule={"clusterRoleSelectors": [{"matchLabels": {ns: "true"}}]})
    placement.apply(part, whole)
    eventually(lambda: cluster.get(whole)["rules"] == [rule])
    placement.resyncs("clusterroles")

    whole["metadata"]["labels"] = {"revision": "2"}
    placement.apply(part, whole)

    assert cluster.get(whole)["rules"] == [rule] and placement.events("Repaired") == []


@pytest.mark.parametrize("empty", [{}, {"data": {}}, {"data": None}, {"data": {"key": ""}}], ids=str)
def test_an_empty_secret_keeps_what_a_controller_fills_in(empty, placement, cluster, ns):
    placement.apply(secret(ns, **empty))
    cluster.patch(secret(ns), {"data": {"key": b64("generated")}}, manager="issuer")
    placement.resyncs("secrets")

    placement.apply(secret(ns, annotations={"revision": "2"}, **empty))

    assert cluster.get(secret(ns))["data"] == {"key": b64("generated")} and placement.events("Repaired") == []


@pytest.mark.parametrize("placeholder", ["", "Cg==", b64("placeholder")])
def test_a_placeholder_ca_bundle_gives_way_to_the_injected_one(placeholder, placement, cluster):
    name, real = unique("hooks"), b64("-----BEGIN CERTIFICATE-----")
    configuration = webhooks(name, [webhook("one", ca_bundle=placeholder)])
    placement.apply(configuration)
    cluster.patch(configuration, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": real}])
    placement.resyncs("mutatingwebhookconfigurations")

    placement.apply(webhooks(name, [webhook("one", ca_bundle=placeholder, timeoutSeconds=3)]))

    hook = cluster.get(configuration)["webhooks"][0]
    assert (hook["clientConfig"]["caBundle"], hook["timeoutSeconds"]) == (real, 3)
    assert placement.events("Repaired") == []
