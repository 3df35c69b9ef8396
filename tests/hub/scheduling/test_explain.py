from fleet_api.protocol import NODE_COUNT
from fleet_api.spec.policy import Failover, Taint
from hub.decisions.scheduling.explain import explain
from tests.hub.scheduling.builders import (
    by,
    having,
    labelled,
    member,
    pick,
    pick_all,
    pick_fixed,
    regions,
    silent,
    sorted_by,
)


def decisions(policy, fleet, current=(), **options):
    return {each.cluster_name: each for each in explain(policy, fleet, set(current), **options).members}


def test_every_member_gets_the_filter_that_rejected_it():
    ok = {"labels": "env=prod", "properties": {NODE_COUNT: "3"}}
    fleet = [
        member("chosen", **ok),
        member("busy", **ok, load=1),
        member("canary", "env=canary"),
        member("bare"),
        member("small", "env=prod", properties={NODE_COUNT: "1"}),
        member("unmeasured", "env=prod"),
        member("tainted", **ok, taints=[Taint(key="gpu", value="a100")]),
        member("cordoned", **ok, cordoned=True),
        member("draining", **ok, cordoned=True, draining=True),
        member("quiet", **ok, state="Silent"),
    ]
    found = decisions(pick(1, require=[labelled(env="prod") | having(NODE_COUNT, "Ge", "2")]), fleet)
    assert [(name, each.reason, each.message) for name, each in found.items()] == [
        ("chosen", "Picked", "It was among the best when it was picked."),
        ("bare", "Affinity", "The policy requires env=prod (it has no env label)."),
        ("busy", "NotNeeded", "It fits, but enough members are selected; a better score never moves a copy."),
        ("canary", "Affinity", "The policy requires env=prod (it has env=canary)."),
        ("cordoned", "Cordoned", "It is cordoned, so it takes no new placement."),
        ("draining", "Draining", "It is being drained."),
        ("quiet", "Silent", "Its agent is silent."),
        ("small", "Affinity", f"The policy requires {NODE_COUNT} >= 2 (it has 1)."),
        ("tainted", "Taint", "The policy does not tolerate gpu=a100:NoSchedule."),
        ("unmeasured", "Affinity", f"The policy requires {NODE_COUNT} >= 2 (it reports none)."),
    ]


def test_a_sorter_shares_its_weight_between_the_lowest_and_the_highest_value():
    fleet = [member(f"n{count}", properties={NODE_COUNT: str(count)}) for count in (1, 2, 5)] + [member("none")]

    def scores(weight, order):
        found = decisions(pick(1, prefer=[(weight, sorted_by(NODE_COUNT, order))]), fleet)
        return [found[each.name].affinity_score for each in fleet]

    assert scores(10, "Descending") == [0, 3, 10, 0]
    assert scores(10, "Ascending") == [10, 8, 0, 0]
    assert scores(-10, "Descending") == [0, -3, -10, 0]


def test_spread_shows_as_a_score_and_names_the_full_domain():
    found = decisions(pick(1, [by("region")]), regions("a1 a2 b1"), ["a1"])
    assert {name: each.topology_spread_score for name, each in found.items()} == {"a1": 0, "a2": -1, "b1": 0}
    assert found["a2"].reason == "TopologySpread"
    assert found["a2"].message == "One more copy in region=a would exceed maxSkew."


def test_a_name_that_is_no_member_is_listed():
    found = decisions(pick_fixed("a", "typo"), [member("a"), member("b")])
    assert {name: each.reason for name, each in found.items()} == {
        "a": "Picked",
        "b": "NotNamed",
        "typo": "NotRegistered",
    }


def test_a_member_that_would_not_be_picked_today_says_why_it_stays():
    kept = decisions(pick_all([labelled(env="prod")]), [member("a", "env=dev")], ["a"])["a"]
    assert (kept.selected, kept.reason) == (True, "Kept")
    assert kept.message == "The policy requires env=prod (it has env=dev). That does not move the copy that it has."


def test_a_silent_member_says_when_failover_is_due():
    found = decisions(pick(1), [silent("a", seconds=20), member("b")], ["a"], failover=Failover(after_seconds=60))
    assert found["a"].message == "Its agent is silent; failover is due in 40 s."
