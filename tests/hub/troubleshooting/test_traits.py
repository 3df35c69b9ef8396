"""What `failures` says that the failing members share."""

import io
import random

import pytest
import yaml

import fleet_api
from fleet_cli.terminal import formatted
from fleet_cli.views.placement import failure_group
from hub.features.failures.traits import set_apart
from tests.charts.rendering_hub import Hub
from tests.support.hub import config_map


def test_failures_spread_at_random_are_set_apart_by_nothing():
    dice, members = random.Random(1), set(range(40))
    traits = {
        each: {f"host={each}", f"rack={each // 2}", f"zone={each % 5}", f"v{dice.randrange(3)}"} for each in members
    }
    claims = 0
    for _ in range(2000):
        failed = set(dice.sample(sorted(members), dice.randint(1, 12)))
        claims += bool(set_apart(failed, members - failed, traits.get))
    assert claims == 0
    zone = {each for each in members if each % 5 == 3}
    assert set_apart(zone, members - zone, traits.get) == ["zone=3"]


@pytest.mark.slow
def test_the_values_file_and_the_override_of_the_failing_members_are_named_in_one_line(tmp_path, programs, monkeypatch):
    monkeypatch.setenv("PATH", str(programs("helm").parent), prepend=":")
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("apiVersion: v2\nname: demo\nversion: 1.4.0\n")
    (tmp_path / "chart/templates/a.yaml").write_text(yaml.safe_dump(config_map("a", "x{{ .Values.size }}")))

    def sites(numbers):
        term = {"key": "site", "operator": "In", "values": [str(each) for each in numbers]}
        return {"clusterSelectorTerms": [{"labelSelector": {"matchExpressions": [term]}}]}

    def apply(hub, values_file):
        (tmp_path / values_file).write_text("size: small\n")
        helm = {"chart": "chart", "memberValues": [{"clusterSelector": sites(range(7)), "valuesFiles": [values_file]}]}
        rule = {"clusterSelector": sites(range(30, 35)), "mergePatch": {"data": {"more": "1"}}}
        override = {"name": "more", "resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [rule]}
        spec = {"sources": [{"helm": helm}], "overrides": [override]}
        (tmp_path / "p.yaml").write_text(
            yaml.safe_dump({"apiVersion": "fleethub/v1", "kind": "Placement", "spec": spec})
        )
        bundle = fleet_api.read_bundle(tmp_path / "p.yaml")
        result = hub.client.apply("shop", bundle.manifests, bundle.spec, charts=bundle.charts)
        hub.run_tasks()
        return result.status.revision

    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join(*map(str, range(40)))
        assert apply(hub, "old.yaml") == apply(hub, "edge.yaml") == 1
        reasons = dict.fromkeys(range(7), "InvalidManifest") | dict.fromkeys(range(30, 35), "Forbidden")
        reasons |= {11: "QuotaExceeded", 23: "QuotaExceeded", 17: "NamespaceMissing"}
        for number, agent in enumerate(hub.agents.values()):
            agent.report("shop", failing={"a": reasons.get(number)}, run_tasks=False)
        groups = list(hub.client.failures())
        assert [each.distinguished_by for each in groups] == [["values edge.yaml"], ["override more"], [], []]
        lines = [formatted(line, io.StringIO()) for line in failure_group(groups[0])]
        assert sum("unlike the others: values edge.yaml" in line for line in lines) == 1
        assert [each.charts for each in hub.client.find(chart="demo:1.*")] == [["demo:1.4.0"]] * (40 - len(reasons))
        assert not list(hub.client.find(chart="demo:2.*"))
