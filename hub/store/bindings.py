"""The one owner of bindings: reading their status, and every transition that they make. See docs/bindings.md."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Protocol

from sqlalchemy import ColumnElement, bindparam, delete, exists, select, tuple_, update
from sqlalchemy.orm import InstrumentedAttribute

from fleet_api.protocol import Report
from fleet_api.reasons import BUILD_FAILURES, Reason
from fleet_api.wording import without_nul
from hub import metrics
from hub.decisions.status.bindings import BindingFacts, BindingStatus, Deselection
from hub.decisions.status.suspensions import StoredSuspension
from hub.store.members import FEW_MEMBERS, WithLease
from hub.store.resources import ResourceCounts
from hub.store.rows import Values, values_of
from hub.store.schema import BindingRow, DependencyRow, LeaseRow, MemberRow, PlacementRow, RenderRow, StoredWork
from hub.store.sets import NumbersById, among
from hub.store.transaction import Increments, Txn

_OF_MEMBER = {"member": MemberRow.name, "draining": MemberRow.draining, "removing": MemberRow.removing}
_JOINED = _OF_MEMBER | {column.name: column for column in WithLease.columns()}
_FACTS = select(*(_JOINED[name] if name in _JOINED else getattr(BindingRow, name) for name in BindingFacts._fields))
_FACTS = _FACTS.join_from(BindingRow, MemberRow).join_from(MemberRow, LeaseRow)
_OF_PLACEMENT = _FACTS.where(BindingRow.placement_id == bindparam("placement_id"))
_VERSIONS = NumbersById("versions")
_UNCHANGED = tuple_(BindingRow.id, BindingRow.desired_version).in_(select(_VERSIONS.id, _VERSIONS.number))
_UNBIND = delete(BindingRow.__table__).where(_UNCHANGED, BindingRow.withdrawn).returning(BindingRow.id)
_HAS_BINDING = exists().where(BindingRow.placement_id == PlacementRow.id)
_EMPTIED = select(PlacementRow.id).where(among(PlacementRow.id, "ids"), ~_HAS_BINDING)
_NO_FAILURE: Values = dict.fromkeys(
    [BindingRow.error, BindingRow.failure_reason, BindingRow.failure_group, BindingRow.failing_since]
)


def binding_statuses(txn: Txn, placement_id: int, heard_since: float = 0) -> list[BindingStatus]:
    rows = txn.tuples(_OF_PLACEMENT, placement_id=placement_id)
    return [BindingStatus.of(BindingFacts._make(row), heard_since) for row in rows]


def binding_statuses_where(txn: Txn, *where: ColumnElement[bool], heard_since: float = 0) -> list[BindingStatus]:
    """Returns the status of each binding that meets the conditions, which may name the placement's columns too."""
    rows = txn.tuples(_FACTS.join_from(BindingRow, PlacementRow).where(*where))
    return [BindingStatus.of(BindingFacts._make(row), heard_since) for row in rows]


def lock_bindings(txn: Txn, placement_id: int) -> None:
    own = select(BindingRow.id).where(BindingRow.placement_id == placement_id)
    txn.scalars(own.order_by(BindingRow.id).with_for_update(key_share=True))


def failure_group(reason: str, cause: str) -> str:
    return hashlib.sha256(f"{reason}\n{cause}".encode()).hexdigest()[:10]


class _Binding(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def member_id(self) -> int: ...


class Transitions:
    """Gathers transitions, and saves them together. The bindings are locked in the order of their ids."""

    def __init__(self, txn: Txn) -> None:
        self._txn = txn
        self._changes: dict[int, Values] = defaultdict(dict)
        self._to_build: dict[int, int] = {}
        # Raised in SQL, since some who raise them hold the placement's lock and others the member's.
        self._increments: dict[int, Increments] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._changes)

    def save(self) -> None:
        if len(self._changes) > 1:
            self._txn.lock_rows(BindingRow, self._changes)
        self._txn.update_guarded(BindingRow, self._changes, self._increments)
        ready = {member for id, member in self._to_build.items() if not self._changes[id].get(BindingRow.render_wanted)}
        self._txn.enqueue("member", ready, can_wait=len(ready) > FEW_MEMBERS)

    def _set(self, id: int, values: Values) -> None:
        self._changes[id] = {**self._changes[id], **values}

    def _raise(self, id: int, counter: InstrumentedAttribute[int]) -> None:
        self._increments[id] = {**self._increments[id], counter: 1}

    def _desire(self, binding: _Binding, values: Values) -> None:
        """A change to what the member should have, from which the member task has to build new work."""
        self._set(binding.id, values)
        self._raise(binding.id, BindingRow.desired_version)
        self._to_build[binding.id] = binding.member_id

    # With the placement's lock.

    def reselect(self, binding: _Binding, deselected_by: Deselection | None, weight: int | None) -> None:
        self._set(binding.id, {BindingRow.deselected_by: deselected_by, BindingRow.weight: weight})
        if deselected_by is None:
            self._set(binding.id, {BindingRow.yielded: None})

    def wait(self, binding: _Binding, dependency: str | None, *, relabelled: bool) -> None:
        self._set(binding.id, {BindingRow.waits_for: dependency, BindingRow.relabelled: relabelled})

    def deliver(self, binding: _Binding) -> None:
        """What it depends on is available on its rebuilt member, so its work may follow."""
        self._desire(binding, {BindingRow.awaits_dependencies: False})

    def hold(self, binding: _Binding, cause: str | None) -> None:
        self._set(binding.id, {BindingRow.held_by: cause})

    def assign(self, binding: _Binding, revision: int, labels: Mapping[str, str] | None) -> None:
        self._desire(binding, {BindingRow.revision: revision, BindingRow.assigned_at: self._txn.now})
        self._set(binding.id, {BindingRow.render_wanted: None})
        self._set(binding.id, {BindingRow.labels: labels, BindingRow.withdrawn: False, BindingRow.abandon: False})

    def await_render(self, binding: _Binding) -> None:
        """The member keeps its work until the chart task has rendered its charts, and `accept_render` has followed."""
        self._desire(binding, {BindingRow.render_wanted: self._txn.now})

    def accept_render(self, binding: _Binding) -> None:
        self._desire(binding, {BindingRow.render_wanted: None})

    def record_keys(self, binding: _Binding, digest: str | None) -> None:
        self._set(binding.id, {BindingRow.chart_keys: digest})

    def resize(self, binding: _Binding, replicas: Mapping[str, int]) -> None:
        self._desire(binding, {BindingRow.replicas: replicas})

    def retain(self, binding: _Binding, keys: Collection[str]) -> None:
        self._desire(binding, {BindingRow.retained: sorted(keys) or None})

    def yield_objects(self, binding: _Binding, keys: Collection[str], *, to_blocked_claim: bool) -> None:
        """Lets any other placement that claims one of these objects have it."""
        self._set(binding.id, {BindingRow.yielded: sorted(keys) or None})
        if to_blocked_claim:
            # The member task settles claims as it builds.
            self.rebuild(binding)

    def withdraw(self, binding: BindingFacts, *, abandon: bool = False) -> None:
        self._desire(binding, {BindingRow.withdrawn: True, BindingRow.abandon: abandon, BindingRow.retained: None})
        self._set(binding.id, {BindingRow.deselected_by: binding.deselected_by or "Policy"})
        self._set(binding.id, {BindingRow.render_wanted: None, BindingRow.chart_keys: None})
        self._set(binding.id, {BindingRow.awaits_dependencies: False, BindingRow.suspension: None})
        self._set(binding.id, {BindingRow.restarts_due: None, BindingRow.restarts: None})
        if not binding.withdrawn:
            self._set(binding.id, {BindingRow.skip_delete_hooks: False})

    def rebuild(self, binding: _Binding) -> None:
        """Has the same work built again, with the present times of the placement's strategy."""
        self._desire(binding, {})

    def retry(self, binding: _Binding, *, whole: bool, skip_delete_hooks: bool) -> None:
        """Sends the work again. The agent retries the resources whose own counts have risen or, with `whole`, all."""
        self._desire(binding, {BindingRow.assigned_at: self._txn.now})
        if skip_delete_hooks:
            self._set(binding.id, {BindingRow.skip_delete_hooks: True})
        if whole:
            self._raise(binding.id, BindingRow.retry)

    def time_suspension(self, binding: _Binding, suspension: StoredSuspension) -> None:
        """Changes the end or the reason of the suspension that it has."""
        self._set(binding.id, {BindingRow.suspension: suspension})

    def resume(self, binding: _Binding) -> None:
        """Its agent learns of this with the next work, and so never writes what has been replaced meanwhile."""
        self._desire(binding, {BindingRow.suspension: None})

    def await_restart(self, binding: _Binding, keys: Collection[str]) -> None:
        self._set(binding.id, {BindingRow.restarts_due: sorted(keys) or None})

    def restart(self, binding: BindingFacts) -> None:
        time = datetime.fromtimestamp(self._txn.now, UTC).isoformat(timespec="milliseconds")
        restarts = (binding.restarts or {}) | dict.fromkeys(binding.restarts_due or (), time)
        self._desire(binding, {BindingRow.restarts: restarts, BindingRow.restarts_due: None})

    def end_restart(self, binding: _Binding) -> None:
        self._set(binding.id, {BindingRow.restarts: None})

    # With both locks.

    def suspend(self, binding: BindingRow, suspension: StoredSuspension) -> None:
        """Marks the work that the member has, so that this waits for no build or render. `publish` has to follow."""
        work = binding.work and binding.work.model_copy(update={"suspended": True})
        self._set(binding.id, {BindingRow.suspension: suspension, BindingRow.work: work})

    # With the member's lock.

    def built(self, binding: BindingRow, work: StoredWork) -> None:
        self._set(binding.id, {**_NO_FAILURE, BindingRow.built_version: binding.desired_version})
        self._set(binding.id, {BindingRow.work: work, BindingRow.built_revision: work.revision})

    def publish(self, counts: ResourceCounts, cursor: int) -> None:
        """Records a new generation of the binding's work, of which nothing is known until the agent reports."""
        self._set(counts.id, {**values_of(BindingRow, counts), BindingRow.cursor: cursor})
        self._set(counts.id, {BindingRow.applied_since: None, BindingRow.available_since: None})
        self._raise(counts.id, BindingRow.generation)

    def recount(self, counts: ResourceCounts) -> None:
        self._set(counts.id, values_of(BindingRow, counts))

    def fail(self, binding: BindingRow, reason: Reason, message: str, cause: str) -> None:
        """Records a failure of the whole binding. The member keeps the work that it has."""
        group = failure_group(reason, cause)
        since = binding.failing_since if group == binding.failure_group else self._txn.now
        error = without_nul(message)
        self._set(binding.id, {BindingRow.error: error, BindingRow.failure_reason: reason.value})
        self._set(binding.id, {BindingRow.failure_group: group, BindingRow.failing_since: since})
        if reason in BUILD_FAILURES:
            self._set(binding.id, {BindingRow.built_version: binding.desired_version})
        self._txn.enqueue("placement", [binding.placement_id], urgent=False)

    def reported(self, binding: BindingRow, report: Report, counts: ResourceCounts, *, installed: bool) -> None:
        now = self._txn.now
        applied, available = (each == counts.resource_count for each in (counts.applied_count, counts.available_count))
        if binding.work and binding.work.suspended:
            applied = available = False
        summary: Values = {
            **values_of(BindingRow, counts),
            **(_NO_FAILURE if binding.failure_reason == Reason.REPORT_REJECTED else {}),
            BindingRow.observed_generation: binding.generation,
            BindingRow.applied_since: (binding.applied_since or now) if applied else None,
            BindingRow.available_since: (binding.available_since or now) if available else None,
        }
        self._set(binding.id, {**summary, BindingRow.sequence: report.sequence, BindingRow.step: report.step})
        self._set(binding.id, {BindingRow.installed: binding.installed or installed})
        new_revision = binding.revision == binding.built_revision != binding.applied_revision
        if applied and new_revision and not binding.withdrawn:
            self._set(binding.id, {BindingRow.applied_revision: binding.revision})
            metrics.PROPAGATION_SECONDS.observe(max(now - binding.assigned_at, 0))
        # Mere progress changes nothing for the rollout.
        progress = {BindingRow.resource_count, BindingRow.applied_count, BindingRow.available_count}
        changed = {column for column, value in summary.items() if getattr(binding, column.key) != value} - progress
        if binding.restarts or (changed if counts.failed_count else changed - {BindingRow.note}):
            has_trouble = binding.failed_count or counts.failed_count or binding.error or binding.suspension
            as_planned = not (has_trouble or binding.restarts or binding.available_since)
            self._txn.enqueue("placement", [binding.placement_id], urgent=False, can_wait=as_planned)


def bind(txn: Txn, placement_id: int, weights: Mapping[int, int | None]) -> None:
    """Select these members, by id. They get nothing until the rollout assigns them a revision."""
    new: Values = {BindingRow.placement_id: placement_id, BindingRow.created_at: txn.now}
    txn.insert(BindingRow, [{**new, BindingRow.member_id: id, BindingRow.weight: each} for id, each in weights.items()])


def install_again(txn: Txn, member_id: int) -> None:
    """Has hooks run and charts rendered anew, because another cluster has taken the member's place."""
    works = txn.tuples(select(BindingRow.id, BindingRow.work).where(BindingRow.member_id == member_id))
    unrun = {id: work.model_copy(update={"run": ""}) for id, work in works if work}
    txn.update(BindingRow, {id: {BindingRow.work: work, BindingRow.installed: False} for id, work in unrun.items()})
    rendered = BindingRow.member_id == member_id, BindingRow.chart_keys.is_not(None)
    txn.execute(update(BindingRow).where(*rendered, ~BindingRow.withdrawn).values({BindingRow.render_wanted: txn.now}))
    own = select(BindingRow.id).where(BindingRow.member_id == member_id)
    txn.execute(delete(RenderRow).where(RenderRow.binding_id.in_(own)))
    dependent = BindingRow.placement_id.in_(select(DependencyRow.placement_id)), BindingRow.revision.is_not(None)
    placed = update(BindingRow).where(BindingRow.member_id == member_id, *dependent, ~BindingRow.withdrawn)
    txn.execute(placed.values({BindingRow.awaits_dependencies: True}))
    build_again(txn, member_id)


def build_again(txn: Txn, member_id: int, *where: ColumnElement[bool]) -> None:
    assigned = update(BindingRow).where(BindingRow.member_id == member_id, BindingRow.revision.is_not(None), *where)
    txn.execute(assigned.values({BindingRow.desired_version: BindingRow.desired_version + 1}))
    txn.enqueue("member", [member_id], replan=True)


def unbind(txn: Txn, bindings: Sequence[BindingRow]) -> set[int]:
    """Remove withdrawn bindings, except those that the rollout has just assigned a revision. Returns their ids."""
    versions = {each.id: each.desired_version for each in bindings}
    removed = set(txn.scalars(_UNBIND, versions=versions)) if versions else set()
    left = [each for each in bindings if each.id in removed]
    txn.enqueue("placement", (each.placement_id for each in left), replan=True, urgent=False, can_wait=True)
    news = {each.placement_id for each in left if each.failed_count or each.error}
    news.update(txn.scalars(_EMPTIED, ids=list({each.placement_id for each in left})) if left else ())
    txn.enqueue("placement", news, urgent=False)
    return removed
