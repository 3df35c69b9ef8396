"""The ConfigMaps and Secrets that `from` and `valuesFrom` read on a member, where a placement has put them there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import or_, select

from fleet_api.spec.placement import PlacementSpec
from hub.decisions.revisions.variables import key_of
from hub.store.schema import BindingRow, PlacementRow, ResourceRow
from hub.store.sets import among
from hub.store.transaction import Txn

IS_VALUES_OBJECT = (
    among(ResourceRow.member_id, "members"),
    among(ResourceRow.key, "keys"),
    # Under ReportDiff there is no claim, and nothing will be written.
    ResourceRow.claims | ResourceRow.desired.is_(None),
)
_IS_LEAVING = or_(
    ResourceRow.desired.is_(None), BindingRow.deselected_by.is_not(None), PlacementRow.deleted_at.is_not(None)
)
_COPIES = (
    select(ResourceRow.member_id, BindingRow.retained, BindingRow.yielded, _IS_LEAVING, ResourceRow.key)
    .add_columns(ResourceRow.placement_id, ResourceRow.desired, ResourceRow.last_applied, ResourceRow.blocked_by)
    .join_from(ResourceRow, BindingRow)
    .join_from(BindingRow, PlacementRow)
    .where(*IS_VALUES_OBJECT)
    .order_by(ResourceRow.id)
)


class ValuesObject(NamedTuple):
    """One placement's copy of such an object."""

    key: str
    placement_id: int
    desired: str | None
    last_applied: str | None
    blocked_by: str | None
    is_leaving: bool
    """The placement has dropped it, or is to be withdrawn from the member."""


def values_keys(spec: PlacementSpec) -> frozenset[str]:
    return frozenset(map(key_of, spec.references))


def load_values_objects(
    txn: Txn, keys: Collection[str], member_ids: Collection[int]
) -> defaultdict[int, list[ValuesObject]]:
    """By member id."""
    found = defaultdict[int, list[ValuesObject]](list)
    rows = txn.tuples(_COPIES, members=list(member_ids), keys=list(keys)) if keys and member_ids else ()
    for member_id, retained, yielded, is_leaving, key, id, desired, applied, blocked_by in rows:
        is_dropped = key in (retained or ()) or key in (yielded or ())
        found[member_id].append(ValuesObject(key, id, desired, applied, blocked_by, bool(is_leaving or is_dropped)))
    return found


def leaving_keys(objects: Iterable[ValuesObject]) -> frozenset[str]:
    """Those that no placement keeps on their member."""
    leaving, staying = set[str](), set[str]()
    for each in objects:
        (leaving if each.is_leaving else staying).add(each.key)
    return frozenset(leaving - staying)
