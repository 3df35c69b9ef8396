"""The freezes that hold a placement."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import bindparam, func, or_, select

from hub.decisions.rollout.holds import ActiveFreeze
from hub.store.rows import Projection, computed
from hub.store.schema import AllowanceRow, FreezeRow, PlacementRow
from hub.store.transaction import Txn

IN_FORCE = or_(FreezeRow.until.is_(None), FreezeRow.until > bindparam("now"))
_ALLOWANCE = select(func.max(AllowanceRow.id)).where(
    AllowanceRow.freeze_id == FreezeRow.id,
    AllowanceRow.placement_id == bindparam("placement_id"),
    AllowanceRow.generation == bindparam("generation"),
    ~AllowanceRow.used,
)


class _Freeze(Projection):
    name = FreezeRow.name
    selector = FreezeRow.selector
    until = FreezeRow.until
    reason = FreezeRow.reason
    author = FreezeRow.author
    allowance = computed(_ALLOWANCE.scalar_subquery())


_FREEZES = _Freeze.query().where(IN_FORCE).order_by(FreezeRow.name)


def freezes_for(txn: Txn, placement: PlacementRow | None) -> tuple[list[ActiveFreeze], list[int]]:
    """Returns the freezes that hold a placement, and the ids of the allowances that let it through the others.

    A placement of None stands for a change that has not been made yet.
    """
    id, generation = (placement.id, placement.generation) if placement else (0, 0)
    rows = txn.rows(_FREEZES, now=txn.now, placement_id=id, generation=generation)
    holding = [
        ActiveFreeze(row.name, row.selector, row.until, row.reason, row.author) for row in rows if not row.allowance
    ]
    return holding, [row.allowance for row in rows if row.allowance]


def use_allowances(txn: Txn, ids: Sequence[int]) -> None:
    """Marks allowances as used. Otherwise every later relabel or drain of that revision would pass the freeze too."""
    txn.update(AllowanceRow, {id: {AllowanceRow.used: True} for id in ids})
