"""Placements and their bindings as the API shows them."""

from __future__ import annotations

import heapq

from sqlalchemy import case, select

from fleet_api.base import Page
from fleet_api.models.placements import (
    Approval,
    Binding,
    BindingState,
    Metadata,
    Placement,
    PlacementStatus,
    PlacementSummary,
    StatusSummary,
)
from hub.rendering.masking import mask_spec
from hub.rollout.memory import Memory
from hub.services.access.caller import Caller
from hub.services.members.presence import find_member, silence_cutoff
from hub.services.operations.failing import first_failures
from hub.services.paging import Window, page_by
from hub.services.placements.bindings import BINDINGS, Standing, binding_view, load_standings
from hub.services.placements.lookup import find_placement, load_spec, require_control
from hub.services.placements.removals import held_removal
from hub.services.placements.status import summarize
from hub.store.schema import approvals, bindings, placements
from hub.store.transaction import Record, Txn

_SHOWN = 100
URGENCY = ("Failed", "Unknown", "Withdrawing", "Applying", "Applied", "Waiting", "Available")
# The summary is the placement task's, and so says nothing of what that task has yet to see.
STORED_PHASE = case(
    (placements.c.task_error.is_not(None), "Failed"),
    (placements.c.deleted_at.is_not(None), "Deleting"),
    (placements.c.observed_generation != placements.c.generation, "Pending"),
    else_=placements.c.summary["phase"].as_string(),
)


def get_placement(txn: Txn, name: str, *, reveal_to: Caller | None = None) -> Placement:
    """Override values that may reach a Secret are masked, unless `reveal_to` is a caller who could replace them."""
    placement = find_placement(txn, name)
    if reveal_to:
        require_control(txn, reveal_to, placement)
    return placement_view(txn, placement, show_secrets=reveal_to is not None)


def placement_view(txn: Txn, placement: Record, *, show_secrets: bool) -> Placement:
    spec = load_spec(txn, placement.spec)
    standings = load_standings(txn, placement.id, silence_cutoff(txn))
    summary = summarize(placement, standings, txn.now)
    if spec.strategy.stages:
        summary.rollout.approvals = current_approvals(txn, placement)
    if summary.held_removal:
        summary.held_removal = held_removal(placement)
    first = heapq.nsmallest(_SHOWN, standings, key=lambda each: (URGENCY.index(each.state), each.row.member))
    status = PlacementStatus(
        **dict(summary),
        failed_placements=first_failures(txn, placement.name, _SHOWN) if summary.failed_placement_count else [],
        members=[binding_view(each, placement.name, placement.observed_generation) for each in first],
    )
    return Placement(metadata=_metadata(placement), spec=spec if show_secrets else mask_spec(spec), status=status)


def list_placements(txn: Txn, window: Window) -> Page[PlacementSummary]:
    rows, cursor = page_by(txn, select(placements), placements.c.name, window)
    items = [PlacementSummary(metadata=_metadata(row), status=stored_summary(txn, row)) for row in rows]
    return Page[PlacementSummary](items=items, next=cursor)


def stored_summary(txn: Txn, placement: Record) -> StatusSummary:
    if placement.observed_generation == placement.generation and not placement.task_error:
        return StatusSummary.model_validate(placement.summary)
    return summarize(placement, load_standings(txn, placement.id, silence_cutoff(txn)), txn.now)


def _metadata(placement: Record) -> Metadata:
    return Metadata(
        name=placement.name,
        generation=placement.generation,
        creation_timestamp=placement.created_at,
        deletion_timestamp=placement.deleted_at,
        paused=placement.paused,
    )


def list_approvals(txn: Txn, placement: Record) -> list[Approval]:
    """Those for the current revision."""
    current = approvals.c.placement_id == placement.id, approvals.c.revision == placement.revision
    rows = txn.all(select(approvals, approvals.c.gate.label("when")).where(*current).order_by(approvals.c.approved_at))
    return [Approval.model_validate(row._mapping) for row in rows]


def current_approvals(txn: Txn, placement: Record) -> list[Approval]:
    """Without those that are older than a relabel which is waiting."""
    stale = Memory.recall(placement.rollout_memory, placement.revision).stale_approvals
    given = list_approvals(txn, placement)
    return [each for each in given if stale.get(f"{each.stage}/{each.when}") != each.approved_at.timestamp()]


def list_bindings(txn: Txn, name: str, window: Window, state: BindingState | None = None) -> Page[Binding]:
    placement = find_placement(txn, name)
    standings = load_standings(txn, placement.id, silence_cutoff(txn))
    wanted = [each for each in standings if state in (None, each.state) and each.row.member > (window.cursor or "")]
    shown = heapq.nsmallest(window.limit, wanted, key=lambda each: each.row.member)
    items = [binding_view(each, name, placement.observed_generation) for each in shown]
    return Page[Binding](items=items, next=items[-1].cluster_name if len(wanted) > window.limit else None)


def list_member_bindings(txn: Txn, member: str, window: Window) -> Page[Binding]:
    query = BINDINGS.join(placements).add_columns(placements.c.observed_generation.label("planned"))
    query = query.where(bindings.c.member_id == find_member(txn, member).id)
    rows, cursor = page_by(txn, query, placements.c.name, window)
    items = [binding_view(Standing.of(row, silence_cutoff(txn)), row.page_key, row.planned) for row in rows]
    return Page[Binding](items=items, next=cursor)
