"""The Placement that takes over a release that Helm has installed."""

import re

import orjson

from fleet_api.base import NAME_PATTERN, Manifest
from fleet_api.errors import InputError
from fleet_api.helm_releases import how_to_retire, live_record, record_selector
from fleet_api.manifests.prepare import placement_document
from fleet_api.sources.programs import run
from hub.sources.cluster import ClusterNamespace, kubectl_options


def from_helm_release(release: str, namespace: ClusterNamespace, name: str | None) -> tuple[list[Manifest], list[str]]:
    if not re.fullmatch(NAME_PATTERN, release):
        raise InputError(f"{release[:100]!r} is not the name of a Helm release. See helm list --all-namespaces.")
    selector = f"--selector={record_selector(release)}"
    listed = run("kubectl", [*kubectl_options(namespace), "get", "secrets", selector, "--output=json"])
    if not listed.succeeded:
        raise listed.failure(f"Cannot read the release {release}")
    if (record := live_record(orjson.loads(listed.output)["items"])) is None:
        raise InputError(f"There is no Helm release {release} in {namespace.name}. See helm list --all-namespaces.")
    chart = record.chart.metadata
    source = {"chart": chart.name, "version": chart.version, "releaseName": release, "namespace": namespace.name}
    spec = {"sources": [{"helm": {**source, "values": record.values or {}}}]}
    notes = [
        f"Helm does not record where {chart.name} came from. Add its repo, or make chart a path or an oci:// address.",
        "With no policy, the placement goes to every member. Add one, or apply it with --member.",
        *(["The values are printed as they are, with any password among them."] if record.values else []),
        how_to_retire(release, namespace.name),
    ]
    return [placement_document(name or release, spec)], notes
