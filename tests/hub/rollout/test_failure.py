import pytest

from tests.hub.rollout.simulation import APPROVAL, Simulation, stage, timed

MEMBERS = "canary-1 prod-1 prod-2"
GATED = [stage("canary", before=[timed("0s")], after=[APPROVAL]), stage("prod")]


def failing_canary(**strategy):
    fleet = Simulation(MEMBERS, running=True, stages=GATED, **strategy)
    fleet.submit()
    fleet.fail("canary-1")
    return fleet


def test_a_canary_that_misses_the_deadline_halts_the_rollout_and_says_why():
    fleet = failing_canary()
    assert fleet.plan.due_at == fleet.now + 600
    fleet.wait(599)
    assert fleet.plan.failed is None
    fleet.wait(1)
    assert (fleet.state, fleet.stages) == ("Halted", {"canary": "Failed", "prod": "Pending"})
    assert fleet.message == (
        "Revision 2 was not available on canary-1 within 600s (Deployment shop/web: ImagePullBackOff). "
        "It stopped in stage canary, after reaching 1 of 3 members. "
        "Apply a fix, or run `fleethub rollback shop --to 1`."
    )
    fleet.wait(600)
    assert (fleet.plan.roll_back, fleet.plan.due_at, fleet.count("RolloutHalted")) == (False, None, 1)


def test_a_halt_stops_members_that_the_budget_would_allow_until_the_failed_one_recovers():
    fleet = Simulation("m-1 m-2 m-3", running=True, rollingUpdate={"maxUnavailable": 2})
    fleet.submit()
    fleet.wait(600)
    assert fleet.succeed("m-2") == set()
    fleet.set("m-1", health="Silent")
    assert (fleet.step(), fleet.state) == (set(), "Halted")
    assert (fleet.succeed("m-1"), fleet.state) == ({"m-3"}, "Progressing")


def test_raising_the_deadline_lifts_a_halt():
    fleet = failing_canary()
    fleet.wait(600)
    fleet.strategy.progress_deadline_seconds = 900
    fleet.step()
    assert (fleet.state, fleet.plan.due_at) == ("Progressing", fleet.now + 300)


@pytest.mark.parametrize("excuse", [{"health": "Silent"}, {"waits_for": "certs"}, {"health": "Available"}, "paused"])
def test_the_deadline_starts_again_after_time_for_which_the_revision_is_not_to_blame(excuse):
    fleet = failing_canary()
    fleet.now += 500
    if excuse == "paused":
        fleet.paused = True
    else:
        fleet.set("canary-1", **excuse)
    fleet.step()
    fleet.wait(10_000)
    assert fleet.plan.failed is None
    fleet.paused = False
    fleet.set("canary-1", health="InFlight", waits_for=None)
    fleet.step()
    assert (fleet.plan.failed, fleet.plan.due_at) == (None, fleet.now + 600)
    fleet.wait(600)
    assert fleet.plan.failed


def test_a_revision_that_has_been_fully_available_never_fails():
    fleet = Simulation(MEMBERS, running=True, onFailure="Rollback", rollingUpdate={"maxUnavailable": 3})
    fleet.submit()
    fleet.succeed()
    fleet.join("prod-3")
    fleet.fail("prod-1")
    fleet.wait(10_000)
    assert (fleet.plan.failed, fleet.plan.roll_back, fleet.plan.due_at) == (None, False, None)


def test_a_first_placement_that_fails_on_one_member_still_reaches_the_others():
    fleet = Simulation("m-1 m-2", onFailure="Rollback")
    fleet.set("m-2", waits_for="certs")
    fleet.step()
    fleet.wait(600)
    assert (fleet.state, fleet.plan.roll_back) == ("Halted", False)
    fleet.set("m-2", waits_for=None)
    fleet.join("m-3")
    assert fleet.step() == {"m-2", "m-3"}


def test_an_automatic_rollback_restores_the_canary_and_renumbers_the_rest_without_a_gate():
    fleet = failing_canary(onFailure="Rollback")
    fleet.wait(600)
    assert fleet.plan.roll_back
    assert fleet.submit(restores=1) == set(MEMBERS.split())
    fleet.succeed()
    assert (fleet.state, fleet.count("AwaitingApproval")) == ("Complete", 0)


def test_a_paused_placement_is_not_rolled_back_until_it_is_resumed():
    fleet = failing_canary(onFailure="Rollback")
    fleet.wait(600)
    fleet.paused = True
    fleet.step()
    assert not fleet.plan.roll_back
    fleet.paused = False
    fleet.step()
    assert fleet.plan.roll_back


def test_a_rollback_that_fails_halts():
    fleet = failing_canary(onFailure="Rollback")
    fleet.submit(restores=1)
    fleet.wait(600)
    assert (fleet.state, fleet.plan.roll_back) == ("Halted", False)


def test_rolling_back_healthy_members_keeps_to_the_budget_and_to_nothing_else():
    fleet = Simulation(MEMBERS, running=True, rollingUpdate={"maxUnavailable": 3})
    fleet.submit()
    fleet.succeed(untrackable=True)
    fleet.strategy = Simulation("", stages=GATED).strategy
    fleet.set("prod-1", waits_for="certs")
    assert [fleet.submit(restores=1), fleet.succeed(), fleet.succeed()] == [{"canary-1"}, {"prod-1"}, {"prod-2"}]


def test_a_silent_member_does_not_hold_up_a_rollback():
    fleet = Simulation("m-1 m-2 m-3", running=True)
    fleet.submit()
    fleet.succeed()
    fleet.succeed()
    fleet.set("m-3", health="Silent")
    assert [fleet.submit(restores=1), fleet.step(), fleet.succeed()] == [{"m-1", "m-3"}, set(), {"m-2"}]


def test_a_rollback_to_a_revision_that_was_never_approved_is_no_way_round_the_approval():
    fleet = Simulation(MEMBERS, running=True, stages=GATED)
    for _ in range(2):
        fleet.submit()
        fleet.succeed()
    assert [fleet.submit(restores=2), fleet.succeed(), fleet.approve("canary")] == [{"canary-1"}, set(), {"prod-1"}]
