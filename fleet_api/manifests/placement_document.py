"""The Placement as a document among manifests."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from fleet_api.base import Manifest, Name, StrictModel, describe_invalid
from fleet_api.manifests.budget import Budget
from fleet_api.manifests.documents import Document
from fleet_api.manifests.values import storable
from fleet_api.spec.placement import PlacementSpec

API_VERSION = "fleethub/v1"
_Parsed = TypeVar("_Parsed", bound=StrictModel)


class _Metadata(StrictModel):
    name: Name | None = None
    # kustomize and Helm add these to every document that passes through them. They mean nothing here.
    namespace: Any = None
    labels: Any = None
    annotations: Any = None


class _Placement(StrictModel):
    api_version: Literal["fleethub/v1"]
    kind: Literal["Placement"]
    metadata: _Metadata = Field(default_factory=_Metadata)
    spec: PlacementSpec = Field(default_factory=PlacementSpec)


def is_placement(document: Document) -> bool:
    """Near misses count, to be refused: placed as a manifest, one would send the others to every member."""
    match document.content:
        case {"apiVersion": str(version)} if version.lower().partition("/")[0] in ("fleethub", "fleethub.io"):
            return True
        case {"kind": "Placement"}:
            # Other projects have a kind of this name, in groups that are domain names.
            return "." not in str(document.content.get("apiVersion"))
    return False


def read_placement(document: Document) -> tuple[str | None, PlacementSpec]:
    placement = parse_as(_Placement, storable(document, Budget()), document, "the Placement")
    return placement.metadata.name, placement.spec


def placement_document(name: str, spec: Manifest) -> Manifest:
    return {"apiVersion": API_VERSION, "kind": "Placement", "metadata": {"name": name}, "spec": spec}


def parse_as(model: type[_Parsed], content: Any, document: Document, title: str) -> _Parsed:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        causes = describe_invalid(error.errors()).replace("\n", "\n  ")
        raise document.refusal(f"{title} is not valid:\n  {causes}") from None
