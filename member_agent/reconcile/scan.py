"""Comparing the markers on the member with the hub's work: orphans, and what a held hub would change."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.models.operations import PendingChange
from fleet_api.models.resources import ResourceRef
from fleet_api.protocol import Work, WorkResource
from fleet_api.pruning import why_kept
from fleet_api.steps import shows_install
from member_agent.apply.marker import HUB_LABEL, Fence, Marker
from member_agent.apply.prune import WantedObjects
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import ApiResource
from member_agent.cluster.member import LIST_SECONDS, Cluster
from member_agent.health import jobs


@dataclass(frozen=True, slots=True)
class MarkedObject:
    kind: ApiResource
    marker: Marker
    kept: bool
    """Whether a tombstone would release it even if fleethub had created it."""
    kept_as_adopted: bool
    """Whether it would be released where adopted objects are not pruned."""


@dataclass(frozen=True, slots=True)
class MarkerScan:
    found: dict[Identity, MarkedObject]
    unlisted: dict[ApiResource, str]
    """The kinds that could not be listed, each with the cause. They may contain marked objects."""

    def newest_fences(self) -> dict[str, Fence]:
        """Returns the newest fence that any marker has, by hub."""
        markers = sorted((each.marker for each in self.found.values()), key=lambda marker: marker.fence)
        return {marker.hub_id: marker.fence for marker in markers}

    def orphans(self, hub_id: str, works: Iterable[Work]) -> list[ResourceRef]:
        known = WantedObjects(resource.identity for work in works for resource in work.resources)
        return [
            ResourceRef(version=each.kind.version, **identity._asdict())
            for identity, each in sorted(self.found.items(), key=lambda item: item[0])
            if each.marker.hub_id == hub_id and identity not in known
        ]

    def inherited(self, hub_id: str) -> list[Identity]:
        """The objects that another hub has placed, without the Namespaces and CRDs, which placements may share."""
        others = (identity for identity, each in self.found.items() if each.marker.hub_id != hub_id)
        return sorted(identity for identity in others if shows_install(identity.key))

    def kinds_to_rescan(self, hub_id: str, works: Iterable[Work]) -> set[ApiResource]:
        unknown = [*(ref.identity for ref in self.orphans(hub_id, works)), *self.inherited(hub_id)]
        return {self.found[identity].kind for identity in unknown} | self.unlisted.keys()

    def changes(self, hub_id: str, works: Iterable[Work], wanted: WantedObjects) -> Iterator[PendingChange]:
        ours = {identity: each for identity, each in self.found.items() if each.marker.hub_id == hub_id}
        unlisted = {(kind.group, kind.name) for kind in self.unlisted}
        for work in works:
            for resource in work.resources if work.strategy.type != "ReportDiff" else ():
                if resource.hook and not (resource.digest is None and resource.uid):
                    continue
                identity = resource.identity if resource.identity in ours else resource.identity._replace(namespace="")
                live = ours.get(identity)
                if (resource.group, resource.kind) in unlisted:
                    # What the member contains is not known, so the operator is shown the most that could happen.
                    action: str | None = "Change" if resource.digest else "Prune"
                elif resource.digest is None:
                    stays_adopted = live and live.kept_as_adopted and not (work.prune_adopted or resource.from_helm)
                    released = live and (live.kept or stays_adopted or resource.keep or work.abandon)
                    action = None if not live or identity in wanted else "Release" if released else "Prune"
                else:
                    action = _apply_action(resource, live)
                if action:
                    ref = {**resource.identity._asdict(), "version": resource.version}
                    yield PendingChange.model_validate({**ref, "placement": work.placement, "action": action})


def scan_markers(
    cluster: Cluster, kinds: Iterable[ApiResource] | None = None, timeout: float = LIST_SECONDS
) -> MarkerScan:
    """The objects that any hub has marked, by default of every kind. Raises KubeError if the member is down."""

    def marked(kind: ApiResource) -> dict[Identity, MarkedObject]:
        return {
            identity: MarkedObject(
                kind,
                marker,
                kept=bool(why_kept(identity, metadata, adopted=False)),
                kept_as_adopted=bool(why_kept(identity, metadata, adopted=marker.origin == "Adopted")),
            )
            for identity, metadata in cluster.metadata(kind, selector=HUB_LABEL, timeout=timeout)
            # Operators copy labels and annotations to the objects that they make.
            if (marker := Marker.read(metadata)) and not _has_controller(metadata)
        }

    def scan_kind(kind: ApiResource) -> MarkerScan:
        try:
            return MarkerScan(marked(kind), {})
        except KubeError as error:
            if error.status in (403, 405):
                return MarkerScan({}, {})
            unlisted = {} if error.status == 404 else {kind: error.message}
        # Only a kind that fails while the server works may be left out. Otherwise the restore fence would be too low.
        cluster.probe()
        # The version that the objects are stored in needs no conversion webhook, and outlasts one that is withdrawn.
        with contextlib.suppress(KubeError):
            for other in cluster.discovery.each_version(kind.group, kind.name):
                if other.version != kind.version:
                    try:
                        return MarkerScan(marked(other), {})
                    except KubeError as error:
                        unlisted = unlisted or ({} if error.status in (403, 404, 405) else {kind: error.message})
        return MarkerScan({}, unlisted)

    if kinds is None:
        kinds = cluster.discovery.every_kind()
    with ThreadPoolExecutor(8, "scan") as pool:
        scans = list(pool.map(scan_kind, kinds))
    return MarkerScan(
        {identity: marked for each in scans for identity, marked in each.found.items()},
        {kind: cause for each in scans for kind, cause in each.unlisted.items()},
    )


def _apply_action(resource: WorkResource, live: MarkedObject | None) -> Literal["Create", "Change"] | None:
    if resource.blocked_by:
        return None
    if live:
        return None if live.marker.digest == resource.digest else "Change"
    has_run = resource.fingerprint == jobs.REMOVED and resource.last_applied == resource.digest
    return None if has_run else "Create"


def _has_controller(metadata: Manifest) -> bool:
    return any(owner.get("controller") for owner in metadata.get("ownerReferences") or ())
