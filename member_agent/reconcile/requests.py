"""Answering the hub's requests, each on a thread of its own. Nothing is written."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import orjson

from fleet_api.base import Manifest, Model
from fleet_api.errors import FleethubError
from fleet_api.field_diff import Allowance
from fleet_api.identity import Identity, version_of
from fleet_api.member_requests import Inspection, InspectionResult, Preview, PreviewFailure, PreviewResult
from fleet_api.models.charts import Lookup, LookupResult, ReleaseSearch, ReleaseSearchResult
from fleet_api.models.resources import Drift, FieldDiff, Takeover
from fleet_api.protocol import PROTOCOL_VERSION, PendingRequest
from fleet_api.reasons import Reason
from member_agent.apply.applier import apply_object
from member_agent.apply.earlier_install import from_gitops, live_objects, reconcilers_of_all
from member_agent.apply.inspection import inspect
from member_agent.apply.marker import Marker
from member_agent.apply.result import ApplyContext, Interrupted, KnownObject, ObjectResult
from member_agent.cluster.api import KubeError
from member_agent.cluster.chart_inputs import find_release, look_up
from member_agent.cluster.member import Cluster
from member_agent.reconcile.hub import HubClient

log = logging.getLogger(__name__)
_NO_DIGEST = "preview"
_MOST_DIFF_BYTES = 4 * 1024 * 1024


def answer_request(hub: HubClient, cluster: Cluster, hub_id: str, request: PendingRequest) -> None:
    try:
        hub.send(f"requests/{request.id}", HANDLERS[request.kind](hub, cluster, hub_id, request.id))
    except (FleethubError, KubeError) as error:
        log.warning("Cannot answer a %s request: %s", request.kind, error)
    except Exception:
        log.exception("A %s request failed.", request.kind)


def _preview(hub: HubClient, cluster: Cluster, hub_id: str, id: int) -> PreviewResult:
    """Dry-run a placement's manifests, for `fleethub diff --server` and before a suspension ends."""
    preview = hub.request(id, Preview)

    def dry_run(manifest: Manifest) -> ObjectResult:
        options, blob = (preview.strategy, preview.namespaced_only), orjson.dumps(manifest)
        context = ApplyContext(
            cluster, hub_id, *options, _never, lambda found: found, lambda _: blob, preview.obeys_tool_marks
        )
        return apply_object(
            context, Identity.of(manifest), version_of(manifest), _NO_DIGEST, KnownObject(), dry_run=True
        )

    with ThreadPoolExecutor(8, "preview") as pool:
        results = list(pool.map(dry_run, preview.manifests))
    identities = [Identity.of(manifest) for manifest in preview.manifests]
    namespaces = {identity.name for identity in identities if identity.group_kind == "/Namespace"}
    defined = {kind for result in results for kind in result.defines}

    failures, takeovers, unchecked = [], [], 0
    allowance = Allowance(_MOST_DIFF_BYTES)
    for manifest, identity, result in zip(preview.manifests, identities, results, strict=True):
        condition, version, ref = result.applied, version_of(manifest), identity._asdict()
        # A dry run cannot see the Namespaces and CRDs that the same change brings.
        if condition.reason == Reason.NAMESPACE_MISSING:
            excused = identity.namespace in namespaces
        else:
            schema = condition.reason in (Reason.KIND_NOT_SERVED, Reason.INVALID_MANIFEST)
            excused = schema and (identity.group, version, identity.kind) in defined
        unchecked += excused
        if condition.status != "True" and not excused:
            drift = _fitted_drift(result.drift, allowance)
            said = {"reason": condition.reason, "message": condition.message}
            failures.append(PreviewFailure(**ref, **said, version=version, drift=drift))
        if found := result.takeover:
            fields, omitted = allowance.fitted(found.fields)
            omitted += (found.fields[-1].omitted_after or 0) if omitted else 0
            effects = {"restarts": found.restarts, "recreates": found.recreates, "from_gitops": found.from_gitops}
            takeovers.append(Takeover(**ref, version=version, fields=fields, omitted_field_count=omitted, **effects))
    reconcilers = list(dict.fromkeys(each for result in results for each in result.reconcilers))
    return PreviewResult(
        protocol_version=PROTOCOL_VERSION,
        failures=failures,
        takeovers=takeovers,
        reconcilers=reconcilers,
        unchecked=unchecked,
    )


def _fitted_drift(drift: list[Drift], allowance: Allowance) -> list[Drift]:
    fields, omitted = allowance.fitted([each.as_diff() for each in drift])
    if omitted:
        # The first is named even without room for its values, so that no drift goes unsaid.
        fields, omitted = (
            (fields, omitted) if fields else ([FieldDiff(path=drift[0].path, shortened=True)], omitted - 1)
        )
        fields[-1].omitted_after = omitted + (drift[-1].omitted_after or 0) or None
    return list(map(Drift.of, fields))


def _lookup(hub: HubClient, cluster: Cluster, hub_id: str, id: int) -> LookupResult:
    return LookupResult(replies=[look_up(cluster.api, query) for query in hub.request(id, Lookup).queries])


def _release_search(hub: HubClient, cluster: Cluster, hub_id: str, id: int) -> ReleaseSearchResult:
    search = hub.request(id, ReleaseSearch)
    likely = {
        release: {Identity.parse(key): version for key, version in versions.items()}
        for release, versions in search.objects.items()
    }
    live = {release: live_objects(cluster, each) for release, each in likely.items()}
    marked = {release: [each for each in objects if Marker.read(each["metadata"])] for release, objects in live.items()}
    applied = {release: from_gitops(objects) for release, objects in live.items()}
    found = (
        find_release(cluster, name, likely.get(str(name), {}), placed_before=bool(marked.get(str(name))))
        for name in search.releases
    )
    releases = [each for each in found if each]
    recorded = set(map(str, releases))
    return ReleaseSearchResult(
        releases=releases,
        marked=_for_the_hub(marked),
        applied=_for_the_hub({release: objects for release, objects in applied.items() if release not in recorded}),
        reconcilers=reconcilers_of_all(cluster, [each for objects in applied.values() for each in objects]),
    )


def _for_the_hub(by_release: Mapping[str, list[Manifest]]) -> dict[str, list[Manifest]] | None:
    def content(live: Manifest) -> Manifest:
        return {**live, "metadata": {key: value for key, value in live["metadata"].items() if key != "managedFields"}}

    return {release: list(map(content, objects)) for release, objects in by_release.items() if objects} or None


def _inspect(kind: str, hub: HubClient, cluster: Cluster, hub_id: str, id: int) -> InspectionResult:
    return inspect(cluster, hub_id, kind, hub.request(id, Inspection))


def _never() -> None:
    raise Interrupted


HANDLERS: dict[str, Callable[[HubClient, Cluster, str, int], Model]] = {
    "Preview": _preview,
    "Lookup": _lookup,
    "ReleaseSearch": _release_search,
    **{kind: partial(_inspect, kind) for kind in ("Describe", "Logs", "Evidence")},
}
"""The handler for each kind of request."""
