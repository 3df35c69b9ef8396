"""Masking a chart's values, and keeping what it generates."""

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_api.masking import MASK, scalars_in
from fleet_api.spec.sources import HelmSource, MemberValues
from hub.rendering.generated import keep_generated
from hub.rendering.helm_values import mask_source, unmask_source

KEYS = st.sampled_from("abc")
LEAVES = st.none() | st.booleans() | st.integers(0, 9) | st.text("xy", max_size=3)
VALUES = st.dictionaries(
    KEYS, st.recursive(LEAVES, lambda each: st.lists(each, max_size=2) | st.dictionaries(KEYS, each), max_leaves=5)
)


@settings(max_examples=50)
@given(VALUES, st.lists(VALUES, max_size=2), st.lists(st.sampled_from(["a=1", "a=2", "b=1,c=2"]), max_size=3))
def test_masked_values_show_nothing_and_stand_for_the_stored_ones(values, for_members, given_settings):
    member_values = [MemberValues(values=each) for each in for_members]
    source = HelmSource(chart="a", values=values, member_values=member_values, settings=given_settings)
    masked = mask_source(source)
    assert set(scalars_in([masked.values, *(each.values for each in masked.member_values)])) <= {MASK}
    assert all(each.endswith(f"={MASK}") and "," not in each for each in masked.settings)
    assert unmask_source(masked, source) == source


def test_only_what_differs_between_two_renders_is_kept():
    def pod(image, *variables):
        env = [{"name": name, "value": value} for name, value in variables]
        return [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"image": image, "env": env}}]

    first, second = (pod("new", ("ADDED", random), ("KEY", random)) for random in "12")
    assert keep_generated(first, second, pod("old", ("KEY", "kept"))) == pod("new", ("ADDED", "1"), ("KEY", "kept"))
