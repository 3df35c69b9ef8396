import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_api.errors import InputError
from fleet_api.masking import MASK
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.revisions.masking import mask_spec
from hub.decisions.revisions.unmasking import unmask_spec


def rule(value, env=None, path="/stringData/password", **more):
    members = {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": env}}}]} if env else None
    patches = [{"op": "add", "path": path, "value": value}]
    patches += [{"op": "add", "path": f"/stringData/{key}", "value": text} for key, text in more.items()]
    return {"clusterSelector": members, "jsonPatchOverrides": patches}


def override(*rules, secret="db", name=None, kind="Secret"):
    return {"name": name, "resourceSelectors": [{"kind": kind, "name": secret}], "overrideRules": list(rules)}


def spec(*overrides):
    return PlacementSpec.model_validate({"overrides": overrides})


VALUES = st.text("abc", max_size=3) | st.integers(0, 9) | st.lists(st.just("a"), max_size=2) | st.none()
RULES = st.builds(rule, VALUES | st.dictionaries(st.sampled_from("a/~"), VALUES), st.sampled_from([None, "prod"]))
RULES |= st.builds(lambda value: {"mergePatch": {"stringData": {"password": value}, "type": "a/b"}}, VALUES)
OVERRIDES = st.builds(
    lambda rules, kind: override(*rules, kind=kind),
    st.lists(RULES, min_size=1, max_size=3),
    st.sampled_from(["Secret", "ConfigMap", None]),
)


@given(st.lists(OVERRIDES, max_size=4))
def test_any_spec_that_is_sent_back_unedited_is_the_stored_one(overrides):
    stored = spec(*overrides)
    shown = mask_spec(stored)
    assert unmask_spec(shown, stored) == stored == spec(*overrides)
    assert shown == mask_spec(stored)


@given(st.data())
def test_values_follow_their_rules_through_reordering_insertion_and_removal(data):
    def build(layout):
        return spec(*(override(*(rule(f"{name}-{env}", env) for env in envs), secret=name) for name, envs in layout))

    def some(items):
        return data.draw(st.lists(st.sampled_from(items), min_size=1, unique=True))

    names, envs = ["db", "cache", "mail"], ["prod", "dev", None]
    wanted = build([(name, some(envs)) for name in some(names)])
    submitted = mask_spec(wanted)
    at, added = data.draw(st.integers(0, 3)), spec(override(rule("new", "test"))).overrides[0]
    for each in (wanted, submitted):
        each.overrides.insert(at, added)
    assert unmask_spec(submitted, build([(name, envs) for name in names])) == wanted


TWO = [override(rule("p", "prod"), rule("d", "dev"))]
ALIKE = [override(rule("1"), rule("2"))]


@pytest.mark.parametrize(
    ("stored", "edited"),
    [
        (TWO, [override(rule("p", "production"), rule("d", "dev"))]),
        (TWO, [override(rule("d", "dev"), rule("p", "prod"), name="named")]),
        (TWO, [override(rule("p", "prod"), rule("d", "dev"), secret="renamed")]),
        (TWO, [override({"mergePatch": {"stringData": {"password": "p"}}, "clusterSelector": None}, rule("d", "dev"))]),
        ([override(rule("1", user="a"), rule("2"))], [override(rule("2"), rule("1", user="a"))]),
        ([override(rule("1"), rule("1"))], [override(rule("1"))]),
    ],
)
def test_a_value_stays_with_a_rule_that_is_edited(stored, edited):
    assert unmask_spec(mask_spec(spec(*edited)), spec(*stored)) == spec(*edited)


@pytest.mark.parametrize(
    ("stored", "edited", "cause"),
    [
        ([], [override(rule(MASK))], "no stored rule"),
        ([override(rule(MASK))], [override(rule(MASK))], "no stored rule"),
        (TWO, [override(rule(MASK, "prod", path="/data/password"))], "no stored rule"),
        (TWO, [override(rule(MASK, "prod"), rule("new", "dev"), rule(MASK, "test"))], "no stored rule"),
        (TWO, [override(rule(MASK, "test"))], "2 stored rules"),
        (ALIKE, [override(rule(MASK))], "2 stored rules"),
        (ALIKE, [override(rule(MASK), rule(MASK), rule("3"))], "2 stored rules"),
        (TWO, [override(rule(MASK, "prod"), kind="ConfigMap")], "no longer selects a Secret"),
    ],
)
def test_a_mask_whose_value_is_in_doubt_is_refused(stored, edited, cause):
    with pytest.raises(InputError, match=rf"overrides\[0\].overrideRules\[\d\]: /\w+/password .*{cause}"):
        unmask_spec(spec(*edited), spec(*stored))


def test_the_same_text_is_an_ordinary_value_where_nothing_is_hidden():
    plain = spec(override(rule(MASK), kind="ConfigMap"))
    assert unmask_spec(plain, None) == plain


def retargeted(stored, *envs, typed_by_hand=False):
    """The spec as it was shown, with each rule given another selector, or removed for None."""
    shown = mask_spec(spec(*stored))
    rules = []
    for each, env in zip(shown.overrides[0].override_rules, envs, strict=True):
        if env:
            fresh = spec(override(rule(MASK, env))).overrides[0].override_rules[0]
            rules.append(
                fresh if typed_by_hand else each.model_copy(update={"cluster_selector": fresh.cluster_selector})
            )
    shown.overrides[0].override_rules = rules
    return unmask_spec(shown, spec(*stored))


@pytest.mark.parametrize("envs", [(None, "prod"), ("dev", "test"), ("dev", "prod")])
def test_a_rule_that_takes_anothers_selector_keeps_its_own_value(envs):
    assert retargeted(TWO, *envs) == spec(override(*(rule(v, env) for v, env in zip("pd", envs, strict=True) if env)))


@pytest.mark.parametrize("envs", [(None, "prod"), ("dev", "test")])
def test_a_mask_that_could_be_from_either_of_two_rules_is_refused(envs):
    with pytest.raises(InputError, match="2 stored rules"):
        retargeted(TWO, *envs, typed_by_hand=True)


def test_a_value_is_not_copied_to_several_new_rules():
    with pytest.raises(InputError, match="copied"):
        unmask_spec(spec(override(rule(MASK, "a"), rule(MASK, "b"))), spec(override(rule("p", "prod"))))
