"""Bringing the placed resources of a batch of bindings in line with their new work, in a few statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial

from sqlalchemy import select, tuple_

from fleet_api.identity import Identity
from fleet_api.steps import events_in, scoped_key
from hub.decisions.revisions.charts import HelmObject
from hub.decisions.revisions.refs import ManifestRef
from hub.features.placements.member_task.hooks import becoming_hooks
from hub.store.resources import UNREPORTED, settle_claims
from hub.store.rows import Projection, Values
from hub.store.schema import BindingRow, MemberRow, ResourceRow, RevisionObjectRow, RevisionRow, StoredWork
from hub.store.sets import among
from hub.store.transaction import Txn


class Placed(Projection):
    id = ResourceRow.id
    binding_id = ResourceRow.binding_id
    key = ResourceRow.key
    version = ResourceRow.version
    desired = ResourceRow.desired
    last_applied = ResourceRow.last_applied
    unconfirmed = ResourceRow.unconfirmed
    step = ResourceRow.step
    release = ResourceRow.release
    from_helm = ResourceRow.from_helm
    from_crds = ResourceRow.from_crds
    origin = ResourceRow.origin
    reason = ResourceRow.reason
    pending = ResourceRow.pending


@dataclass(frozen=True)
class ChartObjects:
    """What a binding's render says of its objects, by key."""

    releases: Mapping[str, str] = field(default_factory=dict)
    crds: Container[str] = ()
    from_helm: Mapping[str, HelmObject] = field(default_factory=dict)
    """The objects that this work takes over from Helm. Each that is not desired gets a tombstone."""

    def columns(self, key: str, *, from_helm: bool = False) -> Values:
        taken = self.from_helm.get(key)
        release = self.releases.get(key) or (taken and taken.release)
        return {
            ResourceRow.release: release,
            ResourceRow.from_helm: bool(release and (taken or from_helm)),
            ResourceRow.from_crds: key in self.crds,
        }


# The same manifest, whose live object may have changed.
_UNSEEN: Values = {column: value for column, value in UNREPORTED.items() if column is not ResourceRow.desired_in}
_PLACED = Placed.query().where(among(ResourceRow.binding_id, "ids")).order_by(ResourceRow.id)
_OBJECTS = select(RevisionRow.placement_id, RevisionObjectRow.key).join_from(RevisionObjectRow, RevisionRow)
_OBJECTS = _OBJECTS.where(among(RevisionRow.placement_id, "placements"))
_EVER_KEPT = _OBJECTS.where(RevisionObjectRow.kept).correlate(None)
_HISTORY_OF_KEPT = (
    _OBJECTS.add_columns(RevisionObjectRow.kept)
    .where(tuple_(RevisionRow.placement_id, RevisionObjectRow.key).in_(_EVER_KEPT))
    .order_by(RevisionRow.number, RevisionObjectRow.kept)
)


class PlacedResources:
    """Gathers changes to the placed resources of some bindings, and saves them. Their members must be locked."""

    def __init__(self, txn: Txn, bindings: Sequence[BindingRow]) -> None:
        self._txn = txn
        self._placed = self._read([each.id for each in bindings if each.work])
        self._changes: dict[int, Values] = {}
        self._new: list[Values] = []
        self._changed_claims: dict[int, set[str]] = defaultdict(set)
        # Neither refers to this object, so its rows are freed with it and do not wait for the garbage collector.
        ever_kept = cache(partial(_ever_kept, txn, list({each.placement_id for each in bindings})))
        self._kept = cache(lambda placement_id, *kinds: _kept_on(ever_kept()[placement_id], kinds))

    def of(self, binding: BindingRow) -> Sequence[Placed]:
        return self._placed[binding.id]

    def give_up_claims(self, binding: BindingRow) -> None:
        """Let other placements have the objects of a binding that is being removed."""
        self._changed_claims[binding.member_id].update(row.key for row in self.of(binding))

    def match(
        self,
        member: MemberRow,
        binding: BindingRow,
        work: StoredWork,
        desired: Mapping[str, ManifestRef],
        charts: ChartObjects,
    ) -> None:
        """Make the binding's placed resources match `desired`, with a tombstone for each that is no longer wanted."""
        keys = self._changed_claims[member.id]
        may_gain_hooks = binding.work and work.ordered and not work.withdrawn
        placed = {row.key for row in self.of(binding)} if may_gain_hooks else set()
        if any(events_in(key) and key not in placed and Identity.parse(key).key in placed for key in desired if placed):
            keys |= becoming_hooks(self._txn, binding, work, desired)
            self._placed |= self._read([binding.id])
        claims, old = work.strategy.type != "ReportDiff", binding.work or work
        new_rules = (old.strategy, old.namespaced_only) != (work.strategy, work.namespaced_only)
        new_run = (old.run, old.withdrawn) != (work.run, work.withdrawn)
        retained = {scoped_key(key, member.cluster_kinds) for key in binding.retained or ()}
        is_resumed = old.suspended and not work.suspended
        restarted = dict((work.restarts or {}).items() - (old.restarts or {}).items())
        missing = dict(desired)
        # A new share of the replicas, a relabel, or a member that joins later does not put the revision on trial again.
        is_new_revision = binding.work is None or old.revision != work.revision or old.withdrawn
        on_trial = is_new_revision and not work.proven
        desired_in = work.revision if is_new_revision else None
        changed: Values = {ResourceRow.changed_in: work.revision, ResourceRow.changed_at: None} if on_trial else {}
        for row in self.of(binding):
            ref = missing.pop(row.key, None)
            if ref is None and row.desired and row.key in retained:
                ref = ManifestRef(row.version, row.desired, row.step)
            version, digest, step = ref or (row.version, None, row.step)
            is_hook = bool(events_in(row.key))
            if digest != row.desired or new_rules or (step or 0) != row.step or (is_hook and new_run):
                unconfirmed = row.desired if row.desired not in (None, digest, row.last_applied) else row.unconfirmed
                wanted = {
                    **UNREPORTED,
                    ResourceRow.version: version,
                    ResourceRow.desired: digest,
                    ResourceRow.desired_in: desired_in,
                    ResourceRow.step: step or 0,
                    ResourceRow.claims: claims and not is_hook,
                    ResourceRow.unconfirmed: None if is_hook else unconfirmed,
                }
                if digest not in (row.desired, None):
                    wanted |= changed
                if row.desired and not digest:
                    wanted[ResourceRow.keep] = row.key in self._kept(binding.placement_id, *member.cluster_kinds)
                self._changes[row.id] = wanted
                keys.add(row.key)
            elif is_resumed or row.key in restarted:
                self._changes[row.id] = _UNSEEN
            elif not row.pending and (row.reason or digest is None):
                # It counts as failing until the agent says otherwise, but it gets another chance.
                self._changes[row.id] = {ResourceRow.pending: True}
            if row.key in charts.releases and row.key in desired:
                columns = charts.columns(row.key, from_helm=row.from_helm)
                if any(getattr(row, column.key) != value for column, value in columns.items()):
                    self._changes[row.id] = {**self._changes.get(row.id, {}), **columns}
                    keys.add(row.key)
        owner = {
            ResourceRow.changed_in: work.revision if on_trial else None,
            ResourceRow.desired_in: desired_in,
            ResourceRow.binding_id: binding.id,
            ResourceRow.placement_id: binding.placement_id,
            ResourceRow.member_id: member.id,
        }
        self._new += (
            {**owner, **_new_resource(key, ref, claims), **charts.columns(key)} for key, ref in missing.items()
        )
        dropped = charts.from_helm.keys() - desired.keys() - {row.key for row in self.of(binding)}
        for key in sorted(dropped):
            new = _new_resource(key, ManifestRef(charts.from_helm[key].version, ""), claims)
            self._new.append({**owner, **new, **charts.columns(key), ResourceRow.desired: None})
        keys.update(missing, dropped, binding.yielded or ())

    def save(self) -> dict[int, int]:
        """Returns the member of each binding whose work has changed because a claim on an object has."""
        self._txn.update_guarded(ResourceRow, self._changes)
        self._txn.insert(ResourceRow, self._new)
        return settle_claims(self._txn, self._changed_claims)

    def _read(self, binding_ids: list[int]) -> defaultdict[int, list[Placed]]:
        placed = defaultdict(list)
        for row in self._txn.rows(_PLACED, ids=binding_ids) if binding_ids else ():
            placed[row.binding_id].append(row)
        return placed


def _ever_kept(txn: Txn, placement_ids: list[int]) -> defaultdict[int, dict[str, bool]]:
    """By placement and key, whether the newest manifest forbids pruning, for the objects of which any has."""
    newest: defaultdict[int, dict[str, bool]] = defaultdict(dict)
    for placement_id, key, kept in txn.tuples(_HISTORY_OF_KEPT, placements=placement_ids):
        newest[placement_id][key] = kept
    return newest


def _kept_on(ever_kept: Mapping[str, bool], cluster_kinds: Sequence[str]) -> set[str]:
    """The objects whose newest manifest forbids pruning. The member may never have been sent that one."""
    return {scoped_key(key, cluster_kinds) for key, kept in ever_kept.items() if kept}


@lru_cache(4096)
def _new_resource(key: str, ref: ManifestRef, claims: bool) -> Values:
    _, kind, namespace, name = Identity.parse(key)
    named = {ResourceRow.key: key, ResourceRow.kind: kind, ResourceRow.namespace: namespace, ResourceRow.name: name}
    stored = {ResourceRow.version: ref.version, ResourceRow.desired: ref.digest, ResourceRow.step: ref.step or 0}
    return {**named, **stored, ResourceRow.claims: claims and not events_in(key)}
