"""Recording that a revision has been available on every selected member, which makes it a rollback target."""

from __future__ import annotations

from sqlalchemy import and_, bindparam, exists, func, select, update

from hub.store.schema import bindings, leases, members, revisions
from hub.store.transaction import Txn

_b = bindings.c
_UNPROVEN = (
    revisions.c.placement_id == bindparam("placement"),
    revisions.c.number == bindparam("revision"),
    revisions.c.outcome != "Available",
)
_SELECTED = _b.placement_id == bindparam("placement"), _b.leaving.is_(None)
# `Standing.available`, for a binding that has been given the revision.
_AVAILABLE = and_(
    func.coalesce(_b.revision, 0) == bindparam("revision"),
    _b.intent == _b.rendered_intent,
    _b.observed_generation == _b.generation,
    _b.available_since.is_not(None),
    _b.render_error.is_(None),
    ~_b.withdrawn,
    ~leases.c.silent,
    members.c.held.is_(None),
)
_LAGGARD = select(_b.id).select_from(bindings.join(members).join(leases)).where(*_SELECTED, ~_AVAILABLE)
_LOCK = select(revisions.c.id).where(*_UNPROVEN).with_for_update(key_share=True)
_RECORD = (
    update(revisions)
    .where(*_UNPROVEN, exists().where(*_SELECTED), ~_LAGGARD.exists())
    .values(outcome="Available", message="")
)


def lock_unproven(txn: Txn, placement_id: int, revision: int) -> bool:
    """Whether the revision has yet to be available everywhere. Call it before changing a binding.

    Without the lock, the last two reports could each miss the other's, and neither would record it.
    """
    return txn.scalar(_LOCK, placement=placement_id, revision=revision) is not None


def record_if_available(txn: Txn, placement_id: int, revision: int) -> None:
    txn.execute(_RECORD, {"placement": placement_id, "revision": revision})
