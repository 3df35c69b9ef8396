"""Which objects outlive their placement. The agent acts on this rule, and previews predict with it."""

from collections.abc import Mapping
from typing import Any

from fleet_api.identity import Identity

PRUNE_ANNOTATION = "fleethub/prune"
_HOLDS_DATA = {
    "/Namespace",
    "/PersistentVolume",
    "/PersistentVolumeClaim",
    "apiextensions.k8s.io/CustomResourceDefinition",
}


def why_kept(identity: Identity, annotations: Mapping[str, Any], *, adopted: bool) -> str | None:
    """Why a withdrawn object is released instead of deleted; None if it is deleted."""
    choice = annotations.get(PRUNE_ANNOTATION)
    if choice == "true":
        return None
    # A mistyped value must never lead to a deletion.
    if choice is not None:
        return f'its {PRUNE_ANNOTATION} annotation is not "true"'
    if identity.group_kind in _HOLDS_DATA:
        return f"deleting a {identity.kind} would destroy what it holds"
    return "it existed before the placement" if adopted else None
