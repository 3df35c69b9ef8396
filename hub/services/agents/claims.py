"""Settling which placement has an object that several want on one member."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam, delete, exists, select

from hub.services.agents.work import UNREPORTED
from hub.store.schema import bindings, placements, resources
from hub.store.transaction import Record, Txn, chunks

_r, _other = resources.c, resources.alias("other").c
_SHARED = exists().where(_other.member_id == _r.member_id, _other.key == _r.key, _other.id != _r.id)
_INHERITED = ("last_applied", "unconfirmed", "uid", "origin")
_CONTESTED = (
    select(_r.id, _r.binding_id, _r.key, _r.desired, _r.claims, _r.blocked_by, *(_r[name] for name in _INHERITED))
    .add_columns(placements.c.name.label("placement"), placements.c.id.label("placement_id"))
    .select_from(resources.join(bindings).join(placements))
    .where(_r.member_id == bindparam("member_id"), _r.key.in_(bindparam("keys", expanding=True)))
    .where(_r.blocked_by.is_not(None) | _SHARED)
    .order_by(_r.id)
)


@dataclass
class _Settlement:
    changes: dict[int, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    dropped: set[int] = field(default_factory=set)


def settle_claims(txn: Txn, member_id: int, keys: Iterable[str]) -> set[int]:
    """Look again at who has each of these objects. Returns the bindings whose work has changed."""
    contested = defaultdict(list)
    rows = [row for some in chunks(keys) for row in txn.all(_CONTESTED, member_id=member_id, keys=some)]
    for row in rows:
        contested[row.key].append(row)
    settlement = _Settlement()
    for rivals in contested.values():
        _settle(rivals, settlement)
    txn.update(resources, settlement.changes)
    for ids in chunks(settlement.dropped):
        txn.execute(delete(resources).where(_r.id.in_(ids)))
    touched = [row for row in rows if row.id in settlement.changes or row.id in settlement.dropped]
    txn.request("placement", {row.placement_id for row in touched}, urgent=False)
    return {row.binding_id for row in touched}


def _settle(rivals: Sequence[Record], settlement: _Settlement) -> None:
    """The earliest claim owns the object. Identical content shares it, and any other waits."""
    live = [row for row in rivals if row.desired and row.claims]
    owner = next((row for row in live if not row.blocked_by), live[0] if live else None)
    for row in rivals:
        if row.desired:
            blocker = owner.placement if row.claims and owner and row.desired != owner.desired else None
            if blocker != row.blocked_by:
                settlement.changes[row.id] |= {**UNREPORTED, "blocked_by": blocker}
        elif row.blocked_by or (owner and not row.claims):
            # It never had the object, so it has nothing to withdraw.
            settlement.dropped.add(row.id)
        elif owner:
            # The object stays, and with it what is known of it.
            settlement.dropped.add(row.id)
            if owner.blocked_by or not owner.uid:
                inherited = {name: getattr(row, name) for name in _INHERITED}
                settlement.changes[owner.id] |= {**UNREPORTED, **inherited}
