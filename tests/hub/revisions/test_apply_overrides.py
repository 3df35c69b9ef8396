import base64
import copy

import pytest

from fleet_api.spec.placement import Override
from fleet_api.spec.policy import ReplicaScheduling
from hub.decisions.revisions.overrides import OverrideError, apply_overrides, divisible_replicas, has_overrides

VALUE = "s3cr3t!"
LABELS = {"env": "prod", "topology.kubernetes.io/region": "west", "odd": "${MEMBER-CLUSTER-NAME}\\1"}
WEB = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web", "namespace": "shop", "labels": {"app": "web"}},
    "spec": {"replicas": 2, "none": None, "script": "${MEMBER-CLUSTER-NAME}", "items": [{"a": 1}, {"a": 2}]},
}


def secret(**texts):
    data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db", "namespace": "shop"}}
    return manifest | {"data": data} if data else manifest


def patch(op, path, *value):
    return {"jsonPatchOverrides": [{"op": op, "path": path, **({"value": value[0]} if value else {})}]}


def merge(**fields):
    return {"mergePatch": fields}


def on(*terms):
    return {"clusterSelector": {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": term}} for term in terms]}}


def override(*rules, select=None, **fields):
    return Override.model_validate({"resourceSelectors": [select or {}], "overrideRules": list(rules), **fields})


def rendered(*rules, manifest=WEB, **options):
    overrides = [override(*rules)]
    before = copy.deepcopy((manifest, overrides))
    try:
        return apply_overrides(manifest, overrides, member="member-1", labels=LABELS, **options)
    finally:
        assert (manifest, overrides) == before


def failure(*rules, **options):
    with pytest.raises(OverrideError) as raised:
        rendered(*rules, **options)
    assert VALUE not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("rule", "field", "expected"),
    [
        (patch("replace", "/spec/replicas", 6), "replicas", 6),
        (patch("add", "/spec/replicas", 6), "replicas", 6),
        (patch("replace", "/spec/replicas", None), "replicas", None),
        (patch("remove", "/spec/items/0"), "items", [{"a": 2}]),
        (patch("add", "/spec/items/-", 3), "items", [{"a": 1}, {"a": 2}, 3]),
        (patch("add", "/spec/items/0", 3), "items", [3, {"a": 1}, {"a": 2}]),
        (patch("add", "/spec/new/a.io~1b", "x"), "new", {"a.io/b": "x"}),
        (patch("add", "/spec/none/deep/er", "x"), "none", {"deep": {"er": "x"}}),
        (patch("add", "/spec/new/0", "x"), "new", ["x"]),
        (patch("add", "/spec/new/8080", "x"), "new", {"8080": "x"}),
        (patch("add", "/spec/items/1/env/-", "x"), "items", [{"a": 1}, {"a": 2, "env": ["x"]}]),
        (merge(spec={"replicas": 6}), "replicas", 6),
        (merge(spec={"items": [1]}), "items", [1]),
        (merge(spec={"script": {"a": {"b": 1, "c": None}}}), "script", {"a": {"b": 1}}),
    ],
)
def test_a_patch_changes_one_field_and_no_other(rule, field, expected):
    assert rendered(rule) == WEB | {"spec": WEB["spec"] | {field: expected}}


def test_null_in_a_merge_patch_removes_the_field():
    assert "replicas" not in rendered(merge(spec={"replicas": None, "absent": None}))["spec"]


def test_rules_apply_in_order_to_the_members_that_they_select():
    rules = [
        on({"env": "dev"}, {"env": "prod"}) | patch("add", "/spec/log", ["any term"]),
        on({"env": "dev"}) | patch("add", "/spec/log/-", "another member"),
        on() | patch("add", "/spec/log/-", "no terms"),
        patch("add", "/spec/log/-", "no selector"),
    ]
    assert rendered(*rules)["spec"]["log"] == ["any term", "no terms", "no selector"]


def test_selectors_see_the_manifest_as_it_was_submitted():
    overrides = [
        override(patch("replace", "/metadata/labels/app", "other")),
        override(patch("replace", "/spec/replicas", 3), select={"labelSelector": {"matchLabels": {"app": "web"}}}),
        override(patch("replace", "/spec/replicas", 4), select={"labelSelector": {"matchLabels": {"app": "other"}}}),
    ]
    assert apply_overrides(WEB, overrides, member="m", labels={})["spec"]["replicas"] == 3
    assert has_overrides(WEB, overrides) and not has_overrides(WEB, overrides[2:])


def test_a_delete_rule_withholds_the_object_whatever_the_other_rules_say():
    assert rendered(patch("remove", "/spec/absent"), {"overrideType": "Delete"}, merge(spec={})) is None
    assert rendered(on({"env": "dev"}) | {"overrideType": "Delete"}) == WEB


def test_variables_expand_once_and_in_override_values_only():
    value = {
        "${MEMBER-CLUSTER-NAME}": ["${MEMBER-CLUSTER-NAME}.${MEMBER-CLUSTER-LABEL-KEY-topology.kubernetes.io/region}"],
        "kept": "${HOME} $MEMBER ${MEMBER-CLUSTER-LABEL-KEY-odd}",
    }
    expected = {"member-1": ["member-1.west"], "kept": f"${{HOME}} $MEMBER {LABELS['odd']}"}
    for rule in (patch("add", "/spec/new", value), merge(spec={"new": value})):
        assert rendered(rule)["spec"] == WEB["spec"] | {"new": expected}


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (patch("replace", "/spec/absent", VALUE), "replace /spec/absent: there is no such field; use op add"),
        (patch("remove", "/spec/items/2"), "remove /spec/items/2: there is no such field"),
        (patch("replace", "/spec/items/-", VALUE), "there is no such field"),
        (patch("replace", "/spec/absent/a", VALUE), "/spec/absent does not exist"),
        (patch("add", "/spec/items/2/a", VALUE), "/spec/items/2 does not exist"),
        (patch("add", "/spec/items/-/a", VALUE), "/spec/items/- does not exist"),
        (patch("add", "/spec/items/web/a", VALUE), "/spec/items/web does not exist"),
        (patch("add", "/spec/absent/1/a", VALUE), "/spec/absent/1 does not exist"),
        (patch("add", "/spec/items/5", VALUE), "a list takes - or an index up to its length"),
        (patch("add", "/spec/items/name", VALUE), "a list takes - or an index up to its length"),
        (patch("add", "/spec/script/0", VALUE), "/spec/script is neither a mapping nor a list"),
        (patch("add", "/spec/a~b", VALUE), "write ~ as ~0"),
        (patch("add", "/spec/a", VALUE + "${MEMBER-CLUSTER-LABEL-KEY-zone}"), "the member has no label zone"),
        (patch("add", "/spec/a", VALUE + "${MEMBER-CLUSTER-LABEL-env}"), "a variable is misspelt"),
        (patch("add", "/metadata/labels/port", 80), "Put the value in quotes"),
        (patch("add", "/metadata/annotations/example.com/owner", VALUE), "write a key's / as ~1"),
        (patch("add", "/metadata/annotations", [VALUE]), "must be a mapping"),
        (patch("replace", "/apiVersion", "apps/"), "apiVersion must be a name"),
        (patch("add", "/spec" + "/a" * 2000, VALUE), "levels deep"),
    ],
)
def test_a_failing_rule_says_why_and_quotes_no_value(rule, says):
    assert says in failure(rule)


@pytest.mark.parametrize(
    "rule",
    [
        patch("replace", "/metadata/name", VALUE),
        patch("remove", "/metadata/namespace"),
        patch("replace", "/metadata", VALUE),
        patch("remove", "/kind"),
        patch("replace", "/apiVersion", "batch/v1"),
        patch("replace", "/apiVersion", 1),
        merge(kind="StatefulSet"),
        merge(metadata={"namespace": VALUE}),
        merge(metadata=None),
    ],
)
def test_an_objects_identity_cannot_change(rule):
    assert "cannot change an object's group, kind, namespace or name" in failure(rule)


def test_the_api_version_may_change_within_its_group():
    assert rendered(patch("replace", "/apiVersion", "apps/v2"))["apiVersion"] == "apps/v2"


def test_an_error_names_the_member_and_its_cause_does_not():
    overrides = [override(merge(spec={})), override(merge(spec={}), patch("remove", "/spec/x"), name="sizing")]
    with pytest.raises(OverrideError) as raised:
        apply_overrides(WEB, overrides, member="member-1", labels={})
    cause = (
        "overrides[1].overrideRules[1] (sizing) failed on Deployment shop/web: remove /spec/x: there is no such field."
    )
    assert (raised.value.cause, str(raised.value)) == (cause, f"member-1: {cause}")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (patch("replace", "/stringData/a", "é ${MEMBER-CLUSTER-NAME}"), secret(a="é member-1", b="2")),
        (patch("add", "/stringData/c", "3"), secret(a="1", b="2", c="3")),
        (patch("remove", "/stringData/a"), secret(b="2")),
        (patch("add", "/stringData", {"a": "3"}), secret(a="3", b="2")),
        (patch("replace", "/stringData", {"c": "3"}), secret(c="3")),
        (patch("remove", "/stringData"), secret()),
        (patch("replace", "/data/a", "Mw==\n"), secret(a="3", b="2")),
        (merge(stringData={"a": None, "c": "3"}), secret(b="2", c="3")),
        (merge(stringData={"a": "3"}, data={"a": "NA==", "b": None}), secret(a="3")),
        (merge(stringData=None), secret()),
    ],
)
def test_a_secret_takes_patches_to_string_data_and_ends_with_data_only(rule, expected):
    assert rendered(rule, manifest=secret(a="1", b="2")) == expected


def test_an_empty_secret_can_be_filled_by_an_override():
    assert rendered(patch("add", "/stringData/a", "1"), manifest=secret()) == secret(a="1")


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (patch("add", "/data/a", VALUE), "is not base64"),
        (patch("add", "/stringData/a", 1234), "put it in quotes"),
        (patch("add", "/stringData", VALUE), "must be a mapping"),
        (patch("replace", "/stringData/absent", VALUE), "replace /stringData/absent: there is no such field"),
        (patch("add", "/stringData/a", "(hidden)"), "give the real one"),
    ],
)
def test_a_bad_patch_to_a_secret_reveals_nothing(rule, says):
    message = failure(rule, manifest=secret(a=VALUE))
    assert says in message and secret(a=VALUE)["data"]["a"] not in message


@pytest.mark.parametrize(
    ("change", "selectors", "expected"),
    [
        ({}, [], 2),
        ({"kind": "StatefulSet"}, [], 2),
        ({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}, [], None),
        ({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}, [{"kind": "Rollout"}], 2),
        ({}, [{"name": "other"}], None),
        *[({"spec": spec}, [], None) for spec in (None, {}, {"replicas": "2"}, {"replicas": True}, {"replicas": -1})],
    ],
)
def test_only_a_selected_workload_with_a_count_is_divided(change, selectors, expected):
    assert divisible_replicas(WEB | change, ReplicaScheduling(resource_selectors=selectors)) == expected
    assert divisible_replicas(WEB | change, None) is None


def test_a_member_gets_its_part_and_no_override_can_upset_the_total():
    assert rendered(merge(spec={"paused": True}), replicas=0)["spec"] == WEB["spec"] | {"replicas": 0, "paused": True}
    assert rendered({"overrideType": "Delete"}, replicas=0) is None
    for rule in (patch("replace", "/spec/replicas", 9), {"overrideType": "Delete"}):
        assert "change the weights instead" in failure(rule, replicas=1)
