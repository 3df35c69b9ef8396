"""An object that moves to another placement is not deleted on the way. The agents are simulated."""

import pytest

from fleet_api import MemberPatch
from fleet_api.spec.placement import PlacementSpec
from tests.support.hub import config_map

OTHERS = [config_map(name) for name in "wxyz"]
GATED = {"strategy": {"stages": [{"name": "all", "beforeStageTasks": [{"type": "Approval"}]}]}}


def settle(hub):
    """Returns the names of the objects that an agent was told to delete, and of those that were blocked."""
    deleted, blocked = set(), set()
    for _ in range(12):
        hub.pass_time(2)
        for agent in hub.agents.values():
            for name in agent.unreported():
                deleted |= {each.name for each in agent.work(name).resources if each.digest is None}
                blocked |= {each.name for each in agent.work(name).resources if each.blocked_by}
                agent.report(name)
    return deleted, blocked


def submit(hub, name, manifests, spec=None, **options):
    """No task runs."""
    return hub.client.apply(name, manifests, PlacementSpec.model_validate(spec or {}), **options)


@pytest.mark.parametrize("confirm", [None, "Never"])
@pytest.mark.parametrize("value", ["1", "changed"])
def test_a_dropped_object_stays_until_the_placement_that_wants_it_arrives(hub, confirm, value):
    east, own = hub.add_member("east"), {"strategy": {"deleteStrategy": {"confirm": confirm}}}
    hub.apply("old", [*OTHERS, config_map("moves")], own), hub.converge()
    uid = f"uid-{east.resources('old')['moves'].id}"
    hub.apply("new", [config_map("moves", value)], GATED), hub.apply("old", OTHERS, own)

    assert settle(hub) == (set(), set()) and "moves" in east.resources("old")
    assert "take over ConfigMap default/moves" in next(iter(hub.client.bindings("old"))).message
    hub.client.approve("new", "all")
    assert settle(hub) == (set(), set())
    assert ("moves" in east.resources("old"), east.resources("new")["moves"].uid) == (False, uid)
    assert [(each.state, each.held_by) for each in hub.client.bindings("old")] == [("Available", None)]


@pytest.mark.parametrize("change", ["deleted", "dropped", "elsewhere"])
def test_it_is_pruned_once_that_placement_no_longer_wants_it_there(sqlite_hub, change):
    hub = sqlite_hub
    hub.add_member("east"), hub.add_member("west", {"site": "west"})
    hub.apply("old", [*OTHERS, config_map("moves")], {"policy": {"selector": "!site"}}), hub.converge()
    hub.apply("new", [config_map("moves")], GATED), hub.apply("old", OTHERS, {"policy": {"selector": "!site"}})
    assert settle(hub) == (set(), set())
    if change == "deleted":
        hub.client.delete("new")
    elif change == "dropped":
        hub.apply("new", [config_map("other")], GATED)
    else:
        hub.apply("new", [config_map("moves")], GATED | {"policy": {"selector": "site"}})
    assert settle(hub) == ({"moves"}, set())


def test_an_object_that_both_have_already_holds_nothing_back(sqlite_hub):
    hub, east = sqlite_hub, sqlite_hub.add_member("east")
    hub.apply("old", [config_map("shared"), config_map("own")]), hub.apply("new", [config_map("shared")])
    hub.converge()
    hub.apply("new", [config_map("shared"), config_map("more")], GATED), hub.client.delete("old")
    assert settle(hub) == ({"own"}, set()) and east.work("old") is None


@pytest.mark.parametrize("first", ["old", "new"])
def test_a_deleted_placement_waits_for_one_that_has_yet_to_be_planned(hub, first):
    east = hub.add_member("east")
    hub.apply("old", [config_map("moves"), config_map("own")]), hub.converge()
    submit(hub, "new", [config_map("moves")]), hub.client.delete("old")
    hub.attempt_all("placement", [1 if first == "old" else 2]), hub.attempt_all("member", [1])
    assert settle(hub) == ({"own"}, set()) and east.work("old") is None


def test_a_member_whose_label_moves_it_between_two_placements_keeps_what_both_have(hub):
    for name in "abcdefghij":
        hub.add_member(name, {"env": "canary" if name < "f" else "prod"})
    for env in ("canary", "prod"):
        hub.apply(env, [config_map("app", env), config_map(env)], {"policy": {"selector": f"env={env}"}})
    hub.converge()
    hub.client.update_member("a", MemberPatch(labels={"env": "prod"}))
    hub.attempt_all("member", [1]), hub.attempt_all("placement", [1]), hub.attempt_all("member", [1])
    assert settle(hub) == ({"canary"}, set())
    assert (hub.agents["a"].work("canary"), set(hub.agents["a"].resources("prod"))) == (None, {"app", "prod"})


def test_two_placements_can_swap_all_their_members(sqlite_hub):
    hub, never = sqlite_hub, {"strategy": {"deleteStrategy": {"confirm": "Never"}}}
    for index, name in enumerate("abcdefgh"):
        hub.add_member(name, {"side": str(index % 2)})
    for sides in ("01", "10"):
        for name, side in zip(("blue", "green"), sides, strict=True):
            submit(hub, name, [config_map("app")], never | {"policy": {"selector": f"side={side}"}})
        assert settle(hub) == (set(), set())
    assert [each.cluster_name for each in hub.client.bindings("blue")] == list("bdfh")
    assert (hub.status("blue").phase, hub.status("green").phase) == ("Available", "Available")


def test_a_held_object_is_not_given_to_a_placement_that_wants_it(sqlite_hub):
    hub, east = sqlite_hub, sqlite_hub.add_member("east")
    hub.apply("old", [*OTHERS, config_map("moves")]), hub.converge()
    hub.apply("new", [config_map("moves", "changed")], GATED), hub.apply("old", OTHERS[:1])
    hub.client.approve("new", "all")
    assert settle(hub) == (set(), {"moves"}) and "moves" in east.resources("old")


def test_the_new_placement_may_get_there_first_even_if_the_old_one_depends_on_it(hub):
    east, depends = hub.add_member("east"), {"dependsOn": ["new"]}
    hub.apply("new", [config_map("own")]), hub.apply("old", [*OTHERS, config_map("moves")], depends), hub.converge()
    hub.apply("new", [config_map("own"), config_map("moves", "changed")]), hub.converge()
    assert hub.status("new").stuck
    submit(hub, "old", OTHERS, depends)
    assert not hub.status("new").stuck, "a wait for it goes on, since the owner is changing"
    assert settle(hub) == (set(), set()) and "moves" not in east.resources("old")
    assert (hub.status("old").phase, hub.status("new").phase) == ("Available", "Available")


@pytest.mark.parametrize("hold", ["approval", "pause"])
def test_a_move_is_no_way_round_what_holds_the_old_placement(sqlite_hub, hold):
    hub, spec = sqlite_hub, GATED if hold == "approval" else {}
    hub.add_member("east"), hub.apply("old", [*OTHERS, config_map("moves")], spec)
    hub.client.approve("old", "all") if spec else None
    hub.converge()
    hub.client.pause("old") if not spec else None
    hub.apply("old", OTHERS, spec), hub.apply("new", [config_map("moves", "changed")])
    assert settle(hub) == (set(), {"moves"}) and hub.status("new").phase == "Failed"
    hub.client.approve("old", "all") if spec else hub.client.resume("old")
    assert settle(hub)[0] == set() and hub.status("new").phase == "Available"


@pytest.mark.parametrize("change", ["relabel", "rename"])
def test_a_placement_and_its_dependent_can_both_be_replaced(hub, change):
    east, never = hub.add_member("east", {"side": "a"}), {"strategy": {"deleteStrategy": {"confirm": "Never"}}}
    hub.add_member("a", {"side": "a"}), hub.add_member("b", {"side": "b"})
    hook = config_map("cleanup")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-delete"}

    def pair(side, selected):
        spec = never | {"policy": {"selector": f"side={selected}"}}
        submit(hub, f"base-{side}", [config_map("settings", side), hook], spec)
        submit(hub, f"app-{side}", [config_map("app")], spec | {"dependsOn": [f"base-{side}"]})

    pair("a", "a"), settle(hub)
    if change == "relabel":
        pair("b", "b"), settle(hub), hub.client.update_member("east", MemberPatch(labels={"side": "b"}))
    else:
        pair("b", "a"), hub.client.delete("app-a"), hub.client.delete("base-a")
    ran = []
    report = east.report
    east.report = lambda name: (
        ran.extend(it.name for it in east.work(name).resources if it.digest and east.work(name).withdrawn),
        report(name),
    )
    assert settle(hub)[0] <= {"cleanup"} and not ran, "no delete hook runs"
    assert (set(east.works), hub.status("app-b").phase) == ({"base-b", "app-b"}, "Available")


def test_a_confirmation_lapses_if_the_rest_of_the_working_copy_is_refused(hub):
    hub.add_member("east"), hub.apply("old", OTHERS), hub.converge()
    assert submit(hub, "old", OTHERS[:1], more_follows=True, confirm=True).awaits_sync
    hub.client.end_sync("old", complete=False)
    assert settle(hub) == (set(), set()) and hub.status("old").held_removal


@pytest.mark.parametrize("again", [OTHERS, [*OTHERS, config_map("more")]], ids=["the same", "changed"])
def test_the_next_sync_takes_up_the_wait_of_one_that_was_killed(sqlite_hub, again):
    hub = sqlite_hub
    hub.add_member("east"), hub.apply("old", [*OTHERS, config_map("moves")]), hub.converge()
    submit(hub, "old", OTHERS, more_follows=True)
    assert "run it again" in hub.status("old").message
    assert submit(hub, "old", again, more_follows=True).awaits_sync and settle(hub) == (set(), set())


@pytest.mark.parametrize("complete", [True, False])
def test_a_removal_waits_for_the_rest_of_a_working_copy(hub, complete):
    hub.add_member("east")
    hub.apply("old", [*OTHERS, config_map("moves")]), hub.converge()
    submit(hub, "old", OTHERS, more_follows=True)
    assert settle(hub) == (set(), set()) and hub.status("old").phase == "Pending"
    hub.client.end_sync("old", complete=complete)
    assert (settle(hub)[0], bool(hub.status("old").held_removal)) == ({"moves"} if complete else set(), not complete)


@pytest.mark.parametrize("value", ["1", "changed"])
@pytest.mark.parametrize("also_dropped", [[], ["gone"]])
def test_a_move_that_was_held_for_half_a_sync_ends_when_the_other_half_comes(hub, value, also_dropped):
    hub.add_member("east"), hub.add_member("west")
    kept = [*OTHERS, *map(config_map, "stuv")]
    hub.apply("old", [*kept, *map(config_map, ["moves", *also_dropped])]), hub.converge()
    submit(hub, "old", kept, more_follows=True), hub.client.end_sync("old", complete=False)
    assert settle(hub) == (set(), set()) and hub.status("old").held_removal

    submit(hub, "new", [config_map("moves", value)])
    hub.attempt_all("placement", [2]), hub.attempt_all("member", [1, 2]), hub.attempt_all("placement", [2])
    assert not hub.status("new").stuck
    assert settle(hub)[0] == set() and hub.status("new").phase == "Available"
    held = hub.status("old").held_removal
    assert (held.object_count if held else 0) == 2 * len(also_dropped)
    assert not any("moves" in each.resources("old") for each in hub.agents.values())


def test_a_change_after_a_killed_sync_does_not_let_its_removal_through(hub):
    hub.add_member("east"), hub.apply("old", [*OTHERS, config_map("moves")]), hub.converge()
    submit(hub, "old", OTHERS, more_follows=True)
    submit(hub, "old", [*OTHERS[1:], config_map("w", "changed")])
    assert settle(hub) == (set(), set()) and hub.status("old").held_removal
    hub.client.confirm("old")
    assert settle(hub)[0] == {"moves"}


@pytest.mark.parametrize(("old", "new", "is_held"), [("db", "tls", True), ("env-g2h4k5m6t7", "env-b8c9d2f4g5", False)])
def test_a_new_config_map_is_no_reason_to_prune_one_that_may_be_moving(sqlite_hub, old, new, is_held):
    hub = sqlite_hub
    hub.add_member("east"), hub.apply("old", [*OTHERS, config_map(old)]), hub.converge()
    submit(hub, "old", [*OTHERS, config_map(new)], more_follows=True), hub.client.end_sync("old", complete=False)
    assert (settle(hub)[0], bool(hub.status("old").held_removal)) == (set() if is_held else {old}, is_held)
    hub.apply("old", [*OTHERS, config_map(new, "changed")])
    assert (settle(hub)[0], bool(hub.status("old").held_removal)) == (set(), is_held)
