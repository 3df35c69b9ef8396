"""Properties of the decision on which dropped objects stay for another placement."""

import dataclasses
import random

import pytest

from hub.decisions.rollout.moves import Cause, Successor, kept_objects

KEYS = "abcdef"


def some_keys(rng):
    return frozenset(rng.sample(KEYS, rng.choice([0, 0, 1, 2, 6])))


def successor(rng):
    flags = (
        "forecast_is_fresh",
        "forecast_failed",
        "forecasts_are_overdue",
        "awaits_dependency",
        "awaits_values",
        "loses_values",
    )
    state = {flag: rng.random() < 0.4 for flag in flags}
    forecast = frozenset() if state["forecast_failed"] else some_keys(rng)
    return Successor(rng.random() < 0.7, some_keys(rng), some_keys(rng), forecast=forecast, **state)


def kept_for(successors, claimed=frozenset()):
    return kept_objects([claim for each in successors for claim in each.expected_claims()], claimed)


@pytest.fixture(params=range(5))
def rng(request):
    return random.Random(request.param)


def test_an_object_goes_only_if_a_fresh_forecast_rules_it_out(rng):
    for each in (successor(rng) for _ in range(300)):
        kept = kept_for([each]).keys
        has_answered = each.forecast_is_fresh and not (
            each.forecast_failed or each.awaits_dependency or each.awaits_values
        )
        expected = each.possible & (each.wanted | each.forecast) if has_answered else each.possible
        assert kept & each.possible == expected
        assert kept <= each.possible | each.wanted
        assert each.forecast_failed or each.wanted <= kept


def test_letting_the_objects_in_question_go_ends_their_wait(rng):
    for _ in range(300):
        before = [successor(rng) for _ in range(3)]
        waived = kept_for(before).in_question
        after = kept_for([dataclasses.replace(each, waived=waived) for each in before])
        assert not after.in_question and after.keys >= kept_for(before).keys - waived
        assert after.by_cause.get(Cause.WANTED) == kept_for(before).by_cause.get(Cause.WANTED)


def test_each_unclaimed_object_has_one_cause_whatever_the_order_of_the_placements(rng):
    for _ in range(300):
        successors, claimed = [successor(rng) for _ in range(3)], some_keys(rng)
        kept = kept_for(successors, claimed)
        assert kept == kept_for(successors[::-1], claimed)
        assert kept.keys == frozenset().union(*(kept_for([each]).keys for each in successors)) - claimed
        assert sum(map(len, kept.by_cause.values())) == len(kept.keys) and kept.certain <= kept.keys
