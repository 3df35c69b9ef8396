import pytest

from tests.hub.rollout.simulation import APPROVAL, Simulation, stage

THREE = "m-1 m-2 m-3"


def moves(fleet):
    return len(fleet.plan.update), len(fleet.plan.withdraw)


@pytest.mark.parametrize(
    ("unavailable", "surge", "first_step"),
    [(1, 1, (1, 1)), (0, 1, (1, 0)), (1, 0, (0, 1)), (0, 0, (0, 1)), (0, "100%", (3, 0)), ("34%", "34%", (2, 2))],
)
def test_moving_to_other_members_keeps_to_max_unavailable_and_max_surge(unavailable, surge, first_step):
    fleet = Simulation(THREE, running=True, rollingUpdate={"maxUnavailable": unavailable, "maxSurge": surge})
    fleet.drop(*THREE.split())
    fleet.join("n-1", "n-2", "n-3")
    fleet.step()
    assert moves(fleet) == first_step
    for _ in range(3):
        fleet.confirm_withdrawals()
        fleet.succeed()
    fleet.confirm_withdrawals()
    assert (sorted(fleet.bindings), fleet.state) == (["n-1", "n-2", "n-3"], "Complete")


def test_scaling_down_withdraws_at_once():
    fleet = Simulation(THREE, running=True)
    fleet.drop("m-2", "m-3")
    fleet.step()
    assert (fleet.plan.withdraw, fleet.state) == ({"m-2", "m-3"}, "Complete")


def test_an_old_copy_stays_while_its_replacement_waits_at_a_gate():
    fleet = Simulation("m-1", running=True, stages=[stage("n", before=[APPROVAL])])
    fleet.drop("m-1")
    fleet.join("n-1")
    fleet.submit()
    assert moves(fleet) == (0, 0)
    fleet.approve("n", "Before")
    assert moves(fleet) == (1, 0)


def test_the_last_available_copy_waits_for_its_replacement():
    fleet = Simulation("m-1", running=True)
    fleet.drop("m-1")
    fleet.join("n-1")
    fleet.submit()
    fleet.fail("n-1")
    assert not fleet.bindings["m-1"].withdrawn
    fleet.succeed("n-1")
    assert fleet.plan.withdraw == {"m-1"}


@pytest.mark.parametrize("why", ["Policy", "Drain", "Failover"])
def test_a_copy_that_was_never_given_is_withdrawn_at_once(why):
    fleet = Simulation("m-1 m-2", budget={"minAvailable": 5})
    fleet.drop("m-1", why=why)
    assert (fleet.step(), fleet.plan.withdraw) == ({"m-2"}, {"m-1"})


def test_a_withdrawn_copy_that_is_selected_again_is_revived():
    fleet = Simulation(THREE, running=True)
    fleet.drop("m-3")
    fleet.step()
    fleet.set("m-3", selected=True, deselected_by=None)
    assert fleet.step() == {"m-3"}


@pytest.mark.parametrize(("why", "health"), [("Drain", "Available"), ("Failover", "Silent"), ("Failover", "Available")])
def test_the_replacement_comes_up_before_the_old_copy_goes(why, health):
    fleet = Simulation("m-1 m-2", running=True, rollingUpdate={"maxSurge": 0, "maxUnavailable": "100%"})
    fleet.set("m-1", health=health)
    fleet.drop("m-1", why=why)
    fleet.join("m-3")
    assert (fleet.step(), fleet.plan.withdraw) == ({"m-3"}, set())
    fleet.fail("m-3")
    fleet.submit()
    assert not fleet.plan.withdraw
    assert "Keeping the old copy on m-1 until a replacement is available." in fleet.message
    fleet.succeed()
    assert fleet.plan.withdraw == {"m-1"}


def test_a_drain_with_nowhere_to_go_keeps_the_copy():
    fleet = Simulation("m-1 m-2", running=True)
    fleet.wanted = 2
    fleet.drop("m-1", why="Drain")
    fleet.step()
    assert not fleet.plan.withdraw
    assert "no other member can take over; see `fleethub explain shop`" in fleet.message


@pytest.mark.parametrize(
    ("budget", "goes"),
    [(None, True), ({"maxUnavailable": 1}, True), ({"maxUnavailable": 0}, False), ({"minAvailable": "100%"}, False)],
)
def test_another_broken_member_holds_up_a_drain_only_through_the_disruption_budget(budget, goes):
    fleet = Simulation(THREE, running=True, budget=budget)
    fleet.fail("m-2")
    fleet.drop("m-1", why="Drain")
    fleet.join("m-4")
    fleet.step()
    fleet.succeed()
    assert bool(fleet.plan.withdraw) == goes
    fleet.succeed("m-2")
    assert fleet.bindings["m-1"].withdrawn


@pytest.mark.parametrize(
    ("budget", "at_once"),
    [(None, 3), ({"maxUnavailable": 1}, 1), ({"maxUnavailable": 0}, 0), ({"minAvailable": 2}, 2)],
)
def test_draining_members_of_a_pick_all_placement_keeps_to_the_disruption_budget(budget, at_once):
    fleet = Simulation(f"{THREE} m-4", running=True, budget=budget)
    fleet.drop(*THREE.split(), why="Drain")
    fleet.step()
    assert moves(fleet) == (0, at_once)
    fleet.step()
    assert moves(fleet) == (0, 0)
    assert ("until the disruptionBudget allows" in fleet.message) == (at_once < 3)


def test_old_copies_on_silent_members_do_not_crowd_out_new_ones():
    fleet = Simulation(THREE, running=True, rollingUpdate={"maxSurge": 0})
    fleet.set(*THREE.split(), health="Silent")
    fleet.drop(*THREE.split())
    fleet.join("n-1", "n-2", "n-3")
    fleet.step()
    assert moves(fleet) == (3, 0)
    fleet.succeed()
    assert moves(fleet) == (0, 3)


def test_a_fix_reaches_a_new_canary_although_a_fault_keeps_the_old_one_from_making_room():
    stages = [stage("canary"), stage("prod")]
    fleet = Simulation("canary-1 prod-1", running=True, stages=stages, rollingUpdate={"maxSurge": 0})
    fleet.fail("prod-1")
    fleet.drop("canary-1")
    fleet.join("canary-2")
    assert [fleet.submit(), fleet.succeed("canary-2")] == [{"canary-2"}, {"prod-1"}]
