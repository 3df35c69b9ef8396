"""What a manifest's annotations say about when it is applied: its step, or the hook that it is."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from typing import Any, Literal

from fleet_api.identity import Identity

STEP_ANNOTATIONS = ("fleethub/step", "argocd.argoproj.io/sync-wave")
HOOK_ANNOTATION = "helm.sh/hook"
HOOK_EVENTS = frozenset(
    f"{when}-{what}" for when in ("pre", "post") for what in ("install", "upgrade", "rollback", "delete")
)
ARGO_HOOK_ANNOTATION = "argocd.argoproj.io/hook"
_ARGO_STAGES = {"presync": "pre", "postsync": "post"}
_ARGO_POLICIES = {
    "beforehookcreation": "before-hook-creation",
    "hooksucceeded": "hook-succeeded",
    "hookfailed": "hook-failed",
}
DELETE_EVENTS = frozenset({"pre-delete", "post-delete"})
Operation = Literal["Install", "Upgrade", "Rollback"]
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}")


def annotations_of(content: Any) -> Mapping[str, Any]:
    """Also of a document that has yet to be validated."""
    match content:
        case {"metadata": {"annotations": dict(annotations)}}:
            return annotations
    return {}


def listed(content: Any, annotation: str) -> list[str]:
    """The words of an annotation, as Helm reads them."""
    value = annotations_of(content).get(annotation)
    return [word.strip().lower() for word in value.split(",")] if isinstance(value, str) and value.strip() else []


def hook_events(content: Any) -> list[str]:
    """When it runs. Empty for a plain object."""
    if helm := listed(content, HOOK_ANNOTATION):
        return sorted(HOOK_EVENTS.intersection(helm))
    stages = {_ARGO_STAGES[each] for each in _argo_hooks(content) if each in _ARGO_STAGES}
    return sorted(f"{stage}-{operation}" for stage in stages for operation in ("install", "upgrade", "rollback"))


def _argo_hooks(content: Any) -> list[str]:
    """Helm's annotation wins. A Sync hook runs among the plain objects of its wave, and so is one of them here."""
    hooks = listed(content, ARGO_HOOK_ANNOTATION)
    return [] if "sync" in hooks or listed(content, HOOK_ANNOTATION) else hooks


def delete_policies(content: Any) -> list[str]:
    argo = listed(content, f"{ARGO_HOOK_ANNOTATION}-delete-policy") if _argo_hooks(content) else []
    policies = [_ARGO_POLICIES[each] for each in argo if each in _ARGO_POLICIES]
    return policies or listed(content, "helm.sh/hook-delete-policy") or ["before-hook-creation"]


def whole_number(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and _WHOLE_NUMBER.fullmatch(text) else None


def step_of(manifest: Mapping[str, Any]) -> int:
    """An object's step, or a hook's weight: a Helm hook's own (0 if it is no number), or an Argo CD hook's wave."""
    annotations = annotations_of(manifest)
    if hook_events(manifest) and not _argo_hooks(manifest):
        return whole_number(annotations.get("helm.sh/hook-weight")) or 0
    annotated = (str(annotations[key]).strip() for key in STEP_ANNOTATIONS if key in annotations)
    return whole_number(next(annotated, "0")) or 0


def object_key(manifest: Mapping[str, Any]) -> str:
    """An object's key in a revision. A hook's also has its events, since it may share its name with other objects."""
    key, events = Identity.of(manifest).key, hook_events(manifest)
    return f"{key}%{','.join(events)}" if events else key


def events_in(key: str) -> list[str]:
    """Empty for the key of a plain object."""
    _, is_hook, events = key.partition("%")
    return events.split(",") if is_hook else []


def scoped_key(key: str, cluster_kinds: Container[str]) -> str:
    """As `Identity.scoped`, for a key that may be a hook's."""
    identity, *events = key.partition("%")
    return Identity.parse(identity).scoped(cluster_kinds).key + "".join(events)
