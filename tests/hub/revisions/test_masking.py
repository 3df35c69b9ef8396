import pytest

from fleet_api.spec.placement import PlacementSpec
from hub.decisions.revisions.masking import mask_spec


def spec(selectors, *rules):
    return PlacementSpec.model_validate({"overrides": [{"resourceSelectors": selectors, "overrideRules": rules}]})


def add(path, value):
    return {"jsonPatchOverrides": [{"op": "add", "path": path, "value": value}]}


SECRET_RULES = [
    add("/stringData/password", "hush"),
    add("/data", {"password": "hush"}),
    add("/metadata", {"annotations": {"copy": ["hush"]}}),
    {"mergePatch": {"stringData": {"password": "hush"}, "metadata": {"annotations": {"copy": "hush"}}}},
    {"jsonPatchOverrides": [{"op": "remove", "path": "/data/old"}]},
]


@pytest.mark.parametrize(
    "selectors",
    [
        [{"kind": "Secret"}],
        [{"kind": "secret", "group": "v1"}],
        [{"name": "db"}],
        [{"group": ""}],
        [{"kind": "ConfigMap"}, {"labelSelector": {"matchLabels": {"app": "db"}}}],
    ],
)
def test_values_that_may_reach_a_secret_are_hidden(selectors):
    original = spec(selectors, *SECRET_RULES)
    masked = mask_spec(original)
    assert "hush" not in masked.model_dump_json() and "password" in masked.model_dump_json()
    assert PlacementSpec.model_validate(masked.to_json()).to_json() == masked.to_json()
    assert original == spec(selectors, *SECRET_RULES)


@pytest.mark.parametrize(
    "shown",
    [
        spec([{"kind": "ConfigMap"}], *SECRET_RULES),
        spec([{"group": "apps"}], *SECRET_RULES),
        spec([{"name": "web"}], add("/spec/replicas", 3), {"mergePatch": {"spec": {"replicas": 3}}}),
        spec(
            [{"kind": "Secret"}], add("/metadata/labels/a", "b"), {"mergePatch": {"metadata": {"labels": {"a": "b"}}}}
        ),
    ],
)
def test_other_values_stay_readable(shown):
    assert mask_spec(shown).to_json() == shown.to_json()
