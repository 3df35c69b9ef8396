"""What the hub needs in order to run Helm for this member: its APIs, objects to look up, and Helm's own releases."""

from __future__ import annotations

import contextlib

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.helm_releases import live_record, record_selector
from fleet_api.models.charts import LiveRelease, LookupReply, ObjectQuery, ReleaseName, ServedApis, ServedResource
from member_agent.cluster.api import KubeApi, KubeError

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_ACCEPT = ",".join([_AGGREGATED.format("v2"), _AGGREGATED.format("v2beta1"), "application/json"])
_TIMEOUT_SECONDS = 8
_LARGEST_LOOKUP_MIB = 16


def served_apis(api: KubeApi) -> ServedApis:
    """Two requests, or one for each group-version before Kubernetes 1.27. Raises KubeError."""
    apis: ServedApis = {}
    for root in ("/api", "/apis"):
        found = api.request("GET", root, headers={"Accept": _ACCEPT}, timeout=_TIMEOUT_SECONDS).body
        for group in found.get("items") or ():
            for version in group.get("versions") or ():
                api_version = "/".join(filter(None, (group["metadata"].get("name"), version["version"])))
                apis[api_version] = [each for entry in version.get("resources") or () for each in _aggregated(entry)]
        listed = (each["groupVersion"] for group in found.get("groups") or () for each in group["versions"])
        for api_version in found.get("versions") or listed:
            apis[api_version] = []
            # An aggregated API may have no backend.
            with contextlib.suppress(KubeError):
                resources = api.request("GET", f"{root}/{api_version}", timeout=_TIMEOUT_SECONDS).body.get("resources")
                apis[api_version] = [ServedResource.model_validate(each) for each in resources or ()]
    return {api_version: sorted(served, key=lambda each: each.name) for api_version, served in apis.items()}


def _aggregated(entry: Manifest) -> list[ServedResource]:
    subresources = {f"{entry['resource']}/{each['subresource']}": each for each in entry.get("subresources") or ()}
    return [
        ServedResource(name=name, kind=kind, namespaced=entry["scope"] == "Namespaced")
        for name, each in {entry["resource"]: entry, **subresources}.items()
        if (kind := (each.get("responseKind") or {}).get("kind"))
    ]


def look_up(api: KubeApi, query: ObjectQuery) -> LookupReply:
    """Raises KubeError if the API server cannot say, so that the hub waits and does not render without the object."""
    try:
        body = api.request("GET", query.path, timeout=_TIMEOUT_SECONDS).body
    except KubeError as error:
        if error.is_outage or error.status >= 500:
            raise
        return LookupReply.refusal(error.status, error.message)
    if len(orjson.dumps(body)) > _LARGEST_LOOKUP_MIB * 2**20:
        return LookupReply.refusal(413, f"{query} is over the limit of {_LARGEST_LOOKUP_MIB} MiB for a lookup")
    return LookupReply(status=200, body=body)


def find_release(api: KubeApi, name: ReleaseName) -> LiveRelease | None:
    """Helm keeps its record in Secrets, or else in ConfigMaps. One that may not be listed is not found.

    Raises KubeError.
    """

    def listed(resource: str) -> list[Manifest]:
        try:
            found = api.get(f"/api/v1/namespaces/{name.namespace}/{resource}", labelSelector=record_selector(name.name))
        except KubeError as error:
            if error.status == 403:
                return []
            raise
        return found.get("items") or []

    try:
        record = live_record(listed("secrets") or listed("configmaps"))
    except InputError as error:
        return LiveRelease(**dict(name), error=str(error))
    return LiveRelease(**dict(name), revision=record.revision, manifest=record.manifest) if record else None
