from collections import Counter
from dataclasses import replace

import pytest

from fleet_api.protocol import AVAILABLE_CPU, AVAILABLE_MEMORY, NODE_COUNT
from fleet_api.spec.policy import Taint
from hub.decisions.scheduling.schedule import schedule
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

FLEET = [
    member("a", "env=prod tier=gold", properties={NODE_COUNT: "3", AVAILABLE_CPU: "1500m", AVAILABLE_MEMORY: "1Gi"}),
    member("b", "env=prod", properties={NODE_COUNT: "10", AVAILABLE_CPU: "8", AVAILABLE_MEMORY: "1G"}),
    member("c", "env=canary", properties={NODE_COUNT: "5"}),
    member("d"),
]
SEEDS = [f"placement-{number}" for number in range(10)]


def picked(policy, fleet, current="", **options):
    return " ".join(sorted(schedule(policy, fleet, set(current.split()), **options).selected))


def always_picked(policy, fleet, current="", **options):
    """The selection, which no tie-break may have decided."""
    (selection,) = {picked(policy, fleet, current, seed=seed, **options) for seed in SEEDS}
    return selection


def expression(key, operator, *values):
    return {"labelSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], "a b c d"),
        ([{}], "a b c d"),
        ([labelled(env="prod")], "a b"),
        ([labelled(env="prod", tier="gold")], "a"),
        ([labelled(tier="gold"), labelled(env="canary")], "a c"),
        ([expression("env", "In", "prod", "canary")], "a b c"),
        ([expression("env", "NotIn", "prod")], "c d"),
        ([expression("tier", "Exists")], "a"),
        ([expression("env", "DoesNotExist")], "d"),
        ([having(NODE_COUNT, "Gt", "5")], "b"),
        ([having(NODE_COUNT, "Ge", 5)], "b c"),
        ([having(NODE_COUNT, "Lt", "5")], "a"),
        ([having(NODE_COUNT, "Le", "5")], "a c"),
        ([having(NODE_COUNT, "Ne", "5")], "a b"),
        ([having(AVAILABLE_CPU, "Eq", 1.5)], "a"),
        ([having(AVAILABLE_MEMORY, "Gt", "1000M")], "a"),
        ([labelled(env="prod") | having(NODE_COUNT, "Ge", "5")], "b"),
    ],
)
def test_required_affinity_filters_members(terms, expected):
    assert picked(pick_all(terms), FLEET) == picked(pick(4, require=terms), FLEET) == expected


@pytest.mark.parametrize(
    ("count", "preferences", "expected"),
    [
        (1, [(10, labelled(env="canary"))], "c"),
        (2, [(-10, labelled(env="prod"))], "c d"),
        (1, [(20, labelled(env="canary")), (15, labelled(env="prod")), (15, labelled(tier="gold"))], "a"),
        (2, [(50, sorted_by(NODE_COUNT, "Descending"))], "b c"),
        (2, [(50, sorted_by(NODE_COUNT, "Ascending"))], "a c"),
        (1, [(50, labelled(env="prod") | sorted_by(AVAILABLE_MEMORY, "Ascending"))], "b"),
    ],
)
def test_preferred_affinity_ranks_members(count, preferences, expected):
    assert always_picked(pick(count, prefer=preferences), FLEET) == expected


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        ([], "plain"),
        ([{"key": "gpu", "value": "a100"}], "gpu plain"),
        ([{"key": "gpu", "value": "t4"}], "plain"),
        ([{"key": "gpu"}], "plain"),
        ([{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}], "gpu plain"),
        ([{"key": "gpu", "operator": "Exists"}, {"key": "spot"}], "both gpu plain"),
        ([{"operator": "Exists"}], "both gpu plain"),
    ],
)
def test_every_taint_needs_a_toleration(tolerations, expected):
    gpu = Taint(key="gpu", value="a100")
    fleet = [member("plain"), member("gpu", taints=[gpu]), member("both", taints=[gpu, Taint(key="spot")])]
    assert (
        picked(pick_all(tolerations=tolerations), fleet) == picked(pick(3, tolerations=tolerations), fleet) == expected
    )
    assert picked(pick_fixed("both"), fleet) == "both"


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (pick_all(), "new quiet ready"),
        (pick_fixed("new", "quiet", "cordoned", "draining"), "new quiet"),
        (pick(1, prefer=[(100, labelled(best="yes"))]), "ready"),
        (pick(5), "new ready"),
    ],
)
def test_a_members_state_decides_whether_it_takes_a_new_copy(policy, expected):
    fleet = [
        member("ready"),
        member("new", "best=yes", state="NotJoined"),
        silent("quiet", "best=yes"),
        member("cordoned", cordoned=True),
        member("draining", draining=True),
    ]
    assert always_picked(policy, fleet) == expected


@pytest.mark.parametrize(
    ("count", "constraint", "names", "expected"),
    [
        (3, by("region"), "a1 a2 a3 b1 b2 c1", "abc"),
        (5, by("region"), "a1 a2 a3 b1 b2 c1", "aabbc"),
        (5, by("region"), "a1 a2 a3 a4 b1", "aab"),
        (5, by("region", 2), "a1 a2 a3 a4 b1", "aaab"),
        (5, by("region", hard=False), "a1 a2 a3 a4 b1", "aaaab"),
        (2, by("region", 5), "a1 a2 a3 a4 b1", "ab"),
        (2, by("region", hard=False), "a1 a2 a3 a4 b1", "ab"),
        (3, by("region"), "a1 a2 a3", "aaa"),
    ],
)
def test_spread_fills_the_emptiest_domain_and_outranks_affinity(count, constraint, names, expected):
    policy = pick(count, [constraint], prefer=[(100, labelled(region="a"))])
    for seed in SEEDS:
        assert "".join(name[0] for name in picked(policy, regions(names), seed=seed).split()) == expected


def test_two_constraints_hold_together():
    fleet = [member(f"{region}{cloud}", f"region={region} cloud={cloud}") for region in "ab" for cloud in "xy"]
    assert {picked(pick(2, [by("region"), by("cloud")]), fleet, seed=seed) for seed in SEEDS} == {"ax by", "ay bx"}


def test_a_member_without_the_topology_label_is_a_last_resort():
    fleet = [*regions("a1 a2 a3 b1"), member("x")]
    assert "x" not in {name for seed in SEEDS for name in picked(pick(3, [by("region")]), fleet, seed=seed).split()}
    assert "x" in picked(pick(4, [by("region")]), fleet).split()


def test_a_domain_that_can_take_no_copy_does_not_hold_back_the_others():
    fleet = [*regions("a1 a2 b1 b2 c1"), silent("d1", "region=d")]
    assert picked(pick(4, [by("region")], require=[expression("region", "NotIn", "c")]), fleet) == "a1 a2 b1 b2"


def test_a_burst_of_placements_is_shared_evenly():
    load = Counter()
    for number in range(40):
        fleet = [replace(each, load=load[each.name]) for each in FLEET]
        load.update(schedule(pick(1), fleet, set(), seed=f"p{number}").selected)
    assert load == dict.fromkeys("abcd", 10)


def test_equal_members_take_turns_with_the_seed():
    assert {picked(pick(1), FLEET, seed=f"p{number}") for number in range(40)} == set("abcd")


def test_what_was_just_placed_counts_against_capacity():
    fleet = [
        member(
            "big", properties={AVAILABLE_CPU: "8.1", AVAILABLE_MEMORY: "8Gi"}, reserved_cpu=7.1, reserved_memory=2**33
        ),
        member("small", properties={AVAILABLE_CPU: "4", AVAILABLE_MEMORY: "1Gi"}),
    ]
    assert always_picked(pick(1, prefer=[(50, sorted_by(AVAILABLE_CPU, "Descending"))]), fleet) == "small"
    assert picked(pick_all([having(AVAILABLE_CPU, "Eq", "1")]), fleet) == "big"
    assert picked(pick_all([having(AVAILABLE_MEMORY, "Gt", "0")]), fleet) == "small"


@pytest.mark.parametrize(
    "change",
    [{"labels": {}}, {"taints": [Taint(key="x")]}, {"cordoned": True}, {"state": "Silent", "silent_seconds": 10**6}],
)
@pytest.mark.parametrize("policy", [pick_all([labelled(env="prod")]), pick(1, require=[labelled(env="prod")])])
def test_a_change_to_a_member_evicts_nothing(policy, change):
    fleet = [replace(member("a", "env=prod", load=9), **change), member("b", "env=prod")]
    result = schedule(policy, fleet, {"a"})
    assert "a" in result.selected and result.fulfilled and not result.dropped


def test_a_better_member_moves_nothing_even_when_the_policy_changes():
    assert always_picked(pick(1, prefer=[(100, labelled(env="canary"))]), FLEET, "d", policy_changed=True) == "d"


def test_a_changed_policy_drops_only_what_no_longer_fits():
    fleet = [
        member("cordoned", "env=prod", cordoned=True),
        silent("quiet", "env=prod"),
        member("relabelled"),
        member("tainted", "env=prod", taints=[Taint(key="x")]),
        member("spare", "env=prod"),
    ]
    current = {"cordoned", "quiet", "relabelled", "tainted"}
    for policy in (pick_all([labelled(env="prod")]), pick(3, require=[labelled(env="prod")])):
        result = schedule(policy, fleet, current, policy_changed=True)
        assert result.selected == {"cordoned", "quiet", "spare"}
        assert result.dropped == {"relabelled": "Policy", "tainted": "Policy"}


def test_a_new_spread_constraint_moves_as_few_copies_as_it_can():
    fleet = regions("a1 a2 a3 b1 b2 c1")
    assert picked(pick(4, [by("region")]), fleet, "a1 a2 a3 b2") == "a1 a2 a3 b2"
    result = schedule(pick(4, [by("region")]), fleet, {"a1", "a2", "a3", "b2"}, policy_changed=True)
    assert {"b2", "c1"} < result.selected and "b1" not in result.selected
    assert list(result.dropped.values()) == ["Policy"]


@pytest.mark.parametrize(("count", "expected"), [(3, "liked plain quiet"), (2, "liked plain"), (1, "liked"), (0, "")])
def test_scaling_down_drops_the_worst(count, expected):
    fleet = [member("liked", "x=y"), member("plain"), silent("quiet", "x=y"), member("going", "x=y", draining=True)]
    policy = pick(count, prefer=[(10, labelled(x="y"))])
    assert always_picked(policy, [*fleet, member("spare", "x=y")], "liked plain quiet going") == expected


def test_scaling_down_keeps_the_spread():
    policy = pick(2, [by("region")], prefer=[(10, labelled(region="a"))])
    assert "b1" in picked(policy, regions("a1 a2 b1"), "a1 a2 b1", policy_changed=True)


def test_scaling_down_by_one_under_two_constraints_drops_one_copy():
    names = ["ax", "ay", "by", "bz", "cx", "cz"]
    fleet = [member(name, f"region={name[0]} cloud={name[1]}") for name in names]
    for seed in SEEDS:
        result = schedule(pick(5, [by("region"), by("cloud")]), fleet, set(names), policy_changed=True, seed=seed)
        assert result.fulfilled and len(result.dropped) == 1


def test_a_member_that_no_longer_exists_is_replaced():
    result = schedule(pick(2), FLEET[:2], {"a", "gone"})
    assert (result.selected, result.dropped) == ({"a", "b"}, {"gone": "Policy"})


@pytest.mark.parametrize(
    ("policy", "fleet", "wanted", "message"),
    [
        (pick_all(), [], 0, "Selected no member. The fleet has no member; add one with `fleethub member add`."),
        (
            pick(5),
            FLEET,
            5,
            "Selected 4 of 5 members. The fleet has no other member; add one with `fleethub member add`.",
        ),
        (pick_all([labelled(env="qa")]), FLEET, 0, "Selected no member. Not matching env=qa: a, b, c and 1 more."),
        (pick_fixed("a", "typo", "a"), FLEET, 2, "Selected 1 of 2 members. Not registered: typo."),
        (
            pick(2, require=[having(NODE_COUNT, "Gt", "5"), labelled(env="qa")]),
            FLEET,
            2,
            f"Selected 1 of 2 members. Not matching {NODE_COUNT} > 5 or env=qa: a, c, d.",
        ),
        (
            pick(1),
            [member("a", taints=[Taint(key="x")]), member("b", cordoned=True), silent("c")],
            1,
            "Selected 0 of 1 member. With a taint that is not tolerated: a. Cordoned: b. Silent: c.",
        ),
        (
            pick(4, [by("region")]),
            [*regions("a1 a2 b1"), *regions("a3", load=1)],
            4,
            "Selected 3 of 4 members. Would exceed maxSkew: a3.",
        ),
    ],
)
def test_an_unfulfilled_policy_says_what_is_missing(policy, fleet, wanted, message):
    result = schedule(policy, fleet, set())
    assert (result.fulfilled, result.wanted, result.message) == (False, wanted, message)


def test_asking_for_no_member_is_fulfilled():
    result = schedule(pick(0), FLEET, {"a"})
    assert (result.fulfilled, result.selected, result.dropped) == (True, set(), {"a": "Policy"})
