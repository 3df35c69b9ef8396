import pytest

from tests.hub.rollout.simulation import APPROVAL, Simulation, stage, timed

MEMBERS = "canary-1 prod-1 prod-2"
GATED = [stage("canary", after=[APPROVAL]), stage("prod", maxConcurrency=2)]
UNLIMITED = {"maxUnavailable": "100%"}


def test_a_first_placement_stops_at_the_canary_until_it_is_approved():
    fleet = Simulation(MEMBERS, stages=GATED)
    assert [fleet.step(), fleet.succeed(), fleet.wait(10_000)] == [{"canary-1"}, set(), set()]
    assert fleet.message == "Revision 1 waits for approval after stage canary. Run `fleethub approve shop canary`."
    assert fleet.stages == {"canary": "AwaitingApproval", "prod": "Pending"}
    assert (fleet.plan.status.stages[0].gate, fleet.count("AwaitingApproval")) == ("After", 1)
    assert fleet.approve("canary", "Before") == set()
    assert fleet.approve("canary") == {"prod-1", "prod-2"}
    fleet.succeed()
    assert (fleet.state, fleet.stages) == ("Complete", {"canary": "Succeeded", "prod": "Succeeded"})


def test_each_revision_meets_the_gates_anew():
    fleet = Simulation(MEMBERS, running=True, stages=[stage("canary", after=[timed("1m")]), stage("prod")])
    fleet.submit()
    fleet.succeed()
    assert fleet.wait(60) == {"prod-1"}
    fleet.succeed("prod-1")
    fleet.succeed("prod-2")
    assert [fleet.submit(), fleet.succeed(), fleet.wait(59)] == [{"canary-1"}, set(), set()]


@pytest.mark.parametrize(
    ("concurrency", "rolling", "at_once"),
    [(1, UNLIMITED, 1), (3, UNLIMITED, 3), ("50%", UNLIMITED, 2), ("1%", UNLIMITED, 1), (4, {"maxUnavailable": 2}, 2)],
)
def test_a_stage_keeps_to_the_lower_of_max_concurrency_and_max_unavailable(concurrency, rolling, at_once):
    stages = [stage("m", maxConcurrency=concurrency)]
    fleet = Simulation("m-1 m-2 m-3 m-4 m-5", running=True, stages=stages, rollingUpdate=rolling)
    assert (len(fleet.submit()), fleet.step()) == (at_once, set())


def test_members_go_in_the_numeric_order_of_the_sorting_label():
    fleet = Simulation("m-1 m-2 m-3 m-4", stages=[stage("m", sortingLabelKey="order")])
    for member, order in {"m-1": "soon", "m-2": "10", "m-3": "9"}.items():
        fleet.set(member, labels={"env": "m", "order": order})
    assert [fleet.step(), fleet.succeed(), fleet.succeed(), fleet.succeed()] == [{"m-3"}, {"m-2"}, {"m-1"}, {"m-4"}]


def test_members_that_match_no_stage_go_last_and_status_says_so():
    fleet = Simulation("a-1 a-2 canary-1", stages=[stage("canary")])
    assert fleet.step() == {"canary-1"}
    last = fleet.plan.status.stages[-1]
    assert (last.name, last.state, last.message) == ("(no stage)", "Pending", "a-1 and a-2: in no stage, so last")
    assert fleet.succeed() == {"a-1", "a-2"}


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_timer_and_an_approval_run_side_by_side(when):
    tasks = {when: [APPROVAL, timed("1h")]}
    fleet = Simulation("canary-1 prod-1", stages=[stage("canary", **tasks), stage("prod")])
    fleet.step()
    fleet.succeed()
    assert (fleet.state, fleet.plan.due_at) == ("AwaitingApproval", 4600)
    fleet.now += 3000
    assert fleet.approve("canary", when.title()) == set()
    assert (fleet.state, fleet.plan.status.stages[0].wait_until.timestamp()) == ("Waiting", 4600)
    assert fleet.message == f"Revision 1 waits until 1970-01-01 01:16:40 UTC {when} stage canary."
    assert len(fleet.wait(600)) == 1


def test_the_longest_wait_that_can_be_written_is_reported():
    fleet = Simulation("m-1", stages=[stage("m", before=[timed("9999999d")])])
    fleet.step()
    assert fleet.plan.status.stages[0].wait_until.year == 9999


def test_an_approval_does_not_open_a_gate_behind_a_canary_that_has_since_broken():
    fleet = Simulation(MEMBERS, stages=GATED)
    fleet.step()
    fleet.succeed()
    fleet.fail("canary-1")
    assert [fleet.approve("canary"), fleet.succeed("canary-1")] == [set(), {"prod-1", "prod-2"}]


def test_the_last_gate_holds_although_every_member_is_available():
    fleet = Simulation("m-1", stages=[stage("m", after=[APPROVAL])])
    fleet.step()
    fleet.succeed(untrackable=True)
    fleet.wait(60)
    assert (fleet.state, fleet.plan.fully_available, fleet.count("RolloutComplete")) == ("AwaitingApproval", True, 0)
    fleet.approve("m")
    assert fleet.state == "Complete"


def test_an_empty_stage_keeps_its_gate_only_while_members_follow_it():
    fleet = Simulation("prod-1", stages=[*GATED, stage("edge", before=[APPROVAL])])
    assert fleet.step() == set()
    assert "after stage canary, which has no members" in fleet.message
    assert fleet.approve("canary") == {"prod-1"}
    fleet.succeed()
    assert fleet.state == "Complete"


def test_a_member_that_joins_a_finished_rollout_meets_no_gate():
    stages = [stage("canary", after=[timed("1m")]), stage("prod", before=[APPROVAL])]
    fleet = Simulation("canary-1 prod-0", stages=stages)
    fleet.step()
    fleet.succeed()
    fleet.wait(60)
    fleet.approve("prod", "Before")
    fleet.succeed()
    fleet.join("canary-2", "canary-3", "prod-1")
    assert fleet.step() == {"canary-2", "canary-3", "prod-1"}
    fleet.succeed()
    assert (fleet.state, fleet.plan.due_at, fleet.count("RolloutComplete")) == ("Complete", None, 1)


def test_a_member_that_joins_mid_rollout_waits_for_its_stage_and_blocks_nobody():
    fleet = Simulation(MEMBERS, running=True, stages=GATED)
    fleet.join("prod-3")
    assert [fleet.submit(), fleet.succeed()] == [{"canary-1"}, set()]
    fleet.join("canary-2")
    assert [fleet.approve("canary"), fleet.succeed()] == [{"canary-2"}, {"prod-1", "prod-3"}]


@pytest.mark.parametrize(("health", "mended"), [("Failed", {"prod-1", "prod-2"}), ("InFlight", {"prod-1"})])
def test_a_fix_passes_the_gates_to_reach_members_whose_fault_has_spent_the_budget(health, mended):
    fleet = Simulation(f"{MEMBERS} canary-2", running=True, stages=[GATED[0] | {"maxConcurrency": 2}, stage("prod")])
    fleet.set("prod-1", "prod-2", health=health)
    assert [fleet.submit(), fleet.step(), fleet.succeed("canary-1")] == [{"canary-1"}, set(), {"canary-2"}]
    assert [fleet.succeed("canary-2"), fleet.approve("canary")] == [set(), mended]
