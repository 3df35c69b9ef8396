import pytest

from fleet_api.spec.policy import Failover
from hub.decisions.scheduling.schedule import schedule
from tests.hub.scheduling.builders import by, member, pick, pick_all, pick_fixed, regions, silent

FAILOVER = Failover(after_seconds=300)
DRAINING = member("a", cordoned=True, draining=True)


@pytest.mark.parametrize(("policy", "current"), [(pick(1), {"a"}), (pick(1), {"a", "b"}), (pick_all(), {"a", "b"})])
def test_a_drain_moves_the_copy_or_finds_it_not_needed(policy, current):
    result = schedule(policy, [DRAINING, member("b")], current)
    assert (result.selected, result.dropped, result.fulfilled) == ({"b"}, {"a": "Drain"}, True)


@pytest.mark.parametrize(
    ("policy", "others", "says"),
    [
        (pick(1), [], "no ready member can take over"),
        (pick(1), [member("b", cordoned=True)], "Cordoned: b."),
        (pick(1), [silent("b")], "Silent: b."),
        (pick(1), [member("b", state="NotJoined")], "Not joined yet: b."),
        (pick(2), [member("b")], "lower numberOfClusters"),
        (pick_all(), [], "never takes the last copy"),
        (pick_all(), [member("b", state="NotJoined")], "never takes the last copy"),
        (pick_fixed("a"), [member("b")], "Change clusterNames"),
    ],
)
def test_a_drain_with_nowhere_to_go_keeps_the_copy_and_says_why(policy, others, says):
    result = schedule(policy, [DRAINING, *others], {"a"})
    assert "a" in result.selected and result.fulfilled
    assert "The copy on a stays despite the drain" in result.message and says in result.message


def test_one_spare_member_replaces_the_drained_member_of_its_own_region():
    fleet = [*regions("a1 b1", draining=True), *regions("b2")]
    result = schedule(pick(2, [by("region")]), fleet, {"a1", "b1"})
    assert (result.selected, result.dropped) == ({"a1", "b2"}, {"b1": "Drain"})


def test_a_whole_region_can_be_drained_despite_a_hard_spread():
    fleet = [*regions("a1 a2", draining=True), *regions("b1 b2 b3 c1 c2 c3")]
    result = schedule(pick(6, [by("region")]), fleet, {"a1", "a2", "b1", "b2", "c1", "c2"})
    assert result.dropped == {"a1": "Drain", "a2": "Drain"} and result.fulfilled


@pytest.mark.parametrize(
    ("failover", "seconds", "selected", "recheck"),
    [(None, 10**6, "a", None), (FAILOVER, 100, "a", 200), (FAILOVER, 300, "c", None)],
)
def test_failover_is_opt_in_and_waits_for_its_time(failover, seconds, selected, recheck):
    fleet = [silent("a", seconds=seconds), member("b"), member("c")]
    result = schedule(pick(2), fleet, {"a", "b"}, failover=failover)
    assert (result.selected, result.recheck_seconds) == ({"b", selected}, recheck)
    assert result.dropped == ({} if selected == "a" else {"a": "Failover"})


def test_the_recheck_is_for_the_first_selected_member_that_is_due():
    fleet = [silent("a", seconds=10), silent("b", seconds=100), silent("other", seconds=299)]
    assert schedule(pick(2), fleet, {"a", "b"}, failover=FAILOVER).recheck_seconds == 200


@pytest.mark.parametrize(
    ("quiet", "ready", "fails_over"),
    [(1, 1, True), (1, 2, True), (2, 1, False), (2, 2, True), (50, 50, True), (51, 49, False)],
)
def test_failover_holds_back_while_most_of_the_fleet_is_silent(quiet, ready, fails_over):
    fleet = [
        *(silent(f"s{number}") for number in range(quiet)),
        *(member(f"r{number}") for number in range(ready)),
        *(member(f"n{number}", state="NotJoined") for number in range(5)),
    ]
    result = schedule(pick(1), fleet, {"s0"}, failover=FAILOVER)
    assert bool(result.dropped) == fails_over
    assert (f"half of the fleet is silent ({quiet} of {quiet + ready})" in result.message) != fails_over


@pytest.mark.parametrize(
    ("policy", "says"),
    [(pick(2), "no ready member can take over"), (pick_all(), "only a PickN"), (pick_fixed("a", "b"), "only a PickN")],
)
def test_a_silent_member_that_nobody_can_replace_keeps_its_copy(policy, says):
    result = schedule(policy, [silent("a"), member("b")], {"a", "b"}, failover=FAILOVER)
    assert result.selected == {"a", "b"}
    assert f"No failover from a: {says}" in result.message


def test_a_scarce_replacement_goes_to_the_copy_that_is_down():
    result = schedule(pick(2), [DRAINING, silent("b"), member("c")], {"a", "b"}, failover=FAILOVER)
    assert result.dropped == {"b": "Failover"}


def test_a_member_that_returns_does_not_get_its_copy_back():
    assert schedule(pick(1), [member("a"), member("b", load=9)], {"b"}, failover=FAILOVER).selected == {"b"}
