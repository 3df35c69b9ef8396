"""Which objects outlive their placement. The agent acts on this rule, and previews predict with it."""

from collections.abc import Mapping
from typing import Any

from fleet_api.identity import Identity

PRUNE_ANNOTATION = "fleethub/prune"
HELM_POLICY_ANNOTATION = "helm.sh/resource-policy"
FORBIDDEN_BY_ANNOTATION = f"its {PRUNE_ANNOTATION} or {HELM_POLICY_ANNOTATION} annotation forbids pruning"
_HOLDS_DATA = {
    "/Namespace",
    "/PersistentVolume",
    "/PersistentVolumeClaim",
    "apiextensions.k8s.io/CustomResourceDefinition",
}


def forbids_pruning(annotations: Mapping[str, Any]) -> bool:
    """Any value of ours but "true" forbids it, so that a typo deletes nothing. Without ours, Helm's counts."""
    if (own := annotations.get(PRUNE_ANNOTATION)) is not None:
        return bool(own != "true")
    return str(annotations.get(HELM_POLICY_ANNOTATION)).strip().lower() == "keep"


def why_kept(identity: Identity, annotations: Mapping[str, Any], *, adopted: bool) -> str | None:
    """Why a withdrawn object is released instead of deleted; None if it is deleted."""
    if forbids_pruning(annotations):
        return FORBIDDEN_BY_ANNOTATION
    if annotations.get(PRUNE_ANNOTATION) == "true":
        return None
    if identity.group_kind in _HOLDS_DATA:
        return f"deleting a {identity.kind} would destroy what it holds"
    return "it existed before the placement" if adopted else None
