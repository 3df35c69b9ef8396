"""Summing a binding's placed resources up into the binding."""

from __future__ import annotations

from typing import Any

from sqlalchemy import bindparam, func, select

from fleet_api.reasons import Reason
from hub.store.schema import resources
from hub.store.transaction import Txn

_r = resources.c
_failed = _r.reason.is_not(None)
_permanent = _r.reason.in_([bindparam(each.name, each.value) for each in Reason if each.permanent])
_TALLY = select(
    func.count().label("resource_count"),
    func.count().filter(_r.applied).label("applied_count"),
    func.count().filter(_r.available).label("available_count"),
    func.count().filter(_failed).label("failed_count"),
    func.count().filter(_failed, ~_r.applied).label("apply_failed_count"),
    func.count().filter(_r.untrackable).label("untrackable"),
    func.count().filter(_permanent).label("permanent"),
    # A tombstone can wait on the failed applies, so it gives no hope.
    func.count()
    .filter(_r.desired.is_not(None), _r.pending | (~_r.applied & ~func.coalesce(_permanent, False)))
    .label("hopeful"),
    func.coalesce(func.min(_r.note).filter(_failed), func.min(_r.note), "").label("note"),
).where(_r.binding_id == bindparam("binding_id"))


def tally(txn: Txn, binding_id: int) -> dict[str, Any]:
    """Values for the binding's columns."""
    sums = dict(txn.first(_TALLY, binding_id=binding_id)._mapping)
    permanent, hopeful = sums.pop("permanent"), sums.pop("hopeful")
    return {**sums, "untrackable": sums["untrackable"] > 0, "stuck": permanent > 0 and not hopeful}
