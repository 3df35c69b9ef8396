"""What apply and diff make of their arguments, before any hub is asked."""

import json
from pathlib import Path

import pytest
import typer

from fleet_cli.arguments.inputs import Inputs
from hub.store.schema import RevisionObjectRow
from tests.support.command_line import run_cli
from tests.support.hub import Hub


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(f"{name}.yaml").write_text(json.dumps(config_map(name)))


def read(policy=None, words=None, **flags):
    placement = {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": "shop"}}
    Path("placement.yaml").write_text(json.dumps({**placement, "spec": {"policy": policy}}))
    return Inputs(words, ["placement.yaml", "a.yaml"], **flags).read()


def requiring(*alternatives):
    terms = [{"labelSelector": {"matchLabels": labels}} for labels in alternatives]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": terms}}
    return {"affinity": {"clusterAffinity": required}}


def admits(submission, **labels):
    return any(term.label_selector.matches(labels) for term in submission.spec.policy.required_terms)


def test_the_name_is_the_placements_own_unless_one_is_given():
    assert (read().name, read(words=["copy"]).name) == ("shop", "copy")


@pytest.mark.parametrize("words", [["b.yaml"], ["shop", "b.yaml"], ["b.yaml", "shop"]])
def test_the_files_of_a_shell_glob_are_all_read_and_none_becomes_the_name(words):
    submission = read(words=words)
    assert submission.name == "shop"
    assert [each["metadata"]["name"] for each in submission.manifests] == ["a", "b"]


def test_selectors_narrow_every_alternative_of_the_placement_and_widen_none():
    submission = read(requiring({"region": "eu"}, {"region": "us"}), selectors=["env=prod", "!spot"])
    assert admits(submission, region="eu", env="prod")
    assert admits(submission, region="us", env="prod")
    assert not admits(submission, region="us", env="test")
    assert not admits(submission, region="us", env="prod", spot="yes")
    assert not admits(submission, region="asia", env="prod")


def test_pick_changes_the_number_and_keeps_the_rest_of_the_policy():
    own = {"placementType": "PickN", "numberOfClusters": 5, "topologySpreadConstraints": [{"topologyKey": "region"}]}
    submission = read(own | requiring({"env": "prod"}), pick=2)
    assert submission.spec.policy.number_of_clusters == 2
    assert submission.spec.policy.topology_spread_constraints
    assert admits(submission, env="prod")
    assert submission.notes == ["--pick replaces the Placement's numberOfClusters, 5."]


def test_member_replaces_the_choice_of_members_and_says_so():
    submission = read({"tolerations": [{"key": "gpu"}], **requiring({"env": "prod"})}, members=["a,b", "a", "c"])
    policy = submission.spec.policy
    assert (policy.placement_type, policy.cluster_names, policy.affinity) == ("PickFixed", ["a", "b", "c"], None)
    assert policy.tolerations[0].key == "gpu"
    assert "--member replaces" in submission.notes[0]


def test_a_selector_cannot_narrow_a_list_of_names():
    with pytest.raises(typer.BadParameter, match="PickFixed"):
        read({"placementType": "PickFixed", "clusterNames": ["a"]}, selectors=["env=prod"])


def test_a_chart_is_rendered_with_the_placements_name_and_namespace(programs, monkeypatch):
    monkeypatch.setenv("PATH", str(programs("helm").parent), prepend=":")
    Path("chart/templates").mkdir(parents=True)
    Path("chart/Chart.yaml").write_text("{apiVersion: v2, name: chart, version: 1.0.0}")
    template = config_map("{{ .Release.Name }}-{{ .Release.Namespace }}-{{ .Values.size }}")
    Path("chart/templates/a.yaml").write_text(json.dumps(template))
    Path("placement.yaml").write_text(
        "{apiVersion: fleethub/v1, kind: Placement, metadata: {name: shop}, spec: {defaultNamespace: web}}"
    )

    given = Inputs(None, ["placement.yaml"], helm="./chart", sets=["size=big"]).read()

    with Hub("sqlite:///hub.db") as hub:
        hub.client.apply(given.name, given.manifests, given.spec, charts=given.charts)
        [placed] = hub.rows(RevisionObjectRow)
    assert placed.key == "/ConfigMap/web/shop-web-big"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("shop", "say what to place"),
        ("shop a.yaml", "put -f before it"),
        ("-f a.yaml", "give the placement a name"),
        ("Shop_1 -f a.yaml", "lower-case"),
        ("shop -f a.yaml --selector=", "selector is empty"),
        ("shop -f a.yaml -l =prod", "not a label selector"),
        ("shop -f a.yaml --member=", "clusterNames"),
        ("shop -f a.yaml --member a --pick 1", "cannot go with"),
        ("shop -f a.yaml --pick 0", "--pick"),
        ("shop -f a.yaml --set a=b", "need --helm"),
        ("shop -f a.yaml --context prod", "need --from-cluster"),
        ("shop --from-cluster -n", "--from-cluster shop"),
        ("--helm ./chart", "release's name"),
        ("shop -f a.yaml --wait ready", "available"),
        ("shop -f a.yaml --timeout soon", "not a number of seconds"),
    ],
)
def test_wrong_usage_is_named_with_status_2(words, cause):
    assert cause in run_cli("apply", *words.split(), status=2).stderr


@pytest.mark.parametrize(("command", "status"), [("apply", 1), ("diff", 2)])
def test_bad_input_is_refused_with_its_file_and_line(command, status):
    Path("bad.yaml").write_text("kind: ConfigMap\nmetadata: {name: [\n")
    assert "bad.yaml:" in run_cli(command, "shop", "-f", "bad.yaml", status=status).stderr
    assert "absent.yaml" in run_cli(command, "shop", "-f", "absent.yaml", status=status).stderr
