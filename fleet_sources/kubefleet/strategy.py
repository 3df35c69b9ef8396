"""KubeFleet's rollout strategy, staged updates and disruption budget as parts of a Placement."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Field

from fleet_api.base import StrictModel, Text
from fleet_api.spec.selectors import LabelSelector
from fleet_api.spec.strategy import DisruptionBudget, Stage
from fleet_sources.kubefleet.inventory import InputObject

STRATEGY_KINDS = ("ClusterStagedUpdateStrategy", "StagedUpdateStrategy")
RUN_KINDS = ("ClusterStagedUpdateRun", "StagedUpdateRun")
BUDGET_KIND = "ClusterResourcePlacementDisruptionBudget"
# An update run knows no limit but each stage's maxConcurrency, which our defaults of 25% would cut short.
_ONLY_STAGES_LIMIT = {"maxUnavailable": "100%", "maxSurge": "100%"}


class _StrategySpec(StrictModel):
    stages: list[Stage] = Field(min_length=1, max_length=100)


class _RunSpec(StrictModel):
    placement_name: Text
    staged_rollout_strategy_name: Text
    resource_snapshot_index: Any = None
    state: Any = None


def convert_strategy(
    written: dict[str, Any], placement: InputObject, config: Sequence[InputObject], notes: list[str]
) -> dict[str, Any]:
    """What is not recognised here stays, for the Placement's own validation to name."""
    strategy = copy.deepcopy(written)
    candidates = _beside(placement, config, STRATEGY_KINDS)
    staged = None
    if strategy.get("type") == "External":
        del strategy["type"]
        staged = _staged_strategy(placement, candidates, config)
        strategy["stages"] = _stages(staged, notes)
        notes.append(f"{placement}: each revision goes through the stages of {staged}, with no update run to start it.")
        strategy["rollingUpdate"] = strategy.get("rollingUpdate") or dict(_ONLY_STAGES_LIMIT)
        notes += [f"{placement}: {note}" for note in _unlike_an_update_run(strategy["stages"])]
    notes += [f"{item} is left out of {placement}, which does not use it." for item in candidates if item != staged]
    if strategy.pop("reportBackStrategy", None) not in (None, {}, {"type": "Disabled"}):
        notes.append(f"{placement}: reportBackStrategy is not supported; fleethub status shows each object's health.")
    if isinstance(apply := strategy.get("applyStrategy"), dict):
        notes += [f"{placement}: {note}" for note in _convert_apply(apply)]
    return strategy


def _convert_apply(apply: dict[str, Any]) -> Iterator[str]:
    """Changes `apply` in place, and yields a note for each change."""
    if apply.get("type") == "ClientSideApply":
        apply["type"] = "ServerSideApply"
        yield (
            "ClientSideApply becomes ServerSideApply. A field that another controller owns is reported as a "
            "FieldConflict unless serverSideApplyConfig.force is set."
        )
    if apply.pop("comparisonOption", None) not in (None, "PartialComparison"):
        yield "comparisonOption is not supported; only the fields that a manifest sets are compared."
    if apply.pop("allowCoOwnership", None) is not None:
        yield "allowCoOwnership is not supported; ownership is settled field by field, and by whenToTakeOver."


def _beside(placement: InputObject, config: Sequence[InputObject], kinds: Sequence[str]) -> list[InputObject]:
    namespace = placement.identity.namespace
    return [item for item in config if item.identity.kind in kinds and item.identity.namespace == namespace]


def _staged_strategy(
    placement: InputObject, candidates: Sequence[InputObject], config: Sequence[InputObject]
) -> InputObject:
    """Finds a placement's staged strategy: the one that an update run ties to it, or else the only one there is."""
    runs = [item.spec(_RunSpec) for item in _beside(placement, config, RUN_KINDS)]
    named = {run.staged_rollout_strategy_name for run in runs if run.placement_name == placement.identity.name}
    names = named or {item.identity.name for item in candidates}
    kind = STRATEGY_KINDS[bool(placement.identity.namespace)]
    if len(names) > 1:
        raise placement.document.refusal(
            f"{placement} could use the {kind} {' or '.join(map(repr, sorted(names)[:10]))}. "
            "Give only one of them, or only one update run for this placement."
        )
    if found := [item for item in candidates if item.identity.name in names]:
        return found[0]
    which = f"the {kind} {min(names)!r}, which its update run names," if names else f"a {kind}"
    raise placement.document.refusal(f"{placement} has strategy type External. Add {which} to the input.")


def _stages(item: InputObject, notes: list[str]) -> list[dict[str, Any]]:
    stages = []
    for stage in item.spec(_StrategySpec).stages:
        # Here a stage without a selector takes every member; in KubeFleet it takes none.
        if "label_selector" in stage.model_fields_set:
            stages.append(stage.model_dump(mode="json", exclude_unset=True))
        else:
            notes.append(f"{item}: stage {stage.name} is left out: with no labelSelector, it matches no member.")
    if not stages:
        raise item.document.refusal(f"no stage of {item} has a labelSelector, so none matches a member.")
    return stages


def _unlike_an_update_run(written: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Which members these concern depends on their labels, which conversion cannot see."""
    stages = [Stage.model_validate(stage) for stage in written]
    refused = "where KubeFleet would refuse the run."
    if all(stage.label_selector != LabelSelector() for stage in stages):
        yield (
            f"a member in no stage is updated after the last stage, {refused} "
            "To hold such members, end with a stage that has labelSelector: {} and an Approval in beforeStageTasks."
        )
    if len(stages) > 1:
        yield f"a member in several stages goes with the first, {refused}"
    if any(stage.sorting_label_key for stage in stages):
        yield f"a member without a whole number under sortingLabelKey goes last in its stage, {refused}"
    yield "a member that is no longer selected can lose its copy during the stages; KubeFleet waits until they end."


def convert_budget(placement: InputObject, config: Sequence[InputObject], notes: list[str]) -> dict[str, Any] | None:
    budget = None
    for item in _beside(placement, config, [BUDGET_KIND]):
        if item.identity.name == placement.identity.name:
            budget = item.spec(DisruptionBudget).to_json()
        else:
            notes.append(f"{item} is left out of {placement}: a budget is for the placement of the same name.")
    return budget
