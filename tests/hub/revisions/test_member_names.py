"""Guessing a member's names for the objects of another member's trial."""

import random

import pytest

from hub.decisions.revisions.member_names import as_named_on

WORDS = ["a", "db", "eu-1", "eu-10", "prod", "x.y", "default"]


def keys(*names):
    return frozenset(f"/Secret/default/{name}" for name in names)


@pytest.mark.parametrize(
    ("tried", "has", "expected"),
    [
        (["db-eu-1", "shared"], ["db-us-2", "shared"], ["db-us-2", "shared"]),
        (["db-eu-1-prod"], ["db-us-2-test"], ["db-us-2-test"]),
        (["prod-eu-1"], ["prod-us-2"], ["prod-us-2"]),
        (["db-eu-10"], ["db-us-20"], ["db-eu-10"]),
        (["db-eu-1"], ["db-eu-1", "db-us-2"], ["db-eu-1"]),
        (["new-eu-1"], ["old-us-2"], ["new-eu-1"]),
    ],
)
def test_only_whole_words_are_swapped_and_only_into_a_name_that_the_member_has(tried, has, expected):
    labels = {"name": "eu-1", "env": "prod"}, {"name": "us-2", "env": "test"}
    assert as_named_on(keys(*tried), *labels, keys(*has)) == keys(*expected)


def test_no_name_is_made_up_and_none_that_the_member_has_is_lost():
    dice = random.Random(1)
    for _ in range(500):
        tried, has = (keys(*("-".join(dice.choices(WORDS, k=2)) for _ in range(6))) for _ in range(2))
        labels = ({key: dice.choice([*WORDS, ""]) for key in dice.sample("pqr", 2)} for _ in range(2))
        assert tried & has <= (found := as_named_on(tried, *labels, has)) <= tried | has
        assert len(found) <= len(tried)
