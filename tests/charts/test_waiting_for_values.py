"""What a prune waits for beside charts that read values, and how that wait ends. The agents are simulated."""

import contextlib

import pytest

from hub.features.charts import lookups
from hub.features.charts.renderer import Renderer
from hub.features.charts.task import MembersFailedError
from hub.store import schema
from tests.charts import test_moves_by_values, test_unforeseen
from tests.charts.test_moves_by_values import OPTIONAL, place_reader, reread_values, settings, uid_of
from tests.charts.test_moves_in_question import ELSEWHERE, FAILS_IF_FLAGGED, id_in
from tests.charts.test_moving_objects import FLAG
from tests.charts.writing import config_map
from tests.hub.rollout.test_moves import GATED, OTHERS, settle
from tests.support.hub import config_map as plain_config_map

hub, last_read = test_unforeseen.hub, test_moves_by_values.last_read


def test_a_change_beside_unchanged_values_runs_no_helm(hub, write_chart):
    hub.join("a")
    settings = plain_config_map("settings") | {"data": {"values.yaml": "a: 1"}}
    hub.live = {("a", "settings"): settings}
    hub.apply("old", [settings, *ELSEWHERE])
    hub.place(write_chart({"own": config_map("own")}), valuesFrom=[{"kind": "ConfigMap", "name": "settings"}])
    hub.pass_time(660), hub.helm_runs()
    hub.apply("old", [settings, *ELSEWHERE[:-1]])
    assert (settle(hub)[0], hub.helm_runs()) == ({"moves"}, 0)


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


def place_broken_chart(hub, write_chart):
    hub.live["a", "flag"] = FLAG
    hub.client.apply(**hub.submitted(write_chart(FAILS_IF_FLAGGED), releaseName="bad") | {"name": "bad"}), settle(hub)


def test_the_status_names_both_waits_and_is_steady_while_a_broken_chart_is_tried_again(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), place_broken_chart(hub, write_chart), place_reader(hub, write_chart)
    hub.client.pause("app")
    hub.live |= {("a", "flag"): FLAG, ("a", "settings"): settings(True)}
    hub.apply("old", ELSEWHERE[1:-1]), settle(hub)
    message = next(hub.client.bindings("old")).message
    assert "about to take over ConfigMap a/moves, and for" in message
    for _ in range(2):
        hub.move_clock(31), hub.agents["a"].sync()
    for _ in range(2):
        hub.database.write(lambda txn: txn.enqueue("placement", [1])), hub.attempt_all("placement", [1])
        assert next(hub.client.bindings("old")).message == message
    hub.client.confirm("old", id=id_in(message))
    assert settle(hub)[0] == {"s"}


def test_an_object_that_a_person_has_let_go_still_stays_for_a_chart_that_is_known_to_want_it(hub, write_chart):
    hub.join("a")
    hub.apply("old", ELSEWHERE), place_reader(hub, write_chart), place_broken_chart(hub, write_chart)
    hub.apply("old", ELSEWHERE[1:-1], GATED), settle(hub)
    hub.client.confirm("old", id=id_in(next(hub.client.bindings("old")).message)), settle(hub)
    hub.live["a", "settings"] = settings(True)
    hub.client.approve("old", "all")
    assert settle(hub)[0] == {"s"}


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
