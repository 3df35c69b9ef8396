"""What manifests can hold, and how each refusal by the member is reported."""

import json

import pytest

from fleet_api.errors import ApiError, InputError
from fleet_api.spec.placement import PlacementSpec
from fleet_sources.bundle import assemble
from fleet_sources.manifests.documents import read_stream
from tests.member_agent.harness import MEMBER, install_policy, uid_of
from tests.member_agent.objects import (
    b64,
    claim,
    config_map,
    definition,
    job,
    manifest,
    policy,
    secret,
    service,
    widget,
    workload,
)
from tests.support.waiting import eventually

_RECREATE = {"fleethub/recreate": "true"}


def _read(text, **options):
    return assemble(read_stream(text.encode(), "input.yaml"), **options)


def test_a_key_dropped_from_string_data_leaves_the_secret(placement, cluster, ns):
    placement.apply(secret(ns, stringData={"user": "u", "password": "p"}))
    placement.apply(secret(ns, stringData={"user": "u"}))

    assert cluster.get(secret(ns))["data"] == {"user": b64("u")}


def test_characters_that_yaml_would_change_arrive_unchanged(placement, cluster, ns):
    texts = ["🚀", "\x7f", "\x85", "\u2028", "\u2029", "\ufeff", "\uffff", "\x9f", "\x1b[0m", "\\u0085 \\", "\t\r\n"]
    wanted = config_map(ns, **{f"k{n}": f"a {text} b" for n, text in enumerate(texts)})

    placement.apply(wanted)

    assert cluster.get(wanted)["data"] == wanted["data"]


def test_a_number_in_a_secret_is_refused_by_key_and_never_by_value(placement, cluster, ns):
    with pytest.raises(ApiError) as refusal:
        placement.submit(secret(ns, stringData={"pin": 86420135}))

    assert "pin" in refusal.value.detail and "86420135" not in refusal.value.detail
    assert cluster.get(secret(ns)) is None


def test_a_secret_value_that_the_member_quotes_is_hidden(placement, cluster, ns):
    wanted = secret(ns, stringData={"password": "correct horse"})
    quoting = policy(ns, "secrets", "false", messageExpression="'weak: ' + string(object.data.password)")
    install_policy(cluster, quoting, wanted)

    placement.submit(wanted)

    assert placement.expect(wanted, "AdmissionDenied").message.endswith("weak: (hidden)")
    logs = placement.fleet.logs()
    assert "AdmissionDenied" in logs and "correct horse" not in logs and b64("correct horse") not in logs


@pytest.mark.kubernetes(22)
def test_a_misspelt_field_or_a_repeated_entry_is_invalid_for_good(placement, cluster, ns):
    crd = definition(schema={"type": "object", "properties": {"size": {"type": "integer"}}})
    broken = {
        ".spec.replica: field not declared": workload(ns, "misspelt", replica=2),
        '.env: duplicate entries for key [name="A"]': workload(ns, "twice", container={"env": [{"name": "A"}] * 2}),
        "spec.ports[0].port: Invalid value": service(ns, ports=[{"port": 70000}]),
        "quantities must match": workload(ns, "cpu", container={"resources": {"limits": {"cpu": "lots"}}}),
        ".spec.sise: field not declared": widget(crd, ns, sise=1),
    }
    placement.submit(crd, *broken.values())

    for text, each in broken.items():
        assert text in placement.expect(each, "InvalidManifest").message
        assert cluster.get(each) is None
    eventually(lambda: placement.client.placement(placement.name).status.stuck)
    placement.expect_no_writes("deployments", ns)


def _reselected(ns, **options):
    changed = workload(ns, **options)
    changed["spec"]["selector"]["matchLabels"] = changed["spec"]["template"]["metadata"]["labels"] = {"app": "other"}
    return changed


def test_an_immutable_field_fails_and_the_object_stays(placement, cluster, ns):
    before = [workload(ns), job(ns), claim(ns, storageClassName="a")]
    placement.apply(*before)
    uids = [uid_of(cluster, each) for each in before]
    # A claim holds data, so not even the annotation lets it be recreated.
    after = [_reselected(ns), job(ns, image="job:2"), claim(ns, annotations=_RECREATE, storageClassName="b")]

    placement.submit(*after)

    messages = [placement.expect(each, "ImmutableField").message for each in after]
    assert "spec.selector: field is immutable" in messages[0] and "spec.template: field is immutable" in messages[1]
    assert [uid_of(cluster, each) for each in before] == uids


def test_the_annotation_recreates_an_object_whose_immutable_field_changed(placement, cluster, ns):
    placement.apply(workload(ns), job(ns))
    uids = {uid_of(cluster, workload(ns)), uid_of(cluster, job(ns))}

    placement.apply(_reselected(ns, annotations=_RECREATE), job(ns, image="job:2", annotations=_RECREATE))

    assert not uids & {uid_of(cluster, workload(ns)), uid_of(cluster, job(ns))}
    assert len(placement.events("Recreated")) == 2
    placement.withdraw()
    assert cluster.get(workload(ns)) is None


def test_the_annotation_never_deletes_a_crd_or_for_a_replacement_that_is_invalid(placement, cluster, ns):
    crd = definition()
    placement.apply(workload(ns), service(ns), crd)
    mark = cluster.audit_mark()
    invalid = service(ns, ports=[{"port": 70000}])
    invalid["metadata"]["annotations"] = _RECREATE

    placement.submit(
        _reselected(ns, replicas=-1, annotations=_RECREATE),
        invalid,
        definition(crd["spec"]["group"], scope="Cluster", annotations=_RECREATE),
    )

    assert "spec.replicas" in placement.expect(workload(ns), "InvalidManifest").message
    placement.expect(invalid, "InvalidManifest")
    placement.expect(crd, "ImmutableField")
    assert [
        write for write in cluster.writes(since=mark) if write.verb == "delete" and write.namespace in (ns, "")
    ] == []


@pytest.mark.parametrize(
    ("kind", "field", "type"), [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")]
)
def test_a_workload_leaves_rolling_updates_though_the_server_defaulted_them(kind, field, type, placement, cluster, ns):
    placement.apply(workload(ns, kind=kind))
    wanted = workload(ns, kind=kind, **{field: {"type": type}})

    placement.apply(wanted)
    assert cluster.get(wanted)["spec"][field] == {"type": type}

    placement.apply(workload(ns, kind=kind))
    assert cluster.get(wanted)["spec"][field]["type"] == "RollingUpdate"


@pytest.mark.kubernetes(22)
def test_an_export_of_one_namespace_can_be_placed_in_another(placement, cluster, ns):
    source = cluster.namespace()
    for each in (workload(source), job(source), service(source), service(source, "headless", clusterIP="None")):
        cluster.create(each)
    eventually(lambda: len(cluster.list("Pod", source)) == 2 and cluster.get("ConfigMap", "kube-root-ca.crt", source))
    export = cluster.kubectl("get", "deploy,rs,pod,job,svc,cm", "-n", source, "-o", "yaml").stdout

    bundle = _read(export.replace(source, ns))
    placement.apply(*bundle.manifests)

    placement.wait("available")
    assert sorted(each.kind for each in bundle.skipped) == ["ConfigMap", "Pod", "Pod", "ReplicaSet"]
    assert cluster.get(service(ns))["spec"]["clusterIP"] != cluster.get(service(source))["spec"]["clusterIP"]
    assert cluster.get(service(ns, "headless"))["spec"]["clusterIP"] == "None"
    assert cluster.get(job(ns))["spec"]["selector"] != cluster.get(job(source))["spec"]["selector"]


def test_lists_are_flattened_and_a_named_object_whose_kind_ends_in_list_stays(placement, cluster, ns):
    crd = definition()
    crd["spec"]["names"] |= {"kind": "AllowList"}
    named = {**widget(crd, ns, items=["a"]), "kind": "AllowList"}
    documents = [
        {"apiVersion": "v1", "kind": "List", "items": [config_map(ns, "one"), crd]},
        {"apiVersion": "v1", "kind": "ConfigMapList", "items": [config_map(ns, "two")]},
        {"apiVersion": "v1", "kind": "List", "items": None},
        named,
    ]

    placement.apply(*_read("---\n" + "\n---\n---\n".join(map(json.dumps, documents))).manifests)

    assert sorted(each.name for each in placement.client.resources(placement.name, kind="ConfigMap")) == ["one", "two"]
    assert cluster.get(config_map(ns, "two")) and cluster.get(named)["spec"] == {"items": ["a"]}


def test_bad_input_is_refused_with_its_line_and_prunes_nothing(placement, cluster, ns):
    placement.apply(config_map(ns, a="1"))
    twice = [config_map(ns, a="2"), config_map(ns, a="3")]
    nameless = [manifest("v1/ConfigMap", None, ns)]

    for documents in (twice, nameless):
        with pytest.raises(InputError, match=r"input\.yaml(:|, line )\d"):
            _read("\n---\n".join(map(json.dumps, documents)))
    for documents in (twice, nameless, []):
        with pytest.raises(ApiError):
            placement.submit(*documents, spec=PlacementSpec())

    assert placement.client.placement(placement.name).status.revision == 1
    assert cluster.get(config_map(ns))["data"] == {"a": "1"}
    assert placement.resource(config_map(ns)).cluster_name == MEMBER
