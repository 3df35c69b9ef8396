"""KubeFleet files do what they would do in KubeFleet, and what cannot is named."""

import json
import re

import pytest

import fleet_api
from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_sources.bundle import assemble
from fleet_sources.kubefleet.convert import convert
from fleet_sources.manifests.documents import Document, read_stream
from fleet_sources.manifests.yaml_format import dump_yaml
from fleet_sources.paths import read_paths
from tests.support.hub import Hub, config_map

FLEET = "placement.kubernetes-fleet.io/v1beta1"
SHOP = {"group": "", "version": "v1", "kind": "Namespace", "name": "shop"}
CONFIG_A = {"group": "", "version": "v1", "kind": "ConfigMap", "name": "a"}
RULE = {"clusterSelector": {"clusterSelectorTerms": []}, "overrideType": "Delete"}
STAGE = {"name": "canary", "labelSelector": {}, "afterStageTasks": [{"type": "TimedWait", "waitTime": "1h0m0s"}]}


def thing(kind, name, namespace=None, api="v1", metadata=None, **fields):
    metadata = {"name": name, "namespace": namespace, **(metadata or {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def fleet(kind, name, namespace=None, **spec):
    return thing(kind, name, namespace, FLEET, spec=spec)


def crp(*selectors, name="p", **spec):
    return fleet("ClusterResourcePlacement", name, resourceSelectors=list(selectors) or [SHOP], **spec)


def override(name, *rules, selector=CONFIG_A, **spec):
    policy = {"overrideRules": list(rules) or [RULE]}
    if selector["kind"] == "Namespace":
        return fleet("ClusterResourceOverride", name, clusterResourceSelectors=[selector], policy=policy, **spec)
    return fleet("ResourceOverride", name, "shop", resourceSelectors=[selector], policy=policy, **spec)


OBJECTS = [
    thing("Namespace", "shop", metadata={"labels": {"team": "a"}}),
    thing("ConfigMap", "a", "shop"),
    thing("Secret", "b", "shop"),
    thing("ConfigMap", "a", "other"),
    thing("ClusterIssuer", "ca", api="cert-manager.io/v1"),
]


def documents(*contents):
    return [Document(content, "in", line) for line, content in enumerate(contents, 1)]


def bundle(*contents, **options):
    return assemble(documents(*contents, *OBJECTS), **options)


def names(read):
    return [str(Identity.of(manifest)) for manifest in read.manifests]


WHOLE = ["Namespace shop", "ConfigMap shop/a", "Secret shop/b"]


@pytest.mark.parametrize(
    ("placement", "placed"),
    [
        (crp(), WHOLE),
        (crp({"kind": "Namespace", "labelSelector": {"matchLabels": {"team": "a"}}}), WHOLE),
        (crp({**SHOP, "selectionScope": "NamespaceOnly"}), WHOLE[:1]),
        (crp({**SHOP, "selectionScope": "NamespaceWithResourceSelectors"}, CONFIG_A), WHOLE[:2]),
        (crp({"group": "cert-manager.io", "version": "v2", "kind": "ClusterIssuer"}), ["ClusterIssuer default/ca"]),
        (fleet("ResourcePlacement", "p", "other", resourceSelectors=[CONFIG_A]), ["ConfigMap other/a"]),
    ],
)
def test_what_is_selected_is_placed_and_the_rest_is_listed(placement, placed):
    read = bundle(placement)
    assert (read.name, names(read), read.notes) == ("p", placed, [])
    assert len(read.skipped) == len(OBJECTS) - len(placed)
    assert all("does not select it" in skipped.why for skipped in read.skipped)


def test_a_selected_namespace_needs_no_file():
    read = bundle(crp({**SHOP, "name": "other"}))
    assert names(read) == ["Namespace other", "ConfigMap other/a"]
    assert "Namespace other is not in the input" in read.notes[0]


def test_objects_beside_a_resource_placement_default_to_its_namespace():
    read = bundle(fleet("ResourcePlacement", "p", "new", resourceSelectors=[CONFIG_A]), thing("ConfigMap", "a"))
    assert (names(read), read.spec.default_namespace) == (["ConfigMap new/a"], "new")


def test_envelopes_of_each_kind_are_unwrapped_with_or_without_a_placement():
    marked = {"annotations": {"kubernetes-fleet.io/envelope-configmap": "true"}}
    envelopes = [
        thing("ResourceEnvelope", "e", "shop", FLEET, data={"x.yaml": thing("ResourceQuota", "x")}),
        thing("ClusterResourceEnvelope", "e", api=FLEET, data={"y.yaml": thing("Namespace", "y")}),
        thing("ConfigMap", "e", "shop", metadata=marked, data={"z.yaml": json.dumps(thing("LimitRange", "z"))}),
    ]
    held = ["ResourceQuota shop/x", "Namespace y", "LimitRange shop/z"]
    selector = {"group": "placement.kubernetes-fleet.io", "kind": "ClusterResourceEnvelope", "name": "e"}
    assert names(bundle(crp(SHOP, selector), *envelopes)) == held + WHOLE
    assert names(assemble(documents(*envelopes))) == held


def test_overrides_come_in_kubefleets_order_and_one_of_a_namespace_reaches_its_contents():
    read = bundle(crp(), override("b"), override("a", placement={"name": "p"}), override("z", selector=SHOP))
    reached = {
        each.name: [name for name, m in zip(WHOLE, read.manifests, strict=True) if any(s.matches(m) for s in selectors)]
        for each in read.spec.overrides
        for selectors in [each.resource_selectors]
    }
    assert list(reached.items()) == [("z", WHOLE), ("a", ["ConfigMap shop/a"]), ("b", ["ConfigMap shop/a"])]


@pytest.mark.parametrize(
    ("left_out", "note"),
    [
        (override("o", {"overrideType": "Delete"}), "no clusterSelector, it matches no member"),
        (override("o", {**RULE, "clusterSelector": {"clusterSelectorTerms": [{}]}}), "no labelSelector"),
        (override("o", placement={"name": "another"}), "it is for the placement 'another'"),
        (override("o", placement={"name": "p", "scope": "Namespaced"}), "it is for the placement"),
        (override("o", selector={**CONFIG_A, "name": "gone"}), "selects nothing"),
        (fleet("ClusterResourcePlacementDisruptionBudget", "another", minAvailable=1), "of the same name"),
        (fleet("ClusterStagedUpdateStrategy", "s", stages=[STAGE]), "does not use it"),
        (fleet("StagedUpdateStrategy", "s", "shop", stages=[STAGE]), "no placement in its scope"),
        (fleet("ClusterResourcePlacementEviction", "e"), "fleethub member drain"),
        (fleet("ClusterResourceBinding", "b"), "is not converted"),
        (thing("MemberCluster", "m", api="cluster.kubernetes-fleet.io/v1"), "fleethub member add"),
    ],
)
def test_an_object_that_takes_no_effect_is_named(left_out, note):
    read = bundle(crp(), left_out)
    assert (read.spec, names(read)) == (fleet_api.PlacementSpec(), WHOLE)
    [only] = read.notes
    assert note in only and only.startswith(left_out["kind"])


def required(term):
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}}


COST = {"propertySelector": {"matchExpressions": [{"name": "x.io/cost", "operator": "Lt", "values": ["1"]}]}}
NAMED = {"labelSelector": {"matchLabels": {"kubernetes-fleet.io/member-cluster-name": "a"}}}
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}


@pytest.mark.parametrize(
    ("placement", "note"),
    [
        (crp(strategy={"applyStrategy": {"type": "ClientSideApply"}}), "becomes ServerSideApply"),
        (crp(strategy={"applyStrategy": {"comparisonOption": "FullComparison"}}), "comparisonOption"),
        (crp(strategy={"applyStrategy": {"allowCoOwnership": True}}), "allowCoOwnership"),
        (crp(strategy={"reportBackStrategy": {"type": "Mirror"}}), "reportBackStrategy"),
        (crp(statusReportingScope="NamespaceAccessible"), "statusReportingScope"),
        (crp(policy={"affinity": {"clusterAffinity": PREFERRED}}), "PickAll ignores it"),
        (crp(policy={"affinity": {"clusterAffinity": required(COST)}}), "x.io/cost"),
        (crp(policy={"affinity": {"clusterAffinity": required(NAMED)}}), "fleethub member label"),
        (crp(SHOP, {**SHOP, "name": "gone"}), "Namespace gone, which is not in the input"),
    ],
)
def test_a_setting_with_no_equivalent_is_named(placement, note):
    [only] = bundle(placement).notes
    assert note in only


EXTERNAL = crp(strategy={"type": "External"})
STRATEGIES = [fleet("ClusterStagedUpdateStrategy", name, stages=[{**STAGE, "name": name}]) for name in "st"]
RUN = fleet("ClusterStagedUpdateRun", "r", placementName="p", stagedRolloutStrategyName="t")


def test_an_external_strategy_takes_the_stages_that_its_run_names_or_the_only_ones():
    assert [stage.name for stage in bundle(EXTERNAL, *STRATEGIES, RUN).spec.strategy.stages] == ["t"]
    assert [stage.name for stage in bundle(EXTERNAL, STRATEGIES[0]).spec.strategy.stages] == ["s"]


def test_only_max_concurrency_limits_a_stage_of_an_external_strategy(tmp_path):
    wide = fleet("ClusterStagedUpdateStrategy", "s", stages=[{"name": "all", "labelSelector": {}, "maxConcurrency": 3}])
    spec = bundle(EXTERNAL, wide).spec.to_json()
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        agents = [hub.add_member(f"m{number}") for number in range(4)]
        hub.apply("p", [config_map("a", "1")], spec)
        hub.converge()
        hub.apply("p", [config_map("a", "2")], spec)
        assert [agent.work("p").revision for agent in agents] == [2, 2, 2, 1]


def test_limits_written_beside_an_external_strategy_are_kept():
    own = crp(strategy={"type": "External", "rollingUpdate": {"maxUnavailable": 2}})
    assert bundle(own, STRATEGIES[0]).spec.strategy.rolling_update.max_unavailable == 2


def test_conversion_says_where_kubefleet_would_refuse_the_run():
    def notes(*stages):
        return " ".join(bundle(EXTERNAL, fleet("ClusterStagedUpdateStrategy", "s", stages=list(stages))).notes)

    prod = {"name": "prod", "labelSelector": {"matchLabels": {"env": "prod"}}}
    assert "a member in no stage is updated" in notes(prod)
    assert "a member in several stages" in notes(prod, STAGE) and "in no stage" not in notes(prod, STAGE)
    assert "without a whole number" in notes({**STAGE, "sortingLabelKey": "order"})
    assert "refuse" not in notes(STAGE)


def test_a_stage_without_a_selector_does_not_come_to_hold_every_member():
    read = bundle(EXTERNAL, fleet("ClusterStagedUpdateStrategy", "s", stages=[{"name": "none"}, STAGE]))
    [stage] = read.spec.strategy.stages
    assert (stage.name, stage.after_stage_tasks[0].wait_seconds) == ("canary", 3600)
    assert "stage none is left out" in read.notes[0]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([crp(polcy={})], "in:1: the spec of ClusterResourcePlacement p is not valid:\n  unknown field 'polcy'"),
        ([crp(strategy={"applyStrategy": {"novel": 1}})], "strategy.applyStrategy: unknown field 'novel'"),
        ([{**crp(), "policy": {}}], "Indent it under spec"),
        ([crp({**SHOP, "name": "gone"})], "selects Namespace gone, and the input has no such object"),
        ([crp(name="P q")], "metadata.name: a name has lower-case"),
        ([crp(), crp(name="q")], "Name one: p, q"),
        ([crp(), crp(CONFIG_A)], "in:2: ClusterResourcePlacement p is also at in:1"),
        ([override("o")], "Add the ClusterResourcePlacement or ResourcePlacement"),
        ([crp(), override("o", selector={"kind": "ResourceEnvelope", "name": "e"})], "Select the object within it"),
        ([EXTERNAL], "Add a ClusterStagedUpdateStrategy"),
        ([EXTERNAL, *STRATEGIES], "'s' or 't'"),
        ([EXTERNAL, STRATEGIES[0], RUN], "Add the ClusterStagedUpdateStrategy 't'"),
        ([crp(), {"apiVersion": "fleethub/v1", "kind": "Placement"}], "Keep one of them"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(contents, message):
    with pytest.raises(InputError, match=re.escape(message)):
        bundle(*contents)


def test_a_name_chooses_among_placements_and_clashing_names_get_their_namespace():
    several = [crp(), *(fleet("ResourcePlacement", "r", ns, resourceSelectors=[CONFIG_A]) for ns in ("shop", "other"))]
    assert [each["metadata"]["name"] for each in convert(documents(*several))[0]] == ["p", "shop.r", "other.r"]
    assert names(bundle(*several, name="other.r")) == ["ConfigMap other/a"]


def test_the_printed_placement_means_what_the_kubefleet_files_do():
    patch = [{"op": "add", "path": "/data", "value": {"on": "y", "gone": None}}, {"op": "remove", "path": "/x"}]
    files = [
        crp(policy={"placementType": "PickN", "numberOfClusters": 2}, strategy={"type": "External"}),
        STRATEGIES[0],
        override("o", {"clusterSelector": {}, "jsonPatchOverrides": patch}),
        fleet("ClusterResourcePlacementDisruptionBudget", "p", maxUnavailable="25%"),
    ]

    printed, notes = convert(documents(*files))

    spec = assemble(read_stream(dump_yaml([*printed, OBJECTS[1]]).encode(), "printed")).spec
    assert spec == bundle(*files).spec
    assert spec.to_json()["overrides"][0]["overrideRules"][0]["jsonPatchOverrides"] == patch
    assert spec.disruption_budget.max_unavailable == "25%"
    assert "Give it Namespace shop" in notes[-1]


def test_every_shared_kubefleet_file_converts_or_says_what_it_needs(shared):
    outcomes = {}
    for path in (shared / "kubefleet").rglob("*.yaml"):
        if "apiVersion: placement.kubernetes-fleet.io" in path.read_text():
            try:
                outcomes[path.stem] = convert(read_paths([str(path)]))[0][0]["metadata"]["name"]
            except InputError as error:
                outcomes[path.stem] = re.search(r"Add (the|a) \w+|is not converted", str(error))[0]
    parts = ["config-ro", "test-cro1", "test-crp-disruptionbudget", "updateStrategy"]
    assert outcomes == {
        "place-all-crp": "afd-crp",
        "test-crp5": "crp-5",
        "test-crp8": "crp-8",
        **dict.fromkeys(parts, "Add the ClusterResourcePlacement"),
        **dict.fromkeys(["approvalRequest", "clusterStagedUpdateRun"], "is not converted"),
        "example-crp": "Add a ClusterStagedUpdateStrategy",
    }


def test_the_shared_staged_update_converts(shared):
    [placement], _ = convert(read_paths([str(shared / "kubefleet" / "stagedupdaterun")]))
    stages = placement["spec"]["strategy"]["stages"]
    assert [stage["name"] for stage in stages] == ["staging", "canary", "production"]
    assert stages[2]["afterStageTasks"] == [{"type": "Approval"}, {"type": "TimedWait", "waitTime": "1h"}]
