"""What is checked, flattened and filled in before manifests are stored."""

import datetime
import math

import pytest

from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_sources.manifests.documents import Document, read_stream
from fleet_sources.manifests.prepare import prepare_manifests


def thing(kind="ConfigMap", name="a", api="v1", metadata=None, **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def prepare(*contents, namespace=None):
    documents = [Document(content, "in", line) for line, content in enumerate(contents, 1)]
    return prepare_manifests(documents, default_namespace=namespace)


def names(*contents, **options):
    return [str(Identity.of(manifest)) for manifest in prepare(*contents, **options).manifests]


def test_lists_are_flattened_and_a_named_object_ending_in_list_stays():
    assert names(
        {"apiVersion": "v1", "kind": "List", "items": [thing(), {"kind": "List", "items": [thing(name="b"), None]}]},
        {"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {}, "items": [{"metadata": {"name": "c"}}]},
        {"apiVersion": "v1", "kind": "SecretList", "items": None},
        thing("AllowList", api="x.io/v1", items=["10.0.0.0/8"]),
    ) == ["ConfigMap default/a", "ConfigMap default/b", "ConfigMap default/c", "AllowList default/a"]


def test_an_error_in_a_list_names_the_line_of_the_item():
    text = b"apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n- metadata: {}\n"
    with pytest.raises(InputError, match=r"^in:5: this ConfigMap has no metadata\.name"):
        prepare_manifests(read_stream(text, "in"), default_namespace=None)


def test_only_missing_namespaces_are_filled_and_cluster_scoped_kinds_get_none():
    crd = thing("CustomResourceDefinition", "ws.x.io", "apiextensions.k8s.io/v1")
    crd["spec"] = {"scope": "Cluster", "group": "x.io", "names": {"kind": "W"}}
    assert names(
        thing(metadata={"namespace": ""}),
        thing(metadata={"namespace": "own"}),
        thing("ClusterRole", "system:a", "rbac.authorization.k8s.io/v1", {"namespace": "{{ ignored }}"}),
        thing("W", api="x.io/v1"),
        crd,
        namespace="shop",
    ) == ["ConfigMap shop/a", "ConfigMap own/a", "ClusterRole system:a", "W a", "CustomResourceDefinition ws.x.io"]


def test_an_object_may_repeat_only_with_the_same_content():
    assert names(thing(), thing(metadata={"namespace": "default"})) == ["ConfigMap default/a"]
    with pytest.raises(InputError, match=r"^in:2: Scaler default/a is also at in:1, with different content"):
        prepare(thing("Scaler", api="autoscaling/v1"), thing("Scaler", api="autoscaling/v2"))


@pytest.mark.parametrize("contents", [[], [None], [{"apiVersion": "v1", "kind": "List", "items": []}]])
def test_an_empty_input_is_refused(contents):
    with pytest.raises(InputError, match="no objects"):
        prepare(*contents)


def test_string_data_becomes_data_and_wins():
    secret = thing("Secret", data={"a": "b2xk", "b": "a2Vw\ndA==\n"}, stringData={"a": "é", "empty": None})
    [prepared] = prepare(secret).manifests
    assert "stringData" not in prepared
    assert prepared["data"] == {"a": "w6k=", "b": "a2VwdA==", "empty": ""}


def test_a_secret_for_a_controller_to_fill_gets_no_data():
    assert "data" not in prepare(thing("Secret", stringData={})).manifests[0]


def test_numbers_take_the_form_that_kubernetes_stores():
    [prepared] = prepare(thing(spec=[1.0, 0.5, 2**63 - 1, 2**64, True])).manifests
    assert repr(prepared["spec"]) == repr([1, 0.5, 2**63 - 1, 2.0**64, True])


def test_rbac_names_may_be_longer_than_others():
    assert names(thing("Role", "a" * 1000, "rbac.authorization.k8s.io/v1")) == [f"Role default/{'a' * 1000}"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("424242", "found text"),
        ([thing()], "found a list"),
        ({"replicas": 424242}, "no apiVersion and no kind"),
        (thing(api="a/b/c"), "apiVersion must be"),
        (thing("secret", stringData={"pin": "424242"}), "Kinds have capitals"),
        (thing(kind="A\0"), "kind must be"),
        ({"apiVersion": "v1", "kind": "Pod"}, "no metadata.name"),
        (thing(name=None, metadata={"generateName": "a-"}), "generateName cannot be used"),
        (thing(name=7), "Put the value in quotes"),
        (thing(name="a" * 254), "longer than 253"),
        (thing(name="a\0"), "control character"),
        (thing(name="../a"), "a name cannot"),
        (thing(name="\ud800"), "surrogate"),
        (thing(metadata={"namespace": "Shop"}), "lower-case"),
        (thing(metadata={"namespace": False}), "Put the value in quotes"),
        (thing(metadata={"labels": ["a"]}), "metadata.labels must be a mapping"),
        (thing(metadata={"annotations": {"fleethub/prune": False}}), "['fleethub/prune'] must be text"),
        (thing("Secret", stringData={"pin": 424242}), "Secret a: stringData['pin'] must be text, but is a number"),
        (thing("Secret", data={"pin": 424242}), "data['pin'] must be text"),
        (thing("Secret", data={"pin": "424242!"}), "data['pin'] is not base64"),
        (thing("Secret", stringData="pin=424242"), "stringData must be a mapping"),
        (thing(spec=math.nan), "NaN"),
        (thing(spec=10**400), "too large"),
        (thing(spec={1: "a"}), "a key is not text"),
        (thing(spec=datetime.date(2024, 1, 1)), "type date is not JSON"),
        ({"apiVersion": "v1", "kind": "List", "itmes": [thing()]}, "no field 'itmes'"),
        ({"apiVersion": "v1", "kind": "List", "items": {}}, "must be a list"),
        ({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}, "Use -k"),
        (thing("Placement", api="fleethub/v1"), "not a manifest"),
    ],
)
def test_a_bad_object_refuses_the_input_and_no_value_is_quoted(content, cause):
    with pytest.raises(InputError) as refused:
        prepare(thing(name="good"), content)
    message = str(refused.value)
    assert message.startswith("in:2: ") and cause in message
    assert "424242" not in message


def test_a_prune_annotation_that_would_do_nothing_is_pointed_out():
    metadata = {"annotations": {"fleethub/prun": "false"}, "labels": {"fleethub/prune": "false"}}
    misspelt, misplaced = prepare(thing(metadata=metadata)).notes
    assert "'fleethub/prun' has no effect" in misspelt and "no effect as a label" in misplaced
