"""Placements and their bindings as the API shows them."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, select

from fleet_api.base import Page
from fleet_api.models.placements import (
    Approval,
    Binding,
    BindingState,
    EarlierOutcome,
    Metadata,
    Phase,
    Placement,
    PlacementStatus,
    PlacementSummary,
    StatusSummary,
)
from hub.decisions.revisions.masking import mask_spec
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES
from hub.decisions.status.bindings import BINDING_STATES_BY_URGENCY, BindingStatus
from hub.decisions.status.placements import overriding_phase, summarize
from hub.features.access.approvals import is_restricted
from hub.features.access.commits import newest_commit
from hub.features.access.control import require_control
from hub.features.failures.instances import first_failures
from hub.features.placements.reviews import review_id
from hub.features.removals.successors import is_blocked_for_now
from hub.principal import Principal
from hub.store.bindings import binding_statuses, binding_statuses_where
from hub.store.members import find_member, silence_cutoff
from hub.store.paging import Window, page_by
from hub.store.placement_cache import PlacementCache
from hub.store.placements import confirm_of, find_placement, list_approvals, load_spec, matching_placements
from hub.store.repositories import managed_by
from hub.store.revisions import find_revision
from hub.store.rows import Projection, computed, outer, view_of
from hub.store.schema import BindingRow, PlacementRow, RevisionRow
from hub.store.secret_values import secret_values_of
from hub.store.transaction import Txn

_SHOWN = 100
_EARLIER_OUTCOMES = (
    select(RevisionRow.number, RevisionRow.outcome, RevisionRow.message)
    .where(RevisionRow.placement_id == bindparam("id"), RevisionRow.number < bindparam("latest"))
    .where(RevisionRow.outcome != "Rolling", RevisionRow.outcome != "Superseded")
    .order_by(RevisionRow.number.desc())
    .limit(20)
)


class ListedRow(Projection):
    id = PlacementRow.id
    name = PlacementRow.name
    generation = PlacementRow.generation
    observed_generation = PlacementRow.observed_generation
    deleted_at = PlacementRow.deleted_at
    task_error = PlacementRow.task_error
    stored_phase = computed(PlacementRow.summary["phase"].as_string())
    rolled_back = outer(computed(PlacementRow.summary["rollout", "rollback", "automatic"].as_boolean()))
    first_suspended = outer(computed(PlacementRow.summary["suspensions", 0, "clusterName"].as_string()))


class ListedPhase(NamedTuple):
    id: int
    name: str
    phase: Phase
    rolled_back: bool
    """Its latest revision is an automatic rollback."""
    suspended: bool


class NamedBinding(NamedTuple):
    status: BindingStatus
    placement: str
    generation: int

    def view(self) -> Binding:
        return self.status.view(self.placement, self.generation)


def get_placement(txn: Txn, name: str, *, reveal_to: Principal | None = None) -> Placement:
    """The placement, with override values that may reach a Secret masked unless `reveal_to` could replace them."""
    placement = find_placement(txn, name)
    if reveal_to:
        require_control(txn, reveal_to, placement)
    return placement_view(txn, placement, show_secrets=reveal_to is not None)


def placement_view(txn: Txn, placement: PlacementRow, *, show_secrets: bool = False) -> Placement:
    spec, bindings = load_spec(txn, placement.spec), binding_statuses(txn, placement.id, silence_cutoff(txn))
    summary = summarize(placement, bindings, txn.now)
    summary.stuck = summary.stuck and not is_blocked_for_now(txn, placement)
    if spec.strategy.stages:
        summary.rollout.approvals = current_approvals(txn, placement)
    first = heapq.nsmallest(_SHOWN, bindings, key=lambda b: (BINDING_STATES_BY_URGENCY.index(b.state), b.row.member))
    confirm = confirm_of(placement, spec)
    followed = find_revision(txn, placement) if placement.repository else None
    status = PlacementStatus(
        **dict(summary),
        failed_placements=first_failures(txn, placement.id, _SHOWN) if summary.failed_placement_count else [],
        members=[each.view(placement.name, placement.observed_generation) for each in first],
        earlier_outcomes=_earlier_outcomes(txn, placement) if placement.revision > 1 else [],
        evicted=placement.evicted or [],
        repository=managed_by(txn, placement, confirm, restricted=is_restricted(spec.strategy)),
        commit=newest_commit(txn, followed) if followed else None,
        new_versions=(followed and followed.new_versions) or [],
        confirm=confirm,
    )
    is_frozen = any(hold.freeze for hold in summary.rollout.holds)
    if placement.paused or is_frozen or any(stage.gate for stage in summary.rollout.stages):
        status.review_id = review_id(txn, placement)
    if not show_secrets:
        spec = mask_spec(spec, secret_values_of(txn, placement.id) if spec.overrides else NO_SECRET_VALUES)
    return Placement(metadata=_metadata(placement), spec=spec, status=status)


def _earlier_outcomes(txn: Txn, placement: PlacementRow) -> list[EarlierOutcome]:
    rows = txn.tuples(_EARLIER_OUTCOMES, id=placement.id, latest=placement.revision)
    return [EarlierOutcome(revision=number, outcome=outcome, message=message) for number, outcome, message in rows]


def list_placements(txn: Txn, window: Window, selector: str | None = None) -> Page[PlacementSummary]:
    matching = [PlacementRow.id.in_(matching_placements(txn, selector))] if selector else []
    rows, cursor = page_by(txn, PlacementRow.query().where(*matching), PlacementRow.name, window)
    items = [PlacementSummary(metadata=_metadata(row), status=listed_summary(txn, row)) for row in rows]
    return Page[PlacementSummary](items=items, next=cursor)


def listed_summary(txn: Txn, placement: PlacementRow) -> StatusSummary:
    if overriding_phase(placement) is None:
        return placement.summary
    return summarize(placement, binding_statuses(txn, placement.id, silence_cutoff(txn)), txn.now)


def read_phases(txn: Txn, ids: Sequence[int]) -> dict[int, ListedPhase]:
    rows = txn.rows(ListedRow.query().where(PlacementRow.id.in_(ids)))
    return {
        row.id: ListedPhase(
            row.id,
            row.name,
            overriding_phase(row) or row.stored_phase,
            bool(row.rolled_back),
            bool(row.first_suspended),
        )
        for row in rows
    }


_phases = PlacementCache(read_phases)


def listed_phases(txn: Txn) -> list[ListedPhase]:
    return _phases.values(txn)


def _metadata(row: PlacementRow) -> Metadata:
    return view_of(
        Metadata, row, creation_timestamp=row.created_at, deletion_timestamp=row.deleted_at, labels=row.labels or {}
    )


def current_approvals(txn: Txn, placement: PlacementRow) -> list[Approval]:
    """The latest revision's approvals, except those that are older than a relabel which waits to be rolled out."""
    stale = placement.rollout_state.for_revision(placement.revision).stale_approvals
    approvals = list_approvals(txn, placement)
    return [each for each in approvals if stale.get(f"{each.stage}/{each.when}") != each.approved_at.timestamp()]


def bindings_of_placement(txn: Txn, name: str) -> dict[str, NamedBinding]:
    """The placement's bindings, by the name of their member."""
    placement = find_placement(txn, name)
    found = binding_statuses(txn, placement.id, silence_cutoff(txn))
    return {each.row.member: NamedBinding(each, name, placement.observed_generation) for each in found}


def bindings_of_member(txn: Txn, name: str) -> dict[str, NamedBinding]:
    """The member's bindings, by the name of their placement."""
    own = BindingRow.member_id == find_member(txn, name).id
    named = select(BindingRow.id, PlacementRow.name, PlacementRow.observed_generation).join_from(
        BindingRow, PlacementRow
    )
    found = {each.row.id: each for each in binding_statuses_where(txn, own, heard_since=silence_cutoff(txn))}
    return {name: NamedBinding(found[id], name, generation) for id, name, generation in txn.tuples(named.where(own))}


def page_of(bindings: dict[str, NamedBinding], window: Window, state: BindingState | None = None) -> Page[Binding]:
    after = window.cursor or ""
    names = sorted(name for name, each in bindings.items() if name > after and state in (None, each.status.state))
    items = [bindings[name].view() for name in names[: window.limit]]
    return Page[Binding](items=items, next=names[window.limit - 1] if len(names) > window.limit else None)
