"""Finding out whether what `from` and `valuesFrom` read on a member has changed. A change goes through the rollout."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence

from cachetools import LRUCache
from sqlalchemy import select

from fleet_api.errors import InputError
from hub.decisions.revisions.refs import canonical
from hub.decisions.revisions.variables import query_for
from hub.features.charts.lookups import ask_members
from hub.features.charts.members import load_facts
from hub.features.charts.references import read_references
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.store.database import Database
from hub.store.inventories import Assignment, effective_labels, load_assignments
from hub.store.placements import load_spec, lock_placement
from hub.store.revisions import find_revision
from hub.store.schema import PlacementRow, RenderRow
from hub.store.transaction import Txn

INTERVAL_SECONDS = 30.0
# The chart task also runs for other reasons, as often as every second.
_last_read: LRUCache[int, float] = LRUCache(10_000)
_lock = threading.Lock()


def reread_references(database: Database, placement_id: int) -> float | None:
    """Marks the renders whose members now have other values. Returns when to look again, if the placement reads any."""
    with _lock:
        left = _last_read.get(placement_id, -INTERVAL_SECONDS) + INTERVAL_SECONDS - time.monotonic()
    if left > 0:
        return left
    revision, rows = database.read(_load, placement_id)
    if revision is None:
        return None
    with _lock:
        _last_read[placement_id] = time.monotonic()
    labels = {row.member: effective_labels(row.assigned_labels, row.member_labels) for row in rows}
    references = {member: found for member, each in labels.items() if (found := revision.references(each))}
    digests, queries = {}, {member: list(map(query_for, each)) for member, each in references.items()}
    for member, replies in ask_members(database, queries).items():
        try:
            read = read_references(references[member], revision.contents, labels[member], replies.__getitem__)
        except InputError:
            # An API server that fails for a moment is no reason to render again.
            continue
        digests[member] = database.digest_of(canonical(read))
    now = {
        row.id: None if digests[row.member] == row.read_digest else digests[row.member]
        for row in rows
        if row.member in digests
    }
    if changed := [row for row in rows if now.get(row.id, row.read_now) != row.read_now]:
        database.write(_save, placement_id, changed, now)
    return INTERVAL_SECONDS


def reread_soon(placement_id: int) -> None:
    """Has this process's next `reread_references` ask the members, however recent the last one was."""
    with _lock:
        _last_read.pop(placement_id, None)


def _load(txn: Txn, placement_id: int) -> tuple[ChartRevision | None, list[Assignment]]:
    placement = txn.row(PlacementRow.query().where(PlacementRow.id == placement_id, PlacementRow.deleted_at.is_(None)))
    if placement is None or not load_spec(txn, placement.spec).references:
        return None, []
    rendered = (row for row in load_assignments(txn, placement) if row.rendered_at and not row.render_wanted)
    rows = [row for row in rendered if row.revision == placement.revision and not row.withdrawn]
    facts = load_facts(txn, [row.member for row in rows])
    return load_chart_revision(txn, find_revision(txn, placement)), [row for row in rows if facts[row.member].ready]


def _save(txn: Txn, placement_id: int, rows: Sequence[Assignment], now: Mapping[int, str | None]) -> None:
    if lock_placement(txn, placement_id) is None:
        return
    columns = RenderRow.binding_id, RenderRow.revision, RenderRow.wanted_at
    found = txn.tuples(select(RenderRow.id, *columns).where(RenderRow.placement_id == placement_id))
    compared = {(row.id, row.revision, row.rendered_at) for row in rows}
    txn.update(RenderRow, {row[0]: {RenderRow.read_now: now[row[1]]} for row in found if row[1:] in compared})
    txn.enqueue("placement", [placement_id])
