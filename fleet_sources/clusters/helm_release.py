"""The Placement that takes over a release that Helm has installed."""

import base64
import contextlib
import re

import orjson

from fleet_api.base import NAME_PATTERN, Manifest
from fleet_api.errors import InputError
from fleet_api.helm_releases import ReleaseRecord, how_to_retire, live_record, record_selector
from fleet_runtime.programs import run
from fleet_sources.charts.helm_numbers import as_float, whole_numbers
from fleet_sources.clusters.namespace import ClusterNamespace, kubectl_options
from fleet_sources.manifests.prepare import placement_document


def from_helm_release(release: str, namespace: ClusterNamespace, name: str | None) -> tuple[list[Manifest], list[str]]:
    if not re.fullmatch(NAME_PATTERN, release):
        raise InputError(f"{release[:100]!r} is not the name of a Helm release. See helm list --all-namespaces.")
    selector = f"--selector={record_selector(release)}"
    listed = run("kubectl", [*kubectl_options(namespace), "get", "secrets", selector, "--output=json"])
    if listed.succeeded and not orjson.loads(listed.output)["items"]:
        listed = run("kubectl", [*kubectl_options(namespace), "get", "configmaps", selector, "--output=json"])
    if not listed.succeeded:
        raise listed.failure(f"Cannot read the release {release}")
    if (record := live_record(orjson.loads(listed.output)["items"])) is None:
        raise InputError(f"There is no Helm release {release} in {namespace.name}. See helm list --all-namespaces.")
    chart = record.chart.metadata
    source = {"chart": chart.name, "version": chart.version, "releaseName": release, "namespace": namespace.name}
    settings = _integer_settings(record)
    spec = {"sources": [{"helm": {**source, "values": record.values or {}, **({"set": settings} if settings else {})}}]}
    notes = [
        f"Helm does not record where {chart.name} came from. Add its repo, or make chart a path or an oci:// address.",
        "With no policy, the placement goes to every member. Add one, or apply it with --member.",
        *(["The values are printed as they are, with any password among them."] if record.values else []),
        *(
            ["The numbers under set win over the values. From the values, they would print as 1e+06 does."]
            if settings
            else []
        ),
        how_to_retire(release, namespace.name),
    ]
    return [placement_document(name or release, spec)], notes


def _integer_settings(record: ReleaseRecord) -> list[str]:
    """The large numbers that the release does not print as floats. The hub checks the result at the takeover."""
    texts = [record.manifest]
    for word in re.findall(r"[A-Za-z0-9+/]{7,}=*", record.manifest):
        with contextlib.suppress(ValueError):
            texts.append(base64.b64decode(word).decode())
    printed = "\n".join(texts)
    large = ((key, number) for key, number in whole_numbers(record.values) if as_float(number) != str(number))
    return [f"{key}={number}" for key, number in large if as_float(number) not in printed]
