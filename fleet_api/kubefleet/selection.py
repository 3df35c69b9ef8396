"""Which objects a KubeFleet placement's resourceSelectors select."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from fleet_api.base import StrictModel, Text
from fleet_api.kubefleet.inventory import Entry
from fleet_api.spec.selectors import LabelSelector


class SelectorTerm(StrictModel):
    group: Text = ""
    # An object is the same object in every version, so the version selects nothing.
    version: Text = ""
    kind: Text
    name: Text = ""
    label_selector: LabelSelector | None = None
    selection_scope: Literal["NamespaceWithResources", "NamespaceOnly", "NamespaceWithResourceSelectors"] = (
        "NamespaceWithResources"
    )

    @property
    def is_for_namespaces(self) -> bool:
        return (self.group, self.kind) == ("", "Namespace")

    def matches(self, entry: Entry) -> bool:
        group, kind, _, name = entry.identity
        if kind != self.kind or group != self.group or self.name not in ("", name):
            return False
        labels = entry.document.content["metadata"].get("labels", {})
        if self.is_for_namespaces:
            labels = {"kubernetes.io/metadata.name": name, **labels}
        return self.label_selector is None or self.label_selector.matches(labels)

    def __str__(self) -> str:
        labelled = f" labelled {self.label_selector}" if self.label_selector else ""
        what = f"{self.kind} {self.name}" if self.name else f"every {self.kind}"
        return f"{what}{labelled}" + (f" (group {self.group})" if self.group else "")


def select(
    terms: Sequence[SelectorTerm], objects: Sequence[Entry], namespace: str
) -> tuple[list[Entry], list[SelectorTerm]]:
    """The objects selected, and the terms that select nothing. `namespace` is a ResourcePlacement's, else empty."""
    if namespace:
        objects = [entry for entry in objects if entry.identity.namespace == namespace]
    found = [(term, [entry for entry in objects if term.matches(entry)]) for term in terms]

    def namespaces(scope: str) -> set[str]:
        scoped = (entries for term, entries in found if term.is_for_namespaces and term.selection_scope == scope)
        return {entry.identity.name for entries in scoped for entry in entries}

    whole, partial = namespaces("NamespaceWithResources"), namespaces("NamespaceWithResourceSelectors")
    reachable = {"", namespace, *whole, *partial}

    def within_reach(entry: Entry) -> bool:
        return entry.identity.namespace in reachable or not (entry.names_namespace or partial)

    chosen = {entry for _, entries in found for entry in entries if within_reach(entry)}
    idle = [term for term, entries in found if chosen.isdisjoint(entries)]
    return [entry for entry in objects if entry in chosen or entry.identity.namespace in whole], idle
