"""Putting the sources of one placement together."""

from collections.abc import Sequence
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.manifests.bundle import assemble
from fleet_api.manifests.documents import Document
from fleet_api.manifests.paths import read_paths
from fleet_api.models.placements import Skipped
from fleet_api.sources.files import Files
from fleet_api.spec.placement import PlacementSpec
from hub.sources.cluster import from_cluster
from hub.sources.helm import Chart, from_helm


class MissingNameError(InputError):
    """Neither the caller nor a Placement among the documents names the placement."""


class ClusterNamespace(NamedTuple):
    name: str
    kubeconfig: str | None = None
    context: str | None = None


class PlacementInput(NamedTuple):
    name: str
    spec: PlacementSpec
    manifests: list[Manifest]
    skipped: list[Skipped]
    notes: list[str]


def read_sources(
    name: str | None,
    *,
    paths: Sequence[str] = (),
    recursive: bool = False,
    kustomizations: Sequence[str] = (),
    chart: Chart | None = None,
    cluster: ClusterNamespace | None = None,
    namespace: str | None = None,
    include_generated: bool = False,
) -> PlacementInput:
    """`name` and `namespace` win over those of a Placement among the documents. Raises FleethubError."""
    documents = read_paths(paths, recursive=recursive)
    documents += [document for folder in kustomizations for document in Files().kustomization(folder)]
    notes: list[str] = []
    if chart:
        own_name, own_namespace = _name_and_namespace_of_placement(documents)
        if not (release := name or own_name):
            raise MissingNameError("--helm needs it, since it is also the release's name")
        rendered, notes = from_helm(chart, release=release, namespace=namespace or own_namespace)
        documents += rendered
    if cluster:
        captured, capture_notes = from_cluster(cluster.name, kubeconfig=cluster.kubeconfig, context=cluster.context)
        documents, notes = documents + captured, notes + capture_notes
    bundle = assemble(documents, name=name, default_namespace=namespace, include_generated=include_generated)
    if not (name := name or bundle.name):
        raise MissingNameError("give the placement a name, or put a Placement among the files")
    return PlacementInput(name, bundle.spec or PlacementSpec(), bundle.manifests, bundle.skipped, notes + bundle.notes)


def _name_and_namespace_of_placement(documents: Sequence[Document]) -> tuple[str | None, str | None]:
    """A chart writes both into its objects, so they are needed before the input is assembled."""
    name = namespace = None
    for document in documents:
        match document.content:
            case {"apiVersion": "fleethub/v1", "metadata": {"name": str(found)}}:
                name = found
        match document.content:
            case {"apiVersion": "fleethub/v1", "spec": {"defaultNamespace": str(found)}}:
                namespace = found
    return name, namespace
