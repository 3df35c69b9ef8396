"""The Placement's defaults, and the mistakes that it refuses."""

import pytest
from pydantic import ValidationError

from fleet_api.base import LENIENT, describe_invalid
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.strategy import duration_seconds, resolve_amount


def rule(**fields):
    return {"overrides": [{"resourceSelectors": [{"kind": "Secret"}], "overrideRules": [fields]}]}


def test_an_empty_field_is_unset_and_defaults_are_kubefleets():
    spec = PlacementSpec.model_validate({"policy": None, "strategy": {"rollingUpdate": None}}).to_json()
    assert spec["policy"]["placementType"] == "PickAll"
    rolling = {"maxUnavailable": "25%", "maxSurge": "25%", "unavailablePeriodSeconds": 60}
    assert spec["strategy"]["rollingUpdate"] == rolling


@pytest.mark.parametrize(
    "written",
    [rule(jsonPatchOverrides=[{"op": "add", "path": "/a", "value": None}]), rule(mergePatch={"data": {"a": None}})],
)
def test_a_null_in_a_patch_survives_the_wire(written):
    spec = PlacementSpec.model_validate(written)
    assert PlacementSpec.model_validate(spec.to_json()) == spec


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"policy": {"clusterName": []}}, "policy: unknown field 'clusterName'; did you mean 'clusterNames'?"),
        ({"policy": {"placementType": "PickN"}}, "PickN needs numberOfClusters"),
        ({"policy": {"clusterNames": ["a"]}}, "clusterNames needs placementType PickFixed"),
        ({"policy": {"tolerations": [{"key": "a", "value": 424242}]}}, "put the value in quotes"),
        ({"strategy": {"rollingUpdate": {"maxSurge": "120%"}}}, "percentage"),
        ({"strategy": {"stages": [{"name": "a"}, {"name": "a"}]}}, "same name"),
        ({"strategy": {"stages": [{"name": "a", "maxConcurrency": 0}]}}, "above zero"),
        ({"strategy": {"stages": [{"name": "a", "afterStageTasks": [{"type": "TimedWait"}]}]}}, "needs a waitTime"),
        ({"disruptionBudget": {}}, "either maxUnavailable or minAvailable"),
        (rule(jsonPatchOverrides=[{"op": "remove", "path": "/a", "value": "424242"}]), "takes no value"),
        (rule(overrideType="Delete", mergePatch={"data": "424242"}), "takes no mergePatch"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_value(written, message):
    with pytest.raises(ValidationError) as refused:
        PlacementSpec.model_validate(written)
    described = describe_invalid(refused.value.errors())
    assert message in described and "424242" not in described


def test_a_reply_from_a_newer_hub_may_have_unknown_fields():
    assert PlacementSpec.model_validate({"policy": {"novel": 1}}, context=LENIENT) == PlacementSpec()


def test_durations_and_amounts():
    assert [duration_seconds(text) for text in ("90s", "1h30m", "1.5m", "250ms")] == [90, 5400, 90, 0.25]
    assert [resolve_amount("25%", 5), resolve_amount("25%", 5, round_up=False), resolve_amount(3, 5)] == [2, 1, 3]
    with pytest.raises(ValueError, match="not a duration"):
        duration_seconds("90")
