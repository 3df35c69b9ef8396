"""Objects that move to a chart with no new revision of it, as its values change. The agents are simulated."""

import pytest

from fleet_api import FreezeRequest, MemberPatch
from hub.features.charts import reread
from tests.charts import test_unforeseen
from tests.charts.rendering_hub import ALARMS, CORE
from tests.charts.test_moves_in_question import ELSEWHERE, MOVES
from tests.charts.writing import config_map
from tests.hub.rollout.test_moves import GATED, OTHERS, settle, submit
from tests.support.hub import config_map as plain_config_map

hub = test_unforeseen.hub
INTERVAL = 300


@pytest.fixture(autouse=True)
def last_read(monkeypatch):
    """By placement id, when its values were last reread. A test says when that is due again."""
    monkeypatch.setattr(reread, "INTERVAL_SECONDS", INTERVAL)
    monkeypatch.setattr(reread, "_last_read", times := {})
    return times


@pytest.mark.parametrize("gated", [None, "values", "new"])
@pytest.mark.parametrize("holder", ["values", "old"])
def test_an_object_stays_for_a_chart_whose_values_change_in_another_placement(
    hub, write_chart, monkeypatch, gated, holder
):
    def set_values(value, objects):
        settings = plain_config_map("settings") | {"data": {"values.yaml": f"wanted: {value}"}}
        if holder == "values":
            hub.apply("values", [settings], GATED if gated == "values" and value else {})
        hub.apply("old", [*objects, *([settings] if holder == "old" else [])])
        return {("a", "settings"): settings}

    hub.join("a")
    hub.live = set_values(False, ELSEWHERE)
    chart = write_chart({"own": config_map("own") + "{{ if .Values.wanted }}" + MOVES + "{{ end }}"})
    source = {"valuesFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    hub.client.apply(**hub.submitted(chart, **source) | {"name": "new"}), settle(hub)
    if gated == "new":
        hub.client.pause("new")
    hub.pass_time(660)

    changed = set_values(True, ELSEWHERE[:-2])
    if (gated, holder) == ("values", "values"):
        assert settle(hub) == (set(), set())
        hub.client.approve("values", "all")
    hub.live = changed
    assert settle(hub) == ({"z"}, set())
    monkeypatch.setattr(reread, "INTERVAL_SECONDS", 0.001)
    hub.pass_time(660)
    assert settle(hub) == (set(), set())
    if gated == "new":
        hub.client.resume("new"), settle(hub)
    assert "moves" in hub.agents["a"].resources("new") and "moves" not in hub.agents["a"].resources("old")


def settings(value):
    return plain_config_map("settings") | {"data": {"values.yaml": f"wanted: {value}"}}


ELSEWHERE_ONLY = {"policy": {"selector": "site=b"}}
PATCH = {"op": "replace", "path": "/data/values.yaml", "value": "wanted: true"}
OVERRIDDEN = {
    "overrides": [
        {
            "resourceSelectors": [{"kind": "ConfigMap", "name": "settings"}],
            "overrideRules": [{"jsonPatchOverrides": [PATCH]}],
        }
    ]
}
VALUE_CHANGES = {
    "a variable": (
        ([settings("${it}")], {"variables": {"values": {"it": "false"}}}),
        ([settings("${it}")], {"variables": {"values": {"it": "true"}}}),
    ),
    "a revert": (([settings(False)], {}), ([settings(True)], {})),
    "a policy": (([settings(True)], ELSEWHERE_ONLY), ([settings(True)], {})),
    "an override": (([settings(False)], {}), ([settings(False)], OVERRIDDEN)),
    "a prune": (([settings(False)], {}), ([], {})),
    "a late approval": (([settings(False)], {}), ([settings(True)], GATED)),
}


@pytest.mark.parametrize("change", VALUE_CHANGES)
def test_an_object_stays_however_the_values_of_a_chart_are_changed(hub, write_chart, change):
    others = list(map(plain_config_map, "pqrs"))
    (objects, spec), (new_objects, new_spec) = VALUE_CHANGES[change]
    hub.join("a", "b")
    moving = [*OTHERS, plain_config_map("moves")]
    hub.apply("old", moving, {"policy": {"selector": "site=a"}})
    if change == "a revert":
        hub.apply("values", [*others, *new_objects]), settle(hub), hub.pass_time(660)
    hub.apply("values", [*others, *objects], spec), settle(hub)
    hub.live = {} if change == "a policy" else {("a", "settings"): settings(False)}
    wanted = "{{ if " + ("not (hasKey .Values `wanted`)" if change == "a prune" else ".Values.wanted") + " }}"
    chart = write_chart({"own": config_map("own") + wanted + config_map("moves") + "{{ end }}"})
    references = [{"kind": "ConfigMap", "name": "settings", "optional": True}]
    hub.place(chart, {"policy": {"selector": "site=a"}}, valuesFrom=references), settle(hub)
    hub.pass_time(0 if change == "a revert" else 660)

    hub.apply("values", [*others, *new_objects], new_spec)
    hub.pass_time(660 if change == "a late approval" else 0)
    if change != "a late approval":
        hub.live = {("a", "settings"): settings(True)} if new_objects else {}
    hub.apply("old", OTHERS, {"policy": {"selector": "site=a"}})
    assert "moves" not in settle(hub)[0]
    if change == "a late approval":
        hub.live = {("a", "settings"): settings(True)}
        hub.client.approve("values", "all")
        assert "moves" not in settle(hub)[0]
    assert "moves" in hub.agents["a"].resources("app")


NEVER = {"strategy": {"deleteStrategy": {"confirm": "Never"}}}
OPTIONAL = [{"kind": "ConfigMap", "name": "settings", "optional": True}]


def place_reader(hub, write_chart, spec=None):
    """It has the moving object unless its values say `wanted: false`."""
    wanted = "{{ if ne (toString .Values.wanted) `false` }}" + MOVES + "{{ end }}"
    hub.live = {(member, "settings"): settings(False) for member in hub.agents}
    hub.place(write_chart({"own": config_map("own") + wanted}), spec, valuesFrom=OPTIONAL), settle(hub)


def reread_values(hub, monkeypatch):
    monkeypatch.setattr(reread, "INTERVAL_SECONDS", 0.001)
    hub.pass_time(INTERVAL + 1)
    return settle(hub)


def uid_of(hub, placement):
    return f"uid-{hub.agents['a'].resources(placement)['moves'].id}"


@pytest.mark.parametrize("has_forecast", [False, True], ids=["first removal", "soon after another"])
@pytest.mark.parametrize("change", ["an edit", "a deletion", "a policy", "a relabel"])
def test_an_object_stays_when_values_go_or_are_edited_on_the_member(hub, write_chart, change, has_forecast):
    hub.join("a", "b")
    labelled = NEVER | {"policy": {"selector": "site in (a,b)"}}
    hub.apply("old", ELSEWHERE), hub.apply("values", [settings(False)], labelled), hub.converge()
    place_reader(hub, write_chart)
    hub.pass_time(660)
    uid = uid_of(hub, "old")
    if has_forecast:
        hub.apply("old", ELSEWHERE[1:])
        assert settle(hub)[0] == {"s"}

    if change == "an edit":
        hub.live["a", "settings"] = settings(True)
    elif change == "a deletion":
        hub.client.delete("values")
    elif change == "a policy":
        submit(hub, "values", [settings(False)], NEVER | ELSEWHERE_ONLY)
    else:
        hub.client.update_member("a", MemberPatch(labels={"site": "other"}))
    submit(hub, "old", ELSEWHERE[1:-1])
    # The values are still on the member when it is first asked.
    hub.run_tasks(), hub.pass_time(2), hub.pass_time(2)
    if change != "an edit":
        assert hub.agents["a"].resources("old")["moves"].digest
        del hub.live["a", "settings"]
    settle(hub)
    assert hub.agents["a"].resources("app")["moves"].uid == uid


def test_an_object_passes_between_two_charts_that_read_the_same_edited_values(hub, write_chart, last_read):
    hub.join("a")
    others = "".join(map(config_map, "pqrs"))
    chart = write_chart({"all": others + "{{ if not .Values.wanted }}" + MOVES + "{{ end }}"})
    hub.client.apply(**hub.submitted(chart, releaseName="old", valuesFrom=OPTIONAL) | {"name": "old"})
    place_reader(hub, write_chart)
    hub.apply("other", [*OTHERS, plain_config_map("goes")]), hub.converge(), hub.apply("other", OTHERS)
    assert settle(hub)[0] == {"goes"}
    uid = uid_of(hub, "old")

    hub.live["a", "settings"] = settings(True)
    del last_read[1]
    hub.pass_time(INTERVAL + 1)
    assert settle(hub)[0] == set() and hub.agents["a"].resources("app")["moves"].uid == uid


def test_an_object_stays_for_a_chart_that_wants_it_with_the_new_apis_of_the_member(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), hub.converge()
    wanted = "{{ if .Capabilities.APIVersions.Has `alarms.example.com/v1` }}" + MOVES + "{{ end }}"
    hub.place(write_chart({"own": config_map("own") + wanted}))
    uid = uid_of(hub, "old")
    facts = {"instance": "first", "agentVersion": "1", "kubernetesVersion": "v1.34.3", "apis": CORE | ALARMS}
    hub.agents["a"].post("facts", facts)
    submit(hub, "old", ELSEWHERE[:-1])
    hub.attempt_all("placement", [1]), hub.attempt_all("member", [1])
    hub.agents["a"].sync()
    assert hub.agents["a"].resources("old")["moves"].digest
    assert settle(hub)[0] == set() and hub.agents["a"].resources("app")["moves"].uid == uid


@pytest.mark.parametrize("source", [{}, {"valuesFrom": OPTIONAL}], ids=["no values", "unchanged values"])
def test_a_label_in_their_values_moves_an_object_between_two_charts(hub, write_chart, source):
    def chart(site):
        others = "".join(config_map(site + each) for each in "pqrs")
        return write_chart({"all": others + "{{ if eq .Values.site `" + site + "` }}" + MOVES + "{{ end }}"})

    hub.join("a", site="first")
    values = {"site": "${MEMBER-CLUSTER-LABEL-KEY-site}"}
    hub.client.apply(**hub.submitted(chart("first"), releaseName="old", values=values) | {"name": "old"})
    hub.place(chart("second"), values=values, **source), settle(hub)
    uid = uid_of(hub, "old")
    hub.client.pause("app"), hub.client.update_member("a", MemberPatch(labels={"site": "second"}))
    assert settle(hub)[0] == set()
    hub.client.resume("app")
    assert settle(hub)[0] == set() and hub.agents["a"].resources("app")["moves"].uid == uid


MIDDLE = "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {values.yaml: 'wanted: true'}}\n"


@pytest.fixture
def hub_on_each_database(database_url):
    with test_unforeseen.Hub(database_url) as hub:
        yield hub


@pytest.mark.parametrize("middle", ["manifests", "a chart that creates them", "the placement that drops"])
def test_an_object_stays_while_values_pass_through_a_placement(hub_on_each_database, write_chart, middle):
    hub = hub_on_each_database
    name = "old" if middle == "the placement that drops" else "middle"
    from_variables = {"variables": {"from": [{"kind": "ConfigMap", "name": "variables"}]}}

    def variables(value):
        return plain_config_map("variables") | {"data": {"it": value}}

    def keep(objects):
        submit(hub, "old", *(([*objects, settings("${it}")], from_variables) if name == "old" else [objects]))

    hub.join("a")
    hub.live = {("a", "variables"): variables("false")}
    hub.apply("variables", [variables("false")]), keep(ELSEWHERE)
    if middle == "manifests":
        hub.apply(name, [settings("${it}")], from_variables)
    elif name == "middle":
        chart = write_chart({"all": config_map(name) + "{{ if .Values.it }}" + MIDDLE + "{{ end }}"})
        source = [{"kind": "ConfigMap", "name": "variables", "key": "it", "targetPath": "it"}]
        hub.client.apply(**hub.submitted(chart, releaseName=name, valuesFrom=source) | {"name": name})
    chart = write_chart({"own": config_map("own") + "{{ if .Values.wanted }}" + MOVES + "{{ end }}"})
    hub.place(chart, valuesFrom=OPTIONAL), settle(hub), keep(ELSEWHERE[1:])
    assert settle(hub)[0] == {"s"}
    uid = uid_of(hub, "old")

    submit(hub, "variables", [variables("true")], GATED), keep(ELSEWHERE[2:-1])
    assert settle(hub)[0] == set()
    hub.live["a", "variables"] = variables("true")
    hub.client.pause(name), hub.client.approve("variables", "all")
    assert settle(hub)[0] == set()
    hub.live["a", "settings"] = settings(True)
    hub.client.resume(name)
    assert settle(hub)[0] == {"t"} and hub.agents["a"].resources("app")["moves"].uid == uid


@pytest.mark.parametrize("hold", ["approval", "confirmation", "pause", "suspension", "freeze"])
@pytest.mark.parametrize("removal", ["prune", "withdrawal"])
def test_values_are_read_again_when_a_person_lets_the_removal_go_on(hub, write_chart, hold, removal):
    client, freeze = hub.client, FreezeRequest(name="sale", reason="A sale")
    start, end = {
        "approval": (list, lambda: client.approve("old", "all")),
        "confirmation": (list, lambda: client.confirm("old")),
        "pause": (lambda: client.pause("old"), lambda: client.resume("old")),
        "suspension": (lambda: client.suspend("old", "a", reason="A hotfix"), lambda: client.resume_member("old", "a")),
        "freeze": (lambda: client.add_freeze(freeze), lambda: client.remove_freeze("sale")),
    }[hold]
    hub.join("a", "b")
    spec = {"strategy": {"deleteStrategy": {"confirm": "Always" if hold == "confirmation" else "Never"}}}
    hub.apply("old", ELSEWHERE, spec | {"policy": {"selector": "site=a"}})
    place_reader(hub, write_chart, {"policy": {"selector": "site=a"}}), start()
    uid = uid_of(hub, "old")
    spec["strategy"] |= GATED["strategy"] if hold == "approval" else {}
    site, objects = ("a", ELSEWHERE[1:-1]) if removal == "prune" else ("b", ELSEWHERE)
    hub.apply("old", objects, spec | {"policy": {"selector": f"site={site}"}})
    assert settle(hub)[0] == set()
    if (hold, removal) == ("suspension", "prune"):
        assert "ConfigMap a/moves" in client.preview_resume("old", "a").notes[-1]
    hub.live["a", "settings"] = settings(True)
    end()
    deleted = settle(hub)[0]
    assert "s" in deleted and "moves" not in deleted and hub.agents["a"].resources("app")["moves"].uid == uid


def test_values_that_a_relabel_takes_away_count_before_their_placement_is_told(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), hub.apply("values", [settings(False)], NEVER | {"policy": {"selector": "site=a"}})
    place_reader(hub, write_chart)
    hub.client.update_member("a", MemberPatch(labels={"site": "other"})), submit(hub, "old", ELSEWHERE[:-1])
    hub.attempt_all("placement", [1]), hub.attempt_all("chart", [3])
    hub.database.write(lambda txn: txn.enqueue("placement", [1]))
    hub.attempt_all("placement", [1])
    assert "moves" not in settle(hub)[0]
