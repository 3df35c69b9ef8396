"""Masking a chart's values, and keeping what it generates."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_api.errors import InputError
from fleet_api.masking import MASK, scalars_in
from fleet_api.spec.sources import HelmSource, MemberValues
from hub.decisions.revisions.generated import generated_fields, with_earlier_values
from hub.decisions.revisions.helm_values import mask_source, unmask_source

KEYS = st.sampled_from("abc")
LEAVES = st.none() | st.booleans() | st.integers(0, 9) | st.text("xy", max_size=3)
VALUES = st.dictionaries(
    KEYS, st.recursive(LEAVES, lambda each: st.lists(each, max_size=2) | st.dictionaries(KEYS, each), max_leaves=5)
)


def keep_generated(first, second, held):
    return with_earlier_values(first, generated_fields(first, second, held))


@settings(max_examples=50)
@given(VALUES, st.lists(VALUES, max_size=2), st.lists(st.sampled_from(["a=1", "a=2", "b=1,c=2"]), max_size=3))
def test_masked_values_show_nothing_and_stand_for_the_stored_ones(values, for_members, given_settings):
    member_values = [MemberValues(values=each) for each in for_members]
    source = HelmSource(chart="a", values=values, member_values=member_values, settings=given_settings)
    masked = mask_source(source)
    assert set(scalars_in([masked.values, *(each.values for each in masked.member_values)])) <= {MASK}
    assert all(each.endswith(f"={MASK}") and "," not in each for each in masked.settings)
    assert unmask_source(masked, source) == source


def for_env(env, password, name=None):
    selector = {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": env}}}]}
    return {"name": name, "clusterSelector": selector, "values": {"password": password}}


@pytest.mark.parametrize(
    ("stored", "edited"),
    [
        ({"set": ["a=1", "a=2"]}, {"set": [f"a={MASK}"]}),
        ({"memberValues": [for_env("prod", "p"), for_env("dev", "d")]}, {"memberValues": [for_env("prod", MASK)]}),
        (
            {"memberValues": [for_env("prod", "p", "one"), for_env("dev", "d", "two")]},
            {"memberValues": [for_env("dev", MASK, "one"), for_env("prod", MASK, "two")]},
        ),
    ],
)
def test_a_mask_that_could_stand_for_either_of_two_values_is_refused(stored, edited):
    with pytest.raises(InputError, match="Give the real value"):
        unmask_source(*(HelmSource.model_validate({"chart": "a", **each}) for each in (edited, stored)))


def test_values_with_a_name_are_kept_when_others_are_removed():
    entries = [for_env("prod", "p", "one"), for_env("dev", "d", "two")]
    stored, kept = (HelmSource(chart="a", member_values=each) for each in (entries, entries[:1]))
    assert unmask_source(mask_source(kept), stored) == kept


def test_only_what_differs_between_two_renders_is_kept():
    def pod(image, *variables):
        env = [{"name": name, "value": value} for name, value in variables]
        return [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"image": image, "env": env}}]

    first, second = (pod("new", ("ADDED", random), ("KEY", random)) for random in "12")
    assert keep_generated(first, second, pod("old", ("KEY", "kept"))) == pod("new", ("ADDED", "1"), ("KEY", "kept"))
