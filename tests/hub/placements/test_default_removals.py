"""What is held for a placement that does not set `confirm`, and what goes ahead. The agents are simulated."""

import pytest

from fleet_api.models.members import MemberPatch
from fleet_api.models.removals import MemberPreviewRequest
from fleet_api.spec.placement import PlacementSpec
from hub.store import placements
from tests.hub.placements.test_removals import (
    DATABASE,
    EIGHT,
    EVERYTHING,
    LARGE,
    WITHHELD_FROM_EDGE,
    held,
    labelled,
    relabel,
    settle,
    uids,
)
from tests.support.hub import config_map

pytestmark = [pytest.mark.slow, pytest.mark.long("postgresql")]


@pytest.fixture
def hub(hub):
    for name, env in (("canary", "canary"), ("east", "prod"), ("west", "prod")):
        hub.add_member(name, {"env": env})
    settle(hub, spec=WITHHELD_FROM_EDGE)
    return hub


def drain(hub):
    hub.client.update_member("east", MemberPatch(draining=True))


def roll_back_an_addition(hub):
    settle(hub, [*EIGHT, *map(config_map, "ijkl")], {})
    hub.client.rollback("shop")


SIDE_EFFECTS = {
    "a truncated input": (lambda hub: settle(hub, EIGHT[:2], {}), 18),
    "a mistyped selector": (lambda hub: settle(hub, EIGHT, labelled("canary")), 16),
    "another namespace": (lambda hub: settle(hub, [config_map(n, namespace="shpo") for n in "abcdefgh"], {}), 24),
    "a relabel": (lambda hub: relabel(hub, "east", "edge"), 8),
    "a rollback": (roll_back_an_addition, 12),
}


@pytest.mark.parametrize(("change", "count"), SIDE_EFFECTS.values(), ids=SIDE_EFFECTS)
def test_a_large_side_effect_is_held(change, count, hub):
    change(hub)
    hub.converge()
    assert (len(held(hub)), uids(hub).keys() >= EVERYTHING) == (count, True)
    assert hub.status("shop").held_removal.large


def test_the_hubs_setting_turns_the_default_off(hub):
    placements.default_confirm = "Never"
    assert not settle(hub, EIGHT[:1], {}).removal.needs_confirmation
    assert (len(uids(hub)), hub.status("shop").confirm) == (3, "Never")


@pytest.mark.parametrize("after_a_slip", [False, True])
@pytest.mark.parametrize("command", ["drain", "remove", "delete"])
def test_a_removal_that_a_command_names_goes_ahead_and_releases_nothing_else(command, after_a_slip, hub):
    if after_a_slip:
        settle(hub, EIGHT, labelled("canary"))
    if command == "delete":
        assert not hub.client.delete("shop").removal.needs_confirmation
        hub.converge()
        assert list(hub.client.placements()) == []
        return
    change = MemberPreviewRequest(draining=command == "drain", delete_workloads=command == "remove")
    assert not any(each.needs_confirmation for each in hub.client.preview_member("east", change).removals)
    drain(hub) if command == "drain" else hub.client.remove_member("east", delete_workloads=True)
    hub.run_tasks()
    hub.agents.pop("east").report("shop")
    hub.converge()
    assert {member for member, _ in uids(hub)} == {"canary", "west"}
    assert {member for member, _ in held(hub)} == ({"west"} if after_a_slip else set())


def test_a_failover_goes_ahead(hub):
    one = {"policy": {"placementType": "PickN", "numberOfClusters": 1}, "failover": {"afterSeconds": 60}}
    hub.apply("solo", [DATABASE], one)
    hub.converge()
    [first] = hub.client.bindings("solo")
    del hub.agents[first.cluster_name]
    for _ in range(5):
        hub.pass_time(40)
        for agent in hub.agents.values():
            agent.sync()
        hub.converge()
    states = {each.cluster_name: each.state for each in hub.client.bindings("solo")}
    assert (states[first.cluster_name], hub.status("solo").held_removal) == ("Withdrawing", None)


@pytest.mark.parametrize(
    ("before", "after", "is_held"),
    [
        (EIGHT, [config_map(f"{name}-2") for name in "abcdefgh"], False),
        (EIGHT[:1], [config_map("renamed")], False),
        (EIGHT[:2], EIGHT[:1], False),
        (EIGHT[:2], [config_map("a-2")], False),
        (EIGHT, [config_map("z")], True),
        (EIGHT[:3], EIGHT[:1], True),
        ([*EIGHT, DATABASE], EIGHT, True),
        ([*EIGHT, config_map("x", namespace="shop")], [*EIGHT, config_map("x")], True),
    ],
    ids=["all renamed", "one renamed", "one of two", "both", "one for eight", "two of three", "a StatefulSet", "no -n"],
)
def test_routine_changes_wait_for_nobody(before, after, is_held, hub):
    hub.client.apply("shop", before, confirm=True)
    hub.converge()
    removal = settle(hub, after, {}).removal
    assert (removal.large, removal.needs_confirmation, bool(held(hub))) == (is_held,) * 3
    assert (len(list(hub.client.resources("shop"))) > 3 * len(after)) == is_held


def test_a_replaced_config_map_is_held_with_a_slip_and_goes_when_that_is_undone(hub):
    renamed = [config_map("h-2"), *EIGHT[:7]]
    settle(hub, renamed[:2], {})
    assert ("east", "h") in held(hub)
    settle(hub, renamed, {})
    assert (held(hub), len(uids(hub))) == (set(), 24)


def test_a_change_confirms_what_it_was_shown_and_nothing_that_was_held_before(hub):
    settle(hub, EIGHT[:5], {})
    earlier = held(hub)
    shown = hub.client.diff("shop", EIGHT[:2]).removal
    assert (shown.needs_confirmation, shown.confirmable) == (True, True)
    assert not hub.client.apply("shop", EIGHT[:2], confirm=shown.id).removal.needs_confirmation
    hub.converge()
    assert (held(hub), {name for _, name in uids(hub)}) == (earlier, set("abfgh"))
    assert [each.actor for each in hub.client.events(type="RemovalConfirmed")] == ["admin"]


def test_a_confirmation_of_another_list_leaves_the_removal_held(hub):
    shown = hub.client.diff("shop", EIGHT[:2]).removal
    hub.add_member("north")
    hub.converge()
    assert hub.client.apply("shop", EIGHT[:2], confirm=shown.id).removal.needs_confirmation
    hub.converge()
    assert len(held(hub)) == 24


def test_a_confirmation_does_not_outlive_a_change_that_wants_the_objects_again(hub):
    hub.client.apply("shop", EIGHT[:2], confirm=True)
    hub.client.apply("shop", EIGHT)
    assert settle(hub, EIGHT[:2], {}).removal.needs_confirmation
    assert uids(hub).keys() == EVERYTHING


def test_a_relabel_and_a_rollback_confirm_in_the_same_way(hub):
    [shown] = hub.client.preview_member("east", MemberPreviewRequest(labels={"env": "edge"})).removals
    hub.client.update_member("east", MemberPatch(labels={"env": "edge"}), confirm=[shown.id])
    hub.converge()
    assert (held(hub), len(uids(hub))) == (set(), 16)

    settle(hub, [*EIGHT, DATABASE], WITHHELD_FROM_EDGE)
    hub.client.rollback("shop", confirm=hub.client.preview_rollback("shop").removal.id)
    hub.converge()
    assert (held(hub), len(uids(hub))) == (set(), 16)


@pytest.mark.parametrize(("setting", "spec"), [(None, LARGE), ("Large", {})])
def test_no_change_confirms_itself_where_confirm_is_set(setting, spec, hub):
    placements.default_confirm = setting
    removal = hub.client.apply("shop", EIGHT[:2], PlacementSpec(**spec), confirm=True).removal
    hub.converge()
    assert (removal.needs_confirmation, removal.confirmable, len(held(hub))) == (True, False, 18)
