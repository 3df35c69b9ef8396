"""Comparing the markers on the member with the hub's work: orphans, and what a held hub would change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.models.operations import PendingChange
from fleet_api.models.resources import ResourceRef
from fleet_api.protocol import Work, WorkResource
from fleet_api.pruning import why_kept
from member_agent.apply.marker import HUB_LABEL, Fence, Marker
from member_agent.apply.prune import Wanted
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import Kind
from member_agent.cluster.member import Cluster
from member_agent.health import jobs


@dataclass(frozen=True, slots=True)
class Marked:
    kind: Kind
    marker: Marker
    kept: bool
    """Whether a tombstone would release it."""


def scan(cluster: Cluster, kinds: Iterable[Kind] | None = None) -> dict[Identity, Marked]:
    """The objects that any hub has marked, by default of every kind. Raises KubeError if the member is down."""

    def marked(kind: Kind) -> dict[Identity, Marked]:
        try:
            return {
                identity: Marked(kind, marker, _is_kept(identity, metadata, marker))
                for identity, metadata in cluster.metadata(kind, labelSelector=HUB_LABEL)
                # Operators copy labels and annotations to the objects that they make.
                if (marker := Marker.read(metadata)) and not _has_controller(metadata)
            }
        except KubeError as error:
            if error.status in (0, 401):
                raise
            return {}

    if kinds is None:
        kinds = cluster.discovery.every_kind()
    with ThreadPoolExecutor(4, "scan") as pool:
        return {identity: each for found in pool.map(marked, kinds) for identity, each in found.items()}


def newest_fences(found: Mapping[Identity, Marked]) -> dict[str, Fence]:
    """By hub."""
    markers = sorted((each.marker for each in found.values()), key=lambda marker: marker.fence)
    return {marker.hub_id: marker.fence for marker in markers}


def orphans(found: Mapping[Identity, Marked], hub_id: str, works: Iterable[Work]) -> list[ResourceRef]:
    known = Wanted(resource.identity for work in works for resource in work.resources)
    return [
        ResourceRef(version=each.kind.version, **identity._asdict())
        for identity, each in sorted(found.items(), key=lambda item: item[0])
        if each.marker.hub_id == hub_id and identity not in known
    ]


def changes(
    found: Mapping[Identity, Marked], hub_id: str, works: Iterable[Work], wanted: Wanted
) -> Iterator[PendingChange]:
    ours = {identity: each for identity, each in found.items() if each.marker.hub_id == hub_id}
    for work in works:
        for resource in work.resources if work.strategy.type != "ReportDiff" else ():
            identity = resource.identity if resource.identity in ours else resource.identity._replace(namespace="")
            live = ours.get(identity)
            if resource.digest is None:
                released = live and (live.kept or resource.keep or work.abandon)
                action = None if not live or identity in wanted else "Release" if released else "Prune"
            else:
                action = _apply_action(resource, live)
            if action:
                ref = {**resource.identity._asdict(), "version": resource.version}
                yield PendingChange.model_validate({**ref, "placement": work.placement, "action": action})


def _apply_action(resource: WorkResource, live: Marked | None) -> Literal["Create", "Change"] | None:
    if resource.blocked_by:
        return None
    if live:
        return None if live.marker.digest == resource.digest else "Change"
    has_run = resource.fingerprint == jobs.REMOVED and resource.last_applied == resource.digest
    return None if has_run else "Create"


def _is_kept(identity: Identity, metadata: Manifest, marker: Marker) -> bool:
    return why_kept(identity, metadata["annotations"], adopted=marker.origin == "Adopted") is not None


def _has_controller(metadata: Manifest) -> bool:
    return any(owner.get("controller") for owner in metadata.get("ownerReferences") or ())
