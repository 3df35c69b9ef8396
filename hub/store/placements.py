"""Finding a placement with its spec and approvals, and giving it a new generation."""

from __future__ import annotations

from threading import Lock

import orjson
from cachetools import LRUCache, cached
from sqlalchemy import bindparam, exists, or_, select

from fleet_api.base import LENIENT
from fleet_api.models.placements import Approval
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.selectors import LabelSelector
from fleet_api.spec.strategy import Confirm
from hub.decisions.rollout.removals import confirm_setting
from hub.errors import NotFoundError
from hub.store import blobs
from hub.store.queue import REPLANNING
from hub.store.rows import Values, view_of
from hub.store.schema import ApprovalRow, PlacementRow, QueueRow, RevisionRow
from hub.store.transaction import Txn

_NAMED = PlacementRow.query().where(PlacementRow.name == bindparam("name"))
_LOCK_NAMED = _NAMED.with_for_update(key_share=True)
_LOCK = PlacementRow.query().where(PlacementRow.id == bindparam("id")).with_for_update(key_share=True)
ITS_LATEST_REVISION = (RevisionRow.placement_id == PlacementRow.id) & (RevisionRow.number == PlacementRow.revision)
IS_UNPLANNED = or_(
    PlacementRow.observed_generation != PlacementRow.generation,
    exists().where(QueueRow.kind == "placement", QueueRow.id == PlacementRow.id, REPLANNING),
)
default_confirm: Confirm | None = None
"""The hub's own `confirm`, for placements that set none. The hub and the worker set it as they start."""


def placement_or_none(txn: Txn, name: str, *, lock: bool = False) -> PlacementRow | None:
    return txn.row(_LOCK_NAMED if lock else _NAMED, name=name)


def find_placement(txn: Txn, name: str, *, lock: bool = False) -> PlacementRow:
    row = placement_or_none(txn, name, lock=lock)
    if lock:
        # While this waited for the lock, the placement may have left a private caller's limits.
        txn.refresh_readable()
    if row is None or not is_readable(txn, name):
        raise NotFoundError(f"There is no placement named {name}. See fleethub list.")
    return row


def matching_placements(txn: Txn, selector: str) -> dict[int, str]:
    """Returns the names of the placements that a label selector matches, by id. A bad selector raises InputError."""
    wanted, every = LabelSelector.parse(selector), select(PlacementRow.id, PlacementRow.name, PlacementRow.labels)
    return {id: name for id, name, labels in txn.tuples(every) if wanted.matches(labels or {})}


def is_readable(txn: Txn, name: str) -> bool:
    """Whether the caller may read this placement, which is known to exist."""
    return txn.readable is None or placement_or_none(txn, name) is not None


def lock_placement(txn: Txn, id: int) -> PlacementRow | None:
    return txn.row(_LOCK, id=id)


@cached(LRUCache(256), key=lambda txn, digest: digest, lock=Lock())
def load_spec(txn: Txn, digest: str) -> PlacementSpec:
    """Returns the spec that is stored under a digest. The result is cached and shared, so copy it to change it."""
    return PlacementSpec.model_validate(orjson.loads(blobs.read(txn, [digest])[digest]), context=LENIENT)


def confirm_of(placement: PlacementRow, spec: PlacementSpec) -> Confirm | None:
    """Which removals wait for a person. None is the default: large ones that are a side effect."""
    return confirm_setting(spec.strategy.delete_strategy.confirm, placement.confirm, default_confirm)


def has_waiting_change(placement: PlacementRow) -> bool:
    return placement.awaits_change_until is not None and placement.observed_generation != placement.generation


def next_generation(txn: Txn, placement: PlacementRow, spec: PlacementSpec, changes: Values) -> PlacementRow:
    """Change the locked placement, and have it planned."""
    txn.enqueue("placement", [placement.id], replan=True)
    changes = {**changes, PlacementRow.spec: blobs.put_value(txn, spec.to_json()), PlacementRow.wants_members: True}
    changes[PlacementRow.labels] = spec.labels
    # An earlier change that still waits for the rest of its commit or sync goes out with this one, but cut short.
    changes[PlacementRow.awaits_change_until] = txn.now if has_waiting_change(placement) else None
    return txn.change(PlacementRow, placement.id, {**changes, PlacementRow.generation: placement.generation + 1})


def list_approvals(txn: Txn, placement: PlacementRow, number: int | None = None) -> list[Approval]:
    """Returns the approvals of a revision, by default the latest, oldest first."""
    current = ApprovalRow.placement_id == placement.id, ApprovalRow.revision == (number or placement.revision)
    rows = txn.rows(ApprovalRow.query().where(*current).order_by(ApprovalRow.approved_at))
    return [view_of(Approval, row, when=row.gate) for row in rows]
