"""Dropped objects beside a chart that cannot show yet whether it wants them. The agents are simulated."""

import re

import pytest

from fleet_api.errors import ApiError
from hub.features.charts import lookups
from tests.charts import test_unforeseen
from tests.charts.test_moving_objects import FLAG, if_flagged, second_chart
from tests.charts.writing import config_map
from tests.hub.rollout.test_moves import GATED, settle
from tests.support.hub import config_map as plain_config_map

hub = test_unforeseen.hub

ELSEWHERE = [plain_config_map(name) | {"metadata": {"name": name, "namespace": "a"}} for name in (*"stuvwxyz", "moves")]
MOVES = "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: moves, namespace: a}}\n"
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
def test_an_object_in_any_namespace_stays_for_a_chart_that_fails(hub, write_chart, spec):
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
@pytest.mark.parametrize("cause", ["failure", "dependency"])
def test_an_object_stays_however_long_the_chart_has_been_waiting(hub, write_chart, removal, cause):
    hub.join("a", "b")
    hub.live = {("a", "flag"): FLAG} if cause == "failure" else {}
    never = {"strategy": {"deleteStrategy": {"confirm": "Never"}}}
    hub.apply("old", ELSEWHERE, never), hub.apply("flag", [plain_config_map("flag")], GATED), hub.converge()
    after_failure = "{{ if lookup `v1` `Secret` `default` `mended` }}" + MOVES + "{{ end }}"
    own = FAILS_IF_FLAGGED["own"] + after_failure
    second_chart(hub, write_chart({"own": own}), {} if cause == "failure" else {"dependsOn": ["flag"]}), settle(hub)
    hub.pass_time(3600)
    if removal == "prune":
        hub.apply("old", ELSEWHERE[:-1], never)
    elif removal == "withdrawal":
        hub.client.delete("old")
    else:
        hub.apply("old", ELSEWHERE, never | {"policy": {"placementType": "PickFixed", "clusterNames": ["b"]}})
    settle(hub)
    uid = f"uid-{hub.agents['a'].resources('old')['moves'].id}"
    hub.live = {("a", "mended"): FLAG}
    hub.client.approve("flag", "all"), hub.client.retry("new"), settle(hub)
    assert hub.agents["a"].resources("new")["moves"].uid == uid


def test_a_failing_chart_keeps_nothing_outside_the_namespaces_of_its_author(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    hub.apply("old", ELSEWHERE), hub.converge()
    hub.client_with("deployer", namespaces=["default"]).apply(**hub.submitted(write_chart(FAILS_IF_FLAGGED)))
    hub.apply("old", ELSEWHERE[:-1])
    assert settle(hub)[0] == {"moves"}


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
