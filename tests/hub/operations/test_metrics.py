import re
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import member_agent.metrics  # noqa: F401  (registers the agent's metrics in this process)
from fleet_api.models.members import MemberRequest, TokenRequest
from hub.features.recovery import backups
from tests.support.hub import ADMIN_TOKEN, Hub, config_map

ROOT = Path(__file__).resolve().parents[3]


def get(hub, token=ADMIN_TOKEN):
    return hub.http.get("http://hub.test/metrics", headers={"Authorization": f"Bearer {token}"})


def scrape(hub):
    """{(name, *label values): value}, with the labels in the order of their names."""
    samples = (sample for family in text_string_to_metric_families(get(hub).text) for sample in family.samples)
    return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples}


@pytest.fixture
def small_hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        yield hub


def test_gauges_follow_the_fleet(hub):
    east, _ = hub.add_member("east"), hub.add_member("west")
    hub.client.add_member(MemberRequest(name="north"))
    hub.apply("shop", [config_map("a"), config_map("b")])
    east.report("shop", failing={"a": "Forbidden", "b": "Forbidden"})
    orphan = {"group": "", "version": "v1", "kind": "ConfigMap", "namespace": "default", "name": "left"}
    east.post("survey", {"instance": "first", "orphans": [orphan]})
    hub.pass_time(100, silent=["west"])
    hub.client.apply("blog", [config_map("c")])
    hub._ahead += 30

    found = scrape(hub)

    assert [found["fleethub_members", state] for state in ("Ready", "Silent", "NotJoined", "Held")] == [1, 1, 1, 0]
    assert [found["fleethub_placements", phase] for phase in ("Failed", "Pending", "Available")] == [1, 1, 0]
    assert (found["fleethub_failures", "Forbidden"], found["fleethub_failures", "Drifted"]) == (2, 0)
    assert (found["fleethub_pending_tasks", "placement"], found["fleethub_pending_tasks", "member"]) == (1, 0)
    assert 30 <= found["fleethub_oldest_pending_task_seconds", "placement"] <= found["fleethub_sweep_age_seconds",]
    assert (found["fleethub_orphans",], found["fleethub_delivery_paused",]) == (1, 0)

    hub.database.write(backups.announce)
    east.sync()
    found = scrape(hub)
    assert (found["fleethub_delivery_paused",], found["fleethub_members", "Held"]) == (1, 1)


def test_propagation_is_timed_once_for_each_revision_on_a_member(small_hub):
    hub, east = small_hub, small_hub.add_member("east")
    before = scrape(hub)

    def timed():
        now = scrape(hub)
        return [now[key] - before[key] for key in ((f"fleethub_propagation_seconds_{x}",) for x in ("count", "sum"))]

    hub.apply("shop", [config_map("a")])
    east.report("shop", failing={"a": "Forbidden"})
    assert timed() == [0, 0]
    hub.pass_time(40)
    east.report("shop")
    count, seconds = timed()
    assert count == 1 and seconds >= 40

    east.report("shop", failing={"a": "Forbidden"})
    east.report("shop")
    assert timed()[0] == 1
    hub.apply("shop", [config_map("a", "2")])
    hub.converge()
    assert timed()[0] == 2


def test_metrics_take_a_token_and_no_label_is_the_callers_choice(small_hub):
    hub = small_hub
    viewer = hub.client.create_token(TokenRequest(name="prometheus", role="viewer")).token
    assert [get(hub, token).status_code for token in (viewer, "unknown")] == [200, 401]
    assert get(hub, hub.add_member("east").token).status_code == 403
    for path in ("/placements/made-up", "/made-up"):
        hub.http.get(path, headers={"Authorization": f"Bearer {viewer}"})

    assert "made-up" not in get(hub).text and '"east"' not in get(hub).text
    assert {("fleethub_requests_total", "404", name) for name in ("get_placement", "other")} <= scrape(hub).keys()


def test_alerts_and_docs_name_exported_metrics_and_each_alert_has_a_runbook(small_hub):
    families = [each for each in text_string_to_metric_families(get(small_hub).text) if "_created" not in each.name]
    endings = {"counter": ["_total"], "gauge": [""], "histogram": ["", "_bucket", "_count", "_sum"]}
    exported = {each.name + ending for each in families for ending in endings[each.type]}
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    documented = set(re.findall(r"\bfleethub_\w+", manual))
    rules = yaml.safe_load((ROOT / "deploy" / "alerts.yaml").read_text())["groups"][0]["rules"]
    labelled = {(name, *values) for name, *values in scrape(small_hub)}

    assert documented <= exported
    assert {each.name + endings[each.type][0] for each in families if each.name.startswith("fleethub_")} <= documented
    for rule in rules:
        named = set(re.findall(r"\bfleethub_\w+", rule["expr"]))
        assert named and named <= exported
        for name, values in re.findall(r'(\w+)\{(?:state|phase)=~?"(.*?)"', rule["expr"]):
            assert {(name, value) for value in values.split("|")} <= labelled
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{rule['alert'].lower()}"
    assert re.findall(r"^### (Fleethub\w+)$", manual, re.M) == [rule["alert"] for rule in rules]
