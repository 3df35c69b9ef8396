"""What must hold for any fleet and any policy, over seeded random ones."""

import random
from collections import Counter

import pytest

from fleet_api.protocol import NODE_COUNT
from fleet_api.spec.policy import Failover, Taint
from hub.decisions.scheduling.candidate import Candidate
from hub.decisions.scheduling.explain import explain
from hub.decisions.scheduling.schedule import schedule
from tests.hub.scheduling.builders import by, having, labelled, pick, pick_all, pick_fixed, sorted_by

LABELS = {"env": ["prod", "prod", "dev"], "region": "abc", "cloud": "xy"}


def random_case(number):
    rng = random.Random(number)
    fleet = [
        Candidate(
            f"m{index}",
            {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.95},
            taints=[Taint(key="spot")] * (rng.random() < 0.1),
            properties={NODE_COUNT: str(rng.randint(1, 9))},
            state=rng.choices(["Ready", "Silent", "NotJoined"], [8, 2, 1])[0],
            silent_seconds=rng.choice([10, 1000]),
            cordoned=rng.random() < 0.1,
            draining=rng.random() < 0.1,
            load=rng.randint(0, 2),
        )
        for index in range(rng.randint(0, 16))
    ]
    hard = {
        "require": rng.choice([[], [labelled(env="prod")], [having(NODE_COUNT, "Ge", "3")]]),
        "tolerations": rng.choice([[], [{"key": "spot"}]]),
    }
    spread = [by(key, rng.randint(1, 2), rng.random() < 0.7) for key in ("region", "cloud") if rng.random() < 0.7]
    prefer = [(rng.randint(-50, 50), term) for term in (labelled(region="a"), sorted_by(NODE_COUNT, "Ascending"))]
    policies = [pick(rng.randint(0, 8), spread, prefer=prefer, **hard), pick_all(**hard), pick_fixed("m1", "m4", "m9")]
    current = {f"m{index}" for index in range(17) if rng.random() < 0.3}
    options = {"failover": rng.choice([None, Failover(after_seconds=60)]), "seed": str(number)}
    return rng.choices(policies, [8, 1, 1])[0], fleet, current, options


@pytest.fixture(scope="module")
def cases():
    return [random_case(number) for number in range(2000)]


def fits(policy, member):
    if policy.placement_type == "PickFixed":
        return member.name in policy.cluster_names
    if member.taints and not policy.tolerations:
        return False
    return all(
        member.labels.get("env") == "prod" if term.label_selector else int(member.properties[NODE_COUNT]) >= 3
        for term in policy.required_terms
    )


def is_open(policy, member):
    return not (member.cordoned or member.draining or (member.state == "Silent" and policy.placement_type == "PickN"))


def test_a_new_copy_goes_only_where_every_hard_constraint_holds(cases):
    for policy, fleet, current, options in cases:
        allowed = {each.name for each in fleet if fits(policy, each) and is_open(policy, each)}
        result = schedule(policy, fleet, current, **options)
        assert result.selected - current <= allowed, options
        assert len(result.selected) <= result.wanted
        if not any(each.when_unsatisfiable == "DoNotSchedule" for each in policy.topology_spread_constraints):
            assert len(result.selected) == result.wanted or allowed <= result.selected, options


def test_after_a_policy_change_every_copy_fits(cases):
    for policy, fleet, current, options in cases:
        result = schedule(policy, fleet, current, policy_changed=True, **options)
        assert all(fits(policy, each) for each in fleet if each.name in result.selected), options


def test_max_skew_holds_for_a_first_selection_and_after_a_policy_change(cases):
    for policy, fleet, current, options in cases:
        settled = current - {each.name for each in fleet if each.draining}
        for before in (set(), settled):
            selected = schedule(policy, fleet, before, policy_changed=True, seed=options["seed"]).selected
            counted = [
                each for each in fleet if each.name in selected or (fits(policy, each) and is_open(policy, each))
            ]
            for constraint in policy.topology_spread_constraints:
                counts = Counter()
                for each in counted:
                    if constraint.topology_key in each.labels:
                        counts[each.labels[constraint.topology_key]] += each.name in selected
                if counts and constraint.when_unsatisfiable == "DoNotSchedule":
                    assert max(counts.values()) - min(counts.values()) <= constraint.max_skew, options


@pytest.mark.parametrize("changed", [False, True])
def test_input_order_does_not_matter(cases, changed):
    for policy, fleet, current, options in cases:
        shuffled = random.Random(options["seed"]).sample(fleet, len(fleet))
        first, second = (
            schedule(policy, each, current, policy_changed=changed, **options) for each in (fleet, shuffled)
        )
        assert first == second, options


@pytest.mark.parametrize("changed", [False, True])
def test_rescheduling_an_unchanged_fleet_changes_nothing(cases, changed):
    for policy, fleet, current, options in cases:
        first = schedule(policy, fleet, current, policy_changed=changed, **options)
        second = schedule(policy, fleet, first.selected, **options)
        assert (second.selected, second.dropped, second.fulfilled) == (first.selected, {}, first.fulfilled), options


def test_without_a_policy_change_only_a_drain_or_a_failover_moves_a_copy(cases):
    moves = Counter()
    for policy, fleet, current, options in cases:
        members = {each.name: each for each in fleet}
        current = current & members.keys()
        if policy.placement_type != "PickN" or len(current) > policy.number_of_clusters:
            continue
        result = schedule(policy, fleet, current, **options)
        assert len(result.selected) >= len(current), options
        for name, why in result.dropped.items():
            moves[why] += 1
            overdue = options["failover"] and members[name].state == "Silent" and members[name].silent_seconds > 60
            assert members[name].draining if why == "Drain" else overdue, options
    assert moves.keys() == {"Drain", "Failover"}


def test_the_explanation_agrees_with_the_decision_and_covers_every_member(cases):
    for policy, fleet, current, options in cases:
        result, explanation = schedule(policy, fleet, current, **options), explain(policy, fleet, current, **options)
        assert (explanation.fulfilled, explanation.message) == (result.fulfilled, result.message)
        assert {each.cluster_name for each in explanation.members if each.selected} == result.selected
        assert {each.cluster_name for each in explanation.members} >= {each.name for each in fleet}
