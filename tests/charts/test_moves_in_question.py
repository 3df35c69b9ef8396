"""Dropped objects beside a chart that cannot show yet whether it wants them. The agents are simulated."""

import re

import pytest

from fleet_api import MemberPatch
from fleet_api.errors import ApiError
from hub.features.charts import lookups, reread
from tests.charts import test_unforeseen
from tests.charts.test_moving_objects import FLAG, if_flagged, second_chart
from tests.charts.writing import config_map
from tests.hub.rollout.test_moves import GATED, OTHERS, settle
from tests.support.hub import config_map as plain_config_map

hub = test_unforeseen.hub

ELSEWHERE = [plain_config_map(name) | {"metadata": {"name": name, "namespace": "a"}} for name in (*"stuvwxyz", "moves")]
FAILS_IF_FLAGGED = {"own": config_map("own") + if_flagged("{{ fail `broken` }}")}


def test_an_object_stays_for_a_chart_whose_namespace_is_a_member_variable(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    moves = "\n---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: moves\n  namespace: {{ .Values.site }}\n"
    second_chart(hub, write_chart({"own": config_map("own"), "moves": if_flagged(moves)}))
    hub.apply("old", ELSEWHERE[:-1])
    assert settle(hub) == (set(), set())
    hub.client.approve("new", "all")
    assert settle(hub) == (set(), set()) and set(hub.agents["a"].resources("new")) == {"own", "moves"}


@pytest.mark.parametrize("spec", [{}, GATED], ids=["at once", "gated"])
def test_an_object_in_any_namespace_stays_for_a_chart_that_fails_in_the_same_change(hub, write_chart, spec):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    second_chart(hub, write_chart(FAILS_IF_FLAGGED), spec), hub.apply("old", ELSEWHERE[:-1])
    assert settle(hub)[0] == set()
    hub.pass_time(660)
    hub.apply("old", [*ELSEWHERE[:-1], plain_config_map("later")])
    assert settle(hub)[0] == set()
    [event] = hub.client.events(type="PruningBlocked")
    assert (event.placement, event.member) == ("new", "a")
    hub.client.delete("new")
    assert settle(hub)[0] == {"moves"}


@pytest.mark.parametrize("removal", ["prune", "withdrawal", "deselection"])
def test_a_failing_chart_from_an_earlier_change_keeps_only_objects_in_its_own_namespaces(hub, write_chart, removal):
    hub.join("a", "b")
    hub.live = {("a", "flag"): FLAG}
    never = {"strategy": {"deleteStrategy": {"confirm": "Never"}}}
    hub.apply("near", [*OTHERS, plain_config_map("stays")]), hub.apply("old", ELSEWHERE, never), hub.converge()
    second_chart(hub, write_chart(FAILS_IF_FLAGGED), {}), settle(hub)
    hub.pass_time(660)
    hub.apply("near", OTHERS)
    if removal == "prune":
        hub.apply("old", ELSEWHERE[:-1], never)
    elif removal == "withdrawal":
        hub.client.delete("old")
    else:
        hub.apply("old", ELSEWHERE, never | {"policy": {"placementType": "PickFixed", "clusterNames": ["b"]}})
    settle(hub)
    agent = hub.agents["a"]
    placed = {
        each.name for name in ("near", "old") if agent.work(name) for each in agent.work(name).resources if each.digest
    }
    assert placed & {"stays", "moves"} == {"stays"}


def test_a_failing_chart_keeps_nothing_outside_the_namespaces_of_its_author(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    hub.client_with("deployer", namespaces=["default"]).apply(**hub.submitted(write_chart(FAILS_IF_FLAGGED)))
    hub.apply("old", ELSEWHERE[:-1])
    assert settle(hub)[0] == {"moves"}


MOVES = "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: moves, namespace: a}}\n"


def test_an_object_stays_for_a_chart_that_wants_it_only_once_its_dependency_has_arrived(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), hub.converge()
    hub.apply("flag", [plain_config_map("flag")], GATED)
    second_chart(hub, write_chart({"own": config_map("own") + if_flagged(MOVES)}), {"dependsOn": ["flag"]})
    hub.apply("old", ELSEWHERE[:-2])
    assert settle(hub) == (set(), set())
    hub.live = {("a", "flag"): FLAG}
    hub.client.approve("flag", "all")
    assert settle(hub) == ({"z"}, set()) and set(hub.agents["a"].resources("new")) == {"own", "moves"}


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


def test_a_change_beside_unchanged_values_runs_no_helm(hub, write_chart):
    hub.join("a")
    settings = plain_config_map("settings") | {"data": {"values.yaml": "a: 1"}}
    hub.live = {("a", "settings"): settings}
    hub.apply("old", [settings, *ELSEWHERE])
    hub.place(write_chart({"own": config_map("own")}), valuesFrom=[{"kind": "ConfigMap", "name": "settings"}])
    hub.pass_time(660), hub.helm_runs()
    hub.apply("old", [settings, *ELSEWHERE[:-1]])
    assert (settle(hub)[0], hub.helm_runs()) == ({"moves"}, 0)


@pytest.mark.parametrize("spec", [{}, GATED, {"dependsOn": ["absent"]}], ids=["failed", "gated", "dependent"])
def test_a_later_removal_does_not_wait_with_an_earlier_one(hub, write_chart, spec):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    second_chart(hub, write_chart(FAILS_IF_FLAGGED), spec), hub.apply("old", ELSEWHERE[:-1]), settle(hub)
    hub.pass_time(660)
    hub.apply("old", ELSEWHERE[:-2])
    assert settle(hub)[0] == {"z"}


def test_an_object_that_new_labels_drop_is_dated_then(hub, write_chart):
    hub.join("a", site="first")
    hub.live = {("a", "flag"): FLAG}
    chart = write_chart(
        {
            "all": "".join(map(config_map, "pqrs"))
            + "{{ if eq .Values.site `first` }}"
            + config_map("goes")
            + "{{ end }}"
        }
    )
    hub.place(chart, namespace="apart", values={"site": "${MEMBER-CLUSTER-LABEL-KEY-site}"})
    second_chart(hub, write_chart(FAILS_IF_FLAGGED), {}), settle(hub)
    hub.pass_time(660)
    hub.client.update_member("a", MemberPatch(labels={"site": "second"}))
    assert settle(hub)[0] == {"goes"}


@pytest.mark.parametrize("removal", ["prune", "withdrawal"])
@pytest.mark.parametrize("cause", ["failure", "silence", "its own object"])
def test_a_person_ends_the_wait_with_the_id_that_confirm_shows(hub, write_chart, monkeypatch, removal, cause):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    refusal = "{{ if lookup `v1` `ConfigMap` `a` `moves` }}{{ fail `remove it first` }}{{ end }}"
    hub.live["a", "moves"] = ELSEWHERE[-1]
    second_chart(hub, write_chart({"own": refusal + MOVES} if cause == "its own object" else FAILS_IF_FLAGGED))
    if cause == "silence":
        monkeypatch.setattr(lookups, "ANSWER_SECONDS", 0.01)
        hub.mute = {"a"}
    hub.apply("old", ELSEWHERE[:-1]) if removal == "prune" else hub.client.delete("old")
    assert settle(hub)[0] == set()
    message = next(hub.client.bindings("old")).message
    for id in (None, "another"):
        with pytest.raises(ApiError, match="ConfigMap a/moves") as refusal:
            hub.client.confirm("old", id=id)
    assert settle(hub)[0] == set()
    assert id_in(str(refusal.value)) == id_in(message)
    hub.client.confirm("old", id=id_in(message))
    assert "moves" in settle(hub)[0]


@pytest.mark.parametrize("found", ["lookup `v1` `ConfigMap` `a` `moves`", "(lookup `v1` `ConfigMap` `a` ``).items"])
def test_objects_are_not_kept_for_a_chart_that_refuses_each_of_them(hub, write_chart, found):
    hub.join("a")
    listed = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": ELSEWHERE[-1]["metadata"]}]}
    hub.live = {("a", "moves"): ELSEWHERE[-1], ("a", "z"): ELSEWHERE[-2], ("a", None): listed, ("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    refusal = "{{ $one := " + found + " }}{{ $two := lookup `v1` `ConfigMap` `a` `z` }}"
    refusal += if_flagged("{{ if or $one $two }}{{ fail `remove them first` }}{{ end }}")
    second_chart(hub, write_chart({"own": config_map("own") + refusal})), hub.apply("old", ELSEWHERE[:-2])
    assert settle(hub)[0] == {"z", "moves"}


@pytest.mark.parametrize("spec", [GATED, {"dependsOn": ["absent"]}], ids=["failing", "dependent"])
def test_each_revision_that_blocks_pruning_has_its_event(hub, write_chart, spec):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    for number in (1, 2):
        second_chart(hub, write_chart(FAILS_IF_FLAGGED, version=f"{number}.0.0"), spec)
        hub.apply("old", ELSEWHERE[:-number]), settle(hub), hub.pass_time(90), settle(hub)
        assert len(list(hub.client.events(type="PruningBlocked"))) == number


def id_in(message):
    return re.search(r"--id (\w+)", message)[1]


def test_ending_a_wait_confirms_no_held_removal(hub, write_chart):
    hub.join("a", "b")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    second_chart(hub, write_chart(FAILS_IF_FLAGGED)), hub.apply("old", ELSEWHERE[:-1]), settle(hub)
    hub.apply("old", ELSEWHERE[:-1], {"policy": {"selector": "site=a"}}), settle(hub)
    hub.client.confirm("old", id=id_in(next(hub.client.bindings("old")).message))
    assert settle(hub)[0] == {"moves"} and hub.status("old").held_removal.object_count == 8


def settings(value):
    return plain_config_map("settings") | {"data": {"values.yaml": f"wanted: {value}"}}


ELSEWHERE_ONLY = {"policy": {"selector": "site=b"}}
VALUE_CHANGES = {
    "a variable": (
        ([settings("${it}")], {"variables": {"values": {"it": "false"}}}),
        ([settings("${it}")], {"variables": {"values": {"it": "true"}}}),
    ),
    "a revert": (([settings(False)], {}), ([settings(True)], {})),
    "a policy": (([settings(True)], ELSEWHERE_ONLY), ([settings(True)], {})),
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
    assert "about to take over" in next(hub.client.bindings("old")).message
