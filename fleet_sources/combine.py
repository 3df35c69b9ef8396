"""Putting the sources of one placement together."""

from collections.abc import Sequence
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.models.placements import Skipped
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.sources import HelmSource, Source
from fleet_sources.bundle import assemble
from fleet_sources.clusters.namespace import ClusterNamespace, from_cluster
from fleet_sources.files import Files
from fleet_sources.gather import Gathered
from fleet_sources.manifests.prepare import is_placement
from fleet_sources.paths import read_paths


class MissingNameError(InputError):
    """Neither the caller nor a Placement among the documents names the placement."""


class PlacementInput(NamedTuple):
    name: str
    spec: PlacementSpec
    manifests: list[Manifest]
    skipped: list[Skipped]
    notes: list[str]
    charts: dict[str, bytes]


def read_sources(
    name: str | None,
    *,
    paths: Sequence[str] = (),
    recursive: bool = False,
    kustomizations: Sequence[str] = (),
    chart: HelmSource | None = None,
    cluster: ClusterNamespace | None = None,
    namespace: str | None = None,
    include_generated: bool = False,
) -> PlacementInput:
    """Reads all sources as one input. `name` and `namespace` win over those of a Placement. Raises FleethubError."""
    documents = read_paths(paths, recursive=recursive)
    documents += [document for folder in kustomizations for document in Files().kustomization(folder)]
    notes: list[str] = []
    files, gathered = Files(), Gathered()
    if chart:
        if not (name or any(map(is_placement, documents))):
            raise MissingNameError("--helm needs it, since it is also the release's name")
        gathered.add([Source(helm=chart)], "", files)
    if cluster:
        captured, capture_notes = from_cluster(cluster.name, kubeconfig=cluster.kubeconfig, context=cluster.context)
        documents, notes = documents + captured, notes + capture_notes
    bundle = assemble(
        documents,
        name=name,
        default_namespace=namespace,
        include_generated=include_generated,
        files=files,
        gathered=gathered,
    )
    if not (name := name or bundle.name):
        raise MissingNameError("give the placement a name, or put a Placement among the files")
    spec = bundle.spec or PlacementSpec()
    return PlacementInput(name, spec, bundle.manifests, bundle.skipped, notes + bundle.notes, bundle.charts)
