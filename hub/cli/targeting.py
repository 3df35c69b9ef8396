"""How `--selector`, `--member` and `--pick` combine with a Placement's own policy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import typer

from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.policy import Policy
from fleet_api.spec.selectors import LabelSelector
from hub.cli.options import checked


def retarget(
    spec: PlacementSpec | None, selector: LabelSelector | None, members: Sequence[str], pick: int | None
) -> tuple[PlacementSpec, list[str]]:
    """The spec with the flags worked in, and a note for each thing of its own that they override.

    A selector only ever narrows, so that a flag cannot send a workload where its Placement forbids.
    """
    spec = spec or PlacementSpec()
    if not (selector or members or pick):
        return spec, []
    own, notes = spec.policy, []
    policy = own.to_json()
    if members:
        policy = {"placementType": "PickFixed", "clusterNames": members, "tolerations": policy["tolerations"]}
        if own.placement_type != "PickAll" or own.required_terms:
            notes.append(f"--member replaces the Placement's own {own.placement_type} policy.")
    elif own.placement_type == "PickFixed":
        raise typer.BadParameter(
            "the Placement names its members (PickFixed), so --selector and --pick have nothing to choose from; "
            "use --member, or change its policy"
        )
    if selector:
        _require(policy, selector)
    if pick:
        policy |= {"placementType": "PickN", "numberOfClusters": pick}
        if own.number_of_clusters not in (None, pick):
            notes.append(f"--pick replaces the Placement's numberOfClusters, {own.number_of_clusters}.")
    return spec.model_copy(update={"policy": checked(Policy, policy)}), notes


def _require(policy: dict[str, Any], selector: LabelSelector) -> None:
    affinity = policy.setdefault("affinity", {}).setdefault("clusterAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # Terms are alternatives, so each of them has to carry the selector.
    required["clusterSelectorTerms"] = required.get("clusterSelectorTerms") or [{}]
    for term in required["clusterSelectorTerms"]:
        expressions = term.setdefault("labelSelector", {}).setdefault("matchExpressions", [])
        expressions += selector.to_json()["matchExpressions"]
