import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_api.protocol import AVAILABLE_CPU
from fleet_api.spec.policy import ReplicaScheduling
from hub.decisions.scheduling.replicas import member_weights, split_replicas
from tests.hub.scheduling.builders import labelled, member

BY_CAPACITY = ReplicaScheduling(type="AvailableCapacity")
totals = st.integers(0, 50) | st.integers(0, 2**31)
weights = st.dictionaries(st.sampled_from("abcdefgh"), st.integers(0, 5) | st.integers(0, 10**9), min_size=1)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([], [1, 1, 1]),
        ([{"clusterNames": ["a"], "weight": 3}], [3, 0, 0]),
        ([{"clusterNames": ["a"], "weight": 3}, labelled(env="prod") | {"weight": 2}, {"weight": 1}], [3, 2, 1]),
        ([labelled(env="prod") | {"clusterNames": ["c"], "weight": 2}], [2, 2, 2]),
        ([{"clusterNames": ["b"], "weight": 0}, {"weight": 1}], [1, 0, 1]),
    ],
)
def test_the_first_entry_that_matches_gives_a_member_its_weight(entries, expected):
    fleet = [member("a", "env=prod"), member("b", "env=prod"), member("c")]
    assert list(member_weights(ReplicaScheduling(weights=entries), fleet, {"a": 99}).values()) == expected


def test_capacity_is_read_once_for_each_member():
    def fleet(**cores):
        return [member(name, properties={AVAILABLE_CPU: value} if value else {}) for name, value in cores.items()]

    first = member_weights(BY_CAPACITY, fleet(a="1500m", full="0", unjoined=None, gone="1E"), {})
    assert first == {"a": 1500, "full": 1, "unjoined": 0, "gone": 10**9}
    later = member_weights(BY_CAPACITY, fleet(a="100m", full="64", unjoined="2", new="3"), first)
    assert later == {"a": 1500, "full": 1, "unjoined": 2000, "new": 3000}


@pytest.mark.parametrize(
    ("total", "shares", "expected"),
    [
        (10, [1, 2, 2], [2, 4, 4]),
        (7, [1, 2], [2, 5]),
        (1, [1, 5, 2], [0, 1, 0]),
        (0, [1, 2], [0, 0]),
        (5, [0, 3], [0, 5]),
        (6, [0, 0, 0], [2, 2, 2]),
        (6, [], []),
    ],
)
def test_replicas_follow_the_weights(total, shares, expected):
    assert list(split_replicas(total, dict(zip("abc", shares, strict=False)), "web").values()) == expected


def test_odd_replicas_of_different_workloads_go_to_different_members():
    splits = [split_replicas(1, dict.fromkeys("abc", 1), f"web-{number}") for number in range(30)]
    assert all(any(parts[name] for parts in splits) for name in "abc")


@given(totals, weights)
def test_the_parts_add_up_in_any_order(total, weights):
    parts = split_replicas(total, weights, "web")
    assert parts.keys() == weights.keys() and sum(parts.values()) == total and min(parts.values()) >= 0
    assert parts == split_replicas(total, dict(reversed(weights.items())), "web")


@given(totals, weights)
def test_no_member_loses_a_replica_when_the_total_rises_or_another_leaves(total, weights):
    parts = split_replicas(total, weights, "web")
    fewer = dict(list(weights.items())[1:])
    for after in (split_replicas(total + 1, weights, "web"), split_replicas(total, fewer, "web")):
        assert all(count >= parts[name] for name, count in after.items())
