"""Finding a release by the marker that Helm puts on its objects, where Helm's record cannot be found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.pruning import why_kept
from member_agent.cluster.api import suppress_status
from member_agent.cluster.discovery import ApiResource
from member_agent.cluster.handle import is_addressable
from member_agent.cluster.member import Cluster

RELEASE_ANNOTATION = "meta.helm.sh/release-name"
_SELECTOR = "app.kubernetes.io/managed-by=Helm"


def helm_release(metadata: Manifest) -> str:
    """The release that Helm's marker names, as namespace/name."""
    annotations = metadata.get("annotations") or {}
    return f"{annotations.get('meta.helm.sh/release-namespace')}/{annotations.get(RELEASE_ANNOTATION)}"


def objects_of_release(cluster: Cluster, release: str, likely: Mapping[Identity, str]) -> Iterator[Identity]:
    """Finds a Helm release's objects, among the kinds and namespaces of those in `likely`. Raises KubeError.

    An object that outlives its release, as a kept one does, shows nothing.
    """
    names = defaultdict(list)
    for identity, version in likely.items():
        if is_addressable(identity) and (kind := cluster.discovery.find(identity.group, version, identity.kind)):
            names[kind, identity.namespace if kind.namespaced else ""].append(identity.name)
    for (kind, namespace), wanted in names.items():
        for metadata in _metadata(cluster, kind, namespace, wanted):
            identity = kind.identity(namespace, metadata["name"])
            is_left_over = metadata.get("deletionTimestamp") or why_kept(identity, metadata, adopted=False)
            if helm_release(metadata) == release and not is_left_over:
                yield identity


def _metadata(cluster: Cluster, kind: ApiResource, namespace: str, names: list[str]) -> list[Manifest]:
    """Reads the named objects' metadata: with one list, or by name if the agent may not list them."""
    with suppress_status(403, 404, 405):
        return [metadata for _, metadata in cluster.metadata(kind, namespace, selector=_SELECTOR)]
    found = []
    for name in names:
        with suppress_status(403, 404, 405):
            found.append(cluster.api.get(kind.path(namespace, name))["metadata"])
    return found
