"""The input as KubeFleet's hub would hold it: objects that steer placement, and objects to be placed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fleet_api.base import StrictModel
from fleet_api.identity import Identity
from fleet_api.kubefleet import CLUSTER_GROUP, PLACEMENT_GROUP, is_envelope_config_map
from fleet_api.manifests.budget import Budget
from fleet_api.manifests.documents import Document, read_stream
from fleet_api.manifests.lists import flatten
from fleet_api.manifests.placement_document import parse_as
from fleet_api.manifests.prepare import identified

ENVELOPE_KINDS = ("ResourceEnvelope", "ClusterResourceEnvelope")
_Spec = TypeVar("_Spec", bound=StrictModel)


@dataclass(frozen=True, eq=False)
class Entry:
    identity: Identity
    document: Document
    names_namespace: bool
    """False if its namespace was filled in. It may then be of a cluster-scoped kind that we do not know."""

    def __str__(self) -> str:
        return str(self.identity)

    @property
    def is_envelope(self) -> bool:
        if self.identity.group == PLACEMENT_GROUP:
            return self.identity.kind in ENVELOPE_KINDS
        return is_envelope_config_map(self.document.content)

    @property
    def steers(self) -> bool:
        return self.identity.group in (PLACEMENT_GROUP, CLUSTER_GROUP) and not self.is_envelope

    def spec(self, model: type[_Spec]) -> _Spec:
        content = self.document.content
        if unknown := content.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
            raise self.document.refusal(f"{self} has an unknown field, {min(unknown)[:100]!r}. Indent it under spec.")
        return parse_as(model, content.get("spec") or {}, self.document, f"the spec of {self}")


def take_inventory(documents: Sequence[Document], default_namespace: str | None) -> list[Entry]:
    documents = flatten(documents)
    entries = []
    steering: dict[Identity, Entry] = {}
    for written, (identity, document) in zip(documents, identified(documents, default_namespace), strict=True):
        if identity.group == CLUSTER_GROUP or (identity.group == PLACEMENT_GROUP and identity.kind[:7] == "Cluster"):
            identity = identity._replace(namespace="")
        entry = Entry(identity, document, bool(written.content["metadata"].get("namespace")))
        first = steering.setdefault(identity, entry) if entry.steers else entry
        if first is entry:
            entries.append(entry)
        elif first.document.content.get("spec") != document.content.get("spec"):
            raise document.refusal(f"{entry} is also at {first.document.where}, with different content.")
    return entries


def unwrapped(entries: Sequence[Entry]) -> list[Document]:
    """The objects to place, with each envelope replaced by what it holds."""
    budget = Budget()
    documents = []
    for entry in entries:
        if not entry.is_envelope:
            documents.append(entry.document)
            continue
        data = entry.document.content.get("data")
        if not (isinstance(data, dict) and data):
            raise entry.document.refusal(f"{entry} is an envelope, so its data must map names to manifests.")
        for key, held in data.items():
            source = f"{entry.document.where} data[{key[:253]!r}]"
            inner = read_stream(held.encode(), source, budget) if isinstance(held, str) else [Document(held, source, 0)]
            for document in flatten(inner):
                content = _in_namespace(document.content, entry.identity.namespace)
                documents.append(Document(content, document.source, document.line))
    return documents


def _in_namespace(content: Any, namespace: str) -> Any:
    match content:
        case {"metadata": dict(metadata)} if namespace and not metadata.get("namespace"):
            return {**content, "metadata": {**metadata, "namespace": namespace}}
    return content
