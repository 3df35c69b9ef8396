"""Rendering again for the members whose render waits for Flux or Argo CD to let go of a release."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cache

from sqlalchemy import select

from fleet_api.models.charts import ReleaseSearch, ReleaseSearchResult
from fleet_api.reasons import Reason
from hub.features.charts.lookups import ANSWER_SECONDS
from hub.features.charts.members import load_facts
from hub.features.charts.revision import load_chart_revision
from hub.features.charts.takeover import search_for
from hub.features.members.requests import ask_and_wait
from hub.store.bindings import Transitions
from hub.store.database import Database
from hub.store.inventories import ITS_RENDER, Assignment, effective_labels, load_assignments
from hub.store.placements import lock_placement
from hub.store.revisions import find_revision
from hub.store.schema import BindingRow, PlacementRow, RenderRow
from hub.store.transaction import Txn

INTERVAL_SECONDS = 10.0
_WAITING = (
    select(BindingRow.id, RenderRow.search)
    .join(RenderRow, ITS_RENDER)
    .where(RenderRow.failure_reason == Reason.RELEASE_STILL_RECONCILED.value, ~BindingRow.withdrawn)
)


def recheck_reconcilers(database: Database, placement_id: int) -> float | None:
    """Asks the members that wait, if any, and returns in how many seconds to ask again."""
    if (searches := database.read(_load, placement_id)) is None:
        return None
    for answers in ask_and_wait(database, "ReleaseSearch", searches, ANSWER_SECONDS):
        if free := [
            name for name, each in answers.items() if not ReleaseSearchResult.model_validate_json(each).reconcilers
        ]:
            database.write(_render_again, placement_id, free)
    return INTERVAL_SECONDS


def _load(txn: Txn, placement_id: int) -> Mapping[str, ReleaseSearch] | None:
    """The question for each member that can be asked now. None if no member waits."""
    if not (waiting := dict(txn.tuples(_WAITING.where(BindingRow.placement_id == placement_id)))):
        return None
    placement = txn.one(PlacementRow.query().where(PlacementRow.id == placement_id))
    revision = cache(lambda number: load_chart_revision(txn, find_revision(txn, placement, number)))
    rows = _settled(txn, placement, waiting)
    facts, searches = load_facts(txn, [row.member for row in rows]), {}
    for row in (each for each in rows if facts[each.member].ready):
        releases = revision(row.revision).release_names(effective_labels(row.assigned_labels, row.member_labels))
        searches[row.member] = waiting[row.id] or search_for(revision(row.revision), releases)
    return searches


def _render_again(txn: Txn, placement_id: int, members: Sequence[str]) -> None:
    if (placement := lock_placement(txn, placement_id)) is None:
        return
    transitions = Transitions(txn)
    for row in _settled(txn, placement, dict(txn.tuples(_WAITING.where(BindingRow.placement_id == placement_id)))):
        if row.member in members:
            transitions.await_render(row)
    transitions.save()
    txn.enqueue("placement", [placement_id])


def _settled(txn: Txn, placement: PlacementRow, waiting: Container[int]) -> list[Assignment]:
    """Those of these bindings for which no other render is on its way."""
    return [row for row in load_assignments(txn, placement) if row.id in waiting and not row.render_wanted]
