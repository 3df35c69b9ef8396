"""Which objects outlive their placement. The agent acts on this rule, and previews predict with it."""

from collections.abc import Mapping
from typing import Any

from fleet_api.identity import Identity

PRUNE_ANNOTATION = "fleethub/prune"
HELM_POLICY_ANNOTATION = "helm.sh/resource-policy"
FORBIDDEN_BY_ANNOTATION = f'its {PRUNE_ANNOTATION} annotation is not "true"'
_HOLDS_DATA = {
    "/Namespace",
    "/PersistentVolume",
    "/PersistentVolumeClaim",
    "apiextensions.k8s.io/CustomResourceDefinition",
}


def forbids_pruning(annotations: Mapping[str, Any]) -> bool:
    """A mistyped value must never lead to a deletion."""
    return annotations.get(PRUNE_ANNOTATION) not in (None, "true")


def why_kept(identity: Identity, annotations: Mapping[str, Any], *, adopted: bool) -> str | None:
    """Why a withdrawn object is released instead of deleted; None if it is deleted."""
    if forbids_pruning(annotations):
        return FORBIDDEN_BY_ANNOTATION
    if annotations.get(PRUNE_ANNOTATION) == "true":
        return None
    if identity.group_kind in _HOLDS_DATA:
        return f"deleting a {identity.kind} would destroy what it holds"
    return "it existed before the placement" if adopted else None
