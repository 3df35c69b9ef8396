"""Which hooks a work's releases are due, and what they take over.

A release can be older than its placement, and can outlive it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial

from sqlalchemy import select

from fleet_api.protocol import SHARED_CRDS_VERSION, OrderedRelease
from fleet_api.steps import events_in, scoped_key, shows_install
from hub.decisions.revisions.charts import ObjectSources, Takeover
from hub.features.placements.member_task.load import ChangedBinding
from hub.features.placements.member_task.resources import ChartObjects, Placed
from hub.store.charts import load_keys, load_sources
from hub.store.schema import BindingRow, MemberRow, ResourceRow, StoredWork
from hub.store.sets import among
from hub.store.transaction import Txn

_WANTED = among(ResourceRow.member_id, "members"), ResourceRow.desired.is_not(None)
_HOOKS = select(ResourceRow.member_id, ResourceRow.binding_id, ResourceRow.key).where(
    *_WANTED, among(ResourceRow.key, "keys")
)
_RELEASES = select(ResourceRow.member_id, ResourceRow.binding_id, ResourceRow.release).distinct()
_RELEASES = _RELEASES.where(*_WANTED, ResourceRow.claims, among(ResourceRow.release, "releases"))
_NO_SOURCES, _NO_TAKEOVER = ObjectSources(), Takeover()


class Releases:
    """For a batch of locked members."""

    def __init__(self, txn: Txn, member_ids: Collection[int]) -> None:
        self._txn = txn
        self._with_hooks = cache(partial(_read_hooks, txn, list(member_ids)))
        self._with_releases = cache(partial(_read_releases, txn, list(member_ids)))

    def order(self, source: ChangedBinding) -> list[OrderedRelease] | None:
        """The order of the HelmReleases in a binding's render, if they have one."""
        return load_sources(self._txn, source.sources).helm_releases if source.sources else None

    def settle(
        self,
        member: MemberRow,
        binding: BindingRow,
        source: ChangedBinding,
        work: StoredWork,
        placed: Sequence[Placed],
        desired: Collection[str],
    ) -> tuple[StoredWork, ChartObjects]:
        """Completes a work that is no withdrawal, and says what its render knows of its objects."""
        last_work, kinds = binding.work, member.cluster_kinds
        sources = load_sources(self._txn, source.sources) if source.sources else _NO_SOURCES
        releases = (
            {scoped_key(key, kinds): each for key, each in sources.releases.items()} if kinds else sources.releases
        )
        takeover = _NO_TAKEOVER
        if source.took_over and source.object_keys and binding.built_revision != work.revision:
            takeover = load_keys(self._txn, source.object_keys).takeover or takeover

        if last_work and last_work.run == work.run:
            changes = {"installing": last_work.installing, "moved": last_work.moved}
        elif work.operation != "Install":
            installing = set(_installing(source.releases or {}, releases, placed)).difference(takeover.applied)
            installing -= _installed_releases(binding, placed)
            changes = {"installing": sorted(installing), "moved": takeover.moved}
        elif other := self._other_placement(binding, [key for key in desired if key not in releases]):
            changes = {"operation": "Upgrade", "moved": other.content == work.content}
        else:
            changes = {}

        from_helm = {**(last_work.unpruned if last_work else {}), **takeover.helm_objects}
        retained = set(binding.retained or ()).difference(desired) if from_helm else set()
        unpruned = {key: each for key, each in from_helm.items() if key in retained}
        taken = {scoped_key(key, kinds): each for key, each in from_helm.items() if key not in retained}
        # An agent that has yet to poll is expected to be as new as the hub.
        shares_crds = member.protocol_version is None or member.protocol_version >= SHARED_CRDS_VERSION
        crds = sources.crds if shares_crds else ()
        return work.model_copy(update={**changes, "unpruned": unpruned}), ChartObjects(releases, crds, taken)

    def due_at_withdrawal(
        self, binding: BindingRow, work: StoredWork, placed: Sequence[Placed], hooks: Sequence[Placed]
    ) -> list[Placed]:
        """The delete hooks but for those whose release lives on, in another placement or as adopted objects."""
        adopted = [
            row for row in placed if row.origin == "Adopted" and shows_install(row.key) and not work.prune_adopted
        ]
        created = {row.release for row in placed if row.origin == "Created" and shows_install(row.key)}
        living = {row.release for row in adopted if row.from_helm or row.release not in created}
        if releases := frozenset(row.release for row in hooks if row.release):
            others = self._with_releases(releases)[binding.member_id]
            living.update(release for id, release in others if id != binding.id)
        loose = [row.key for row in placed if not (row.release and events_in(row.key))]
        loose += binding.yielded or ()
        has_moved = any(not row.release for row in hooks) and self._other_placement(binding, loose)
        return [row for row in hooks if not (row.release in living if row.release else has_moved)]

    def _other_placement(self, binding: BindingRow, keys: Sequence[str]) -> StoredWork | None:
        """The work of a placement that has both one of these hooks and one of these plain objects on the member.

        Manifests that come from no chart have no release name to be known by.
        """
        hooks = frozenset(filter(events_in, keys))
        others = {id for id, _ in self._with_hooks(hooks)[binding.member_id] if id != binding.id} if hooks else set()
        if not others:
            return None
        sharing = select(BindingRow.work).join(ResourceRow, ResourceRow.binding_id == BindingRow.id)
        sharing = sharing.where(BindingRow.id.in_(others), ~BindingRow.withdrawn, among(ResourceRow.key, "keys"))
        sharing = sharing.where(ResourceRow.claims, ResourceRow.desired.is_not(None))
        if not binding.withdrawn:
            sharing = sharing.where(BindingRow.installed)
        return self._txn.scalar(sharing.limit(1), keys=list(filter(shows_install, keys)))


def _read_hooks(txn: Txn, member_ids: list[int], keys: frozenset[str]) -> Mapping[int, list[tuple[int, str]]]:
    found = defaultdict(list)
    for member_id, binding_id, key in txn.tuples(_HOOKS, members=member_ids, keys=list(keys)):
        found[member_id].append((binding_id, key))
    return found


def _read_releases(
    txn: Txn, member_ids: list[int], releases: frozenset[str]
) -> Mapping[int, list[tuple[int, str | None]]]:
    found = defaultdict(list)
    for member_id, binding_id, each in txn.tuples(_RELEASES, members=member_ids, releases=list(releases)):
        found[member_id].append((binding_id, each))
    return found


def _installed_releases(binding: BindingRow, placed: Sequence[Placed]) -> set[str]:
    """The releases of the last work that got past their pre-install hooks.

    A revision that changes only plain objects can keep the render in which they are at their first revision.
    """
    if not (binding.installed and binding.work):
        return set()
    unfinished = set(binding.work.new_releases if binding.applied_revision != binding.built_revision else ())
    unfinished.difference_update(row.release for row in placed if row.last_applied and shows_install(row.key))
    ordered = (each.name for each in binding.work.helm_releases or ())
    return {*ordered, *(row.release for row in placed if row.release and row.desired)} - unfinished


def _installing(revisions: Mapping[str, int], releases: Mapping[str, str], placed: Sequence[Placed]) -> list[str]:
    """The releases at their first revision, unless the placement had their objects already, as from plain files."""
    applied = (row for row in placed if row.last_applied and row.release not in revisions and shows_install(row.key))
    first = {release for release, number in revisions.items() if number == 1}
    return sorted(first.difference(releases.get(row.key) for row in applied)) if first else []
