"""Leaving out the hooks that must not run at install. Placed like other objects, an uninstall Job would run at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fleet_api.identity import BUILT_IN_CLUSTER_KINDS, Identity
from fleet_api.manifests.documents import Document

_PLACED_HELM_HOOKS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"}
_UNPLACED_ARGO_HOOKS = {"predelete", "postdelete", "syncfail"}
_CLUSTER_KINDS = {group_kind.partition("/")[2] for group_kind in BUILT_IN_CLUSTER_KINDS}


def helm_hooks(content: Any) -> list[str]:
    return _listed(content, "helm.sh/hook")


def without_unplaced_hooks(documents: Iterable[Document], namespace: str | None) -> tuple[list[Document], list[str]]:
    """The other documents, and a note for each hook. It runs before validation, since a hook may have no name."""
    kept, notes = [], []
    for document in documents:
        helm, argo = helm_hooks(document.content), _listed(document.content, "argocd.argoproj.io/hook")
        if helm and _PLACED_HELM_HOOKS.isdisjoint(helm):
            hook = f"a Helm {', '.join(filter(str.isprintable, helm))[:200]}"
        elif argo and not helm and _UNPLACED_ARGO_HOOKS.issuperset(argo):
            hook = f"an Argo CD {', '.join(argo)[:200]}"
        else:
            kept.append(document)
            continue
        title = _title(document, namespace)
        notes.append(f"{title}, {hook} hook, is left out: only install and upgrade hooks are placed.")
    return kept, notes


def _listed(content: Any, annotation: str) -> list[str]:
    match content:
        case {"metadata": {"annotations": dict(annotations)}} if isinstance(annotations.get(annotation), str):
            return str(annotations[annotation]).lower().replace(",", " ").split()
    return []


def _title(document: Document, namespace: str | None) -> str:
    metadata = document.content["metadata"]
    kind, name = document.content.get("kind"), metadata.get("name") or metadata.get("generateName")
    if not (isinstance(kind, str) and isinstance(name, str)):
        return document.where
    identity = Identity("", kind, str(metadata.get("namespace") or namespace or "default"), name)
    title = str(identity._replace(namespace="") if kind in _CLUSTER_KINDS else identity)
    return title if title.isprintable() and len(title) < 400 else document.where
