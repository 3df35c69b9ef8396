"""Objects that move to a chart with no new revision of it, as its values change. The agents are simulated."""

import contextlib

import pytest

from fleet_api import FreezeRequest, MemberPatch
from hub.features.charts import lookups, reread
from hub.features.charts.renderer import Renderer
from hub.features.charts.task import MembersFailedError
from hub.store import schema
from tests.charts import test_unforeseen
from tests.charts.rendering_hub import ALARMS, CORE
from tests.charts.test_moves_in_question import ELSEWHERE, MOVES, id_in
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


def test_a_change_beside_unchanged_values_runs_no_helm(hub, write_chart):
    hub.join("a")
    settings = plain_config_map("settings") | {"data": {"values.yaml": "a: 1"}}
    hub.live = {("a", "settings"): settings}
    hub.apply("old", [settings, *ELSEWHERE])
    hub.place(write_chart({"own": config_map("own")}), valuesFrom=[{"kind": "ConfigMap", "name": "settings"}])
    hub.pass_time(660), hub.helm_runs()
    hub.apply("old", [settings, *ELSEWHERE[:-1]])
    assert (settle(hub)[0], hub.helm_runs()) == ({"moves"}, 0)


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
    assert "about to take over" in next(hub.client.bindings("old")).message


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
def test_an_object_stays_when_values_go_or_are_edited_on_the_member(
    hub, write_chart, monkeypatch, change, has_forecast
):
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
    assert hub.agents["a"].resources("old")["moves"].digest
    if change != "an edit":
        del hub.live["a", "settings"]
    settle(hub), reread_values(hub, monkeypatch)
    assert hub.agents["a"].resources("app")["moves"].uid == uid


def test_an_object_passes_between_two_charts_that_read_the_same_edited_values(hub, write_chart, monkeypatch, last_read):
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
    assert settle(hub)[0] == set() and "about to take over" in next(hub.client.bindings("old")).message
    assert reread_values(hub, monkeypatch)[0] == set() and hub.agents["a"].resources("app")["moves"].uid == uid


@pytest.mark.parametrize("way_out", ["apply", "confirm"])
def test_a_withdrawal_that_waits_for_its_own_values_to_go_names_both_ways_out(hub, write_chart, monkeypatch, way_out):
    hub.join("a")
    hub.apply("old", [settings(False), *ELSEWHERE]), hub.converge()
    place_reader(hub, write_chart)
    uid = uid_of(hub, "old")
    hub.client.delete("old")
    assert settle(hub)[0] == set()
    message = next(hub.client.bindings("old")).message
    assert "ConfigMap a/moves" in message and "apply it without them first" in message
    [event] = hub.client.events(type="PruningBlocked")
    assert event.placement == "app" and "reads values there from ConfigMap default/settings" in event.message
    if way_out == "confirm":
        hub.client.confirm("old", id=id_in(message))
        assert {"moves", "settings"} <= settle(hub)[0]
        return
    hub.apply("old", ELSEWHERE)
    assert settle(hub)[0] == {"settings"}
    hub.live = {}
    hub.client.delete("old")
    assert "moves" not in settle(hub)[0] | reread_values(hub, monkeypatch)[0]
    assert hub.agents["a"].resources("app")["moves"].uid == uid


def test_the_status_says_that_a_prune_waits_for_values_in_a_paused_placement(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), hub.apply("values", [settings(False)]), place_reader(hub, write_chart)
    hub.client.pause("values"), hub.apply("values", [settings(True)]), hub.apply("old", ELSEWHERE[1:])
    assert settle(hub)[0] == set()
    assert "The placement that brings those may be paused" in next(hub.client.bindings("old")).message
    assert "Taking 1 object from a waits for another placement's charts" in hub.status("old").message
    hub.client.resume("values")
    assert settle(hub)[0] == {"s"} and "Taking" not in hub.status("old").message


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


def test_all_members_are_asked_for_their_values_at_once(hub, write_chart, monkeypatch):
    hub.join(*"abcd")
    hub.apply("old", ELSEWHERE), hub.converge()
    place_reader(hub, write_chart)
    asked, real = [], lookups.ask_and_wait
    monkeypatch.setattr(lookups, "ask_and_wait", lambda *args: (asked.append(len(args[2])), real(*args))[1])
    hub.apply("old", ELSEWHERE[:-1])
    assert settle(hub)[0] == {"moves"} and list(filter(None, asked)) == [4]


@pytest.mark.parametrize("name", ["own", "${name}"])
def test_manifests_that_lack_a_variable_keep_only_objects_that_they_could_name(hub, name):
    hub.join("a")
    hub.apply("old", [*OTHERS, plain_config_map("moves")]), hub.converge()
    hub.apply("new", [plain_config_map(name)], {"variables": {"from": [{"kind": "ConfigMap", "name": "absent"}]}})
    hub.apply("old", OTHERS)
    assert settle(hub)[0] == ({"moves"} if name == "own" else set())
    assert bool(hub.rows(schema.ForecastRow)) == (name != "own")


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


def test_an_object_stays_while_values_pass_through_another_placement(hub, write_chart, monkeypatch):
    def variables(value):
        hub.live["a", "variables"] = plain_config_map("variables") | {"data": {"it": value}}
        submit(hub, "variables", [hub.live["a", "variables"]])

    hub.join("a")
    hub.apply("old", ELSEWHERE), place_reader(hub, write_chart), variables("false")
    hub.apply("values", [settings("${it}")], {"variables": {"from": [{"kind": "ConfigMap", "name": "variables"}]}})
    settle(hub), hub.apply("old", ELSEWHERE[1:])
    assert settle(hub)[0] == {"s"}
    uid = uid_of(hub, "old")

    variables("true"), submit(hub, "old", ELSEWHERE[2:-1])
    assert settle(hub)[0] == set()
    hub.live["a", "settings"] = settings(True)
    assert reread_values(hub, monkeypatch)[0] == {"t"} and hub.agents["a"].resources("app")["moves"].uid == uid


@pytest.mark.parametrize("hold", ["approval", "confirmation", "pause", "suspension", "freeze"])
def test_values_are_read_again_when_a_person_lets_the_removal_go_on(hub, write_chart, hold):
    client = hub.client
    start, end = {
        "approval": (list, lambda: client.approve("old", "all")),
        "confirmation": (list, lambda: client.confirm("old")),
        "pause": (lambda: client.pause("old"), lambda: client.resume("old")),
        "suspension": (lambda: client.suspend("old", "a", reason="A hotfix"), lambda: client.resume_member("old", "a")),
        "freeze": (
            lambda: client.add_freeze(FreezeRequest(name="sale", reason="A sale")),
            lambda: client.remove_freeze("sale"),
        ),
    }[hold]
    hub.join("a")
    hub.apply("old", ELSEWHERE), place_reader(hub, write_chart), start()
    if hold == "suspension":
        client.delete("old")
    else:
        kept = ELSEWHERE[:1] if hold == "confirmation" else ELSEWHERE[1:-1]
        hub.apply("old", kept, GATED if hold == "approval" else {})
    assert settle(hub)[0] == set()
    hub.live["a", "settings"] = settings(True)
    end()
    assert (
        "moves" not in settle(hub)[0] and "about to take over ConfigMap a/moves" in next(client.bindings("old")).message
    )


def test_values_that_a_relabel_takes_away_count_before_their_placement_is_told(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), hub.apply("values", [settings(False)], NEVER | {"policy": {"selector": "site=a"}})
    place_reader(hub, write_chart)
    hub.client.update_member("a", MemberPatch(labels={"site": "other"})), submit(hub, "old", ELSEWHERE[:-1])
    hub.attempt_all("placement", [1]), hub.attempt_all("chart", [3])
    hub.database.write(lambda txn: txn.enqueue("placement", [1]))
    hub.attempt_all("placement", [1])
    assert "moves" not in settle(hub)[0]


@pytest.mark.parametrize("case", ["a change to another object", "an override of another object", "a blocked copy"])
def test_a_prune_does_not_wait_for_what_leaves_the_values_alone(hub, write_chart, case):
    rules = [{"jsonPatchOverrides": [{"op": "add", "path": "/data/more", "value": "1"}]}]
    override = {"resourceSelectors": [{"kind": "ConfigMap", "name": "other"}], "overrideRules": rules}
    spec = {"overrides": [override]} if "override" in case else {}
    hub.join("a")
    hub.apply("old", ELSEWHERE), hub.apply("values", [settings(False), plain_config_map("other")], spec)
    place_reader(hub, write_chart, {"dependsOn": ["old"]})
    if case == "a blocked copy":
        hub.apply("rival", [settings("another")])
    else:
        hub.apply("values", [settings(False), plain_config_map("other", "changed")], spec | GATED)
    settle(hub), hub.apply("old", ELSEWHERE[1:])
    assert settle(hub)[0] == {"s"}


def test_two_charts_that_prune_in_one_batch_do_not_wait_for_each_other(hub, write_chart):
    hub.join("a")
    agent, deleted = hub.agents["a"], set()
    for count in (6, 5):
        settle(hub)
        for name in ("one", "two"):
            chart = write_chart({"all": "".join(config_map(f"{name}-{number}") for number in range(count))})
            hub.client.apply(**hub.submitted(chart, releaseName=name, valuesFrom=OPTIONAL) | {"name": name})
    for _ in range(12):
        hub.pass_time(2)
        for name in agent.unreported():
            deleted |= {each.name for each in agent.work(name).resources if each.digest is None}
            agent.report(name, run_tasks=False)
    assert deleted == {"one-5", "two-5"}


@pytest.mark.parametrize("has_forecasts", [True, False])
def test_a_render_that_crashes_holds_up_only_its_own_member_and_not_for_good(
    hub, write_chart, monkeypatch, has_forecasts
):
    def crash_on_b(self, member, *args, real=Renderer._render):
        if member.name == "b":
            raise RuntimeError
        return real(self, member, *args)

    def run_tasks():
        for task in ("chart", "member", "placement") * 3:
            with contextlib.suppress(MembersFailedError):
                hub.attempt_all(task, [1, 2])

    hub.join("a")
    hub.apply("old", ELSEWHERE), place_reader(hub, write_chart)
    monkeypatch.setattr(Renderer, "_render", crash_on_b), monkeypatch.setattr(hub, "run_tasks", run_tasks)
    hub.join("b"), settle(hub), hub.apply("old", ELSEWHERE[1:])
    assert settle(hub)[0] == {"s"}
    assert hub.agents["b"].resources("old")["s"].digest
    if not has_forecasts:
        monkeypatch.setattr("hub.features.charts.task.store_forecasts", lambda *_: (0, 0))
    hub.pass_time(360)
    if not has_forecasts:
        assert settle(hub)[0] == set()
        hub.client.confirm("old", id=id_in(list(hub.client.bindings("old"))[1].message))
    assert settle(hub)[0] == {"s"}
