"""Finding the placements whose `from` or `valuesFrom` objects another placement changes.

They get no new revision, and find the change only when they next read the member.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, exists, or_, select

from hub.decisions.revisions.variables import key_of
from hub.features.removals.successors import IS_DUE, IS_SELECTED
from hub.store.inventories import ITS_RENDER
from hub.store.placements import IS_UNPLANNED, load_spec
from hub.store.schema import BindingRow, PlacementRow, RenderRow, ResourceRow, RevisionObjectRow, RevisionRow
from hub.store.sets import among
from hub.store.transaction import Txn

_ITS_BINDINGS = exists().where(BindingRow.placement_id == PlacementRow.id, *IS_SELECTED)
_READERS = select(PlacementRow.id, PlacementRow.spec).where(
    PlacementRow.id != bindparam("placement"),
    PlacementRow.deleted_at.is_(None),
    _ITS_BINDINGS.where(ITS_RENDER, RenderRow.read_digest.is_not(None)),
)
_IS_ACTIVE = or_(IS_DUE, BindingRow.assigned_at >= bindparam("since"), BindingRow.applied_since.is_(None))
# A revision that no longer lists the object changes the values too.
_LISTED = (
    select(PlacementRow.id, PlacementRow.revision, IS_UNPLANNED, RevisionRow.number, RevisionObjectRow.key)
    .add_columns(RevisionObjectRow.digest, RevisionRow.per_member | RevisionRow.trial.is_not(None))
    .join_from(PlacementRow, RevisionRow, RevisionRow.placement_id == PlacementRow.id)
    .join(RevisionObjectRow, RevisionObjectRow.revision_id == RevisionRow.id)
    .where(PlacementRow.deleted_at.is_(None), IS_UNPLANNED | _ITS_BINDINGS.where(_IS_ACTIVE))
    .where(among(RevisionObjectRow.key, "keys"))
)
_CREATED = select(RevisionRow.number, RevisionRow.created_at).where(RevisionRow.placement_id == bindparam("id"))
_BINDINGS = select(BindingRow.member_id, IS_DUE, BindingRow.revision, BindingRow.assigned_at)
_BINDINGS = _BINDINGS.join_from(BindingRow, PlacementRow).where(PlacementRow.id == bindparam("id"), *IS_SELECTED)
_COPIES = (
    select(
        ResourceRow.member_id, ResourceRow.key, ResourceRow.desired, ResourceRow.last_applied, ResourceRow.desired_in
    )
    .where(ResourceRow.placement_id == bindparam("id"), among(ResourceRow.member_id, "members"))
    # Under ReportDiff there is no claim, and nothing will be written.
    .where(among(ResourceRow.key, "keys"), ResourceRow.claims | ResourceRow.desired.is_(None))
)


class ValuesChange(NamedTuple):
    member_id: int
    key: str
    has_arrived: bool
    time: float
    """When the change was sent to the member, or else when it was made."""


class _Holder(NamedTuple):
    """A placement that has, or has had, objects that others read values from."""

    id: int
    is_unplanned: bool
    keys: set[str]
    latest: dict[str, str | None]
    """The digests of those in its latest revision. None if a member's copy may differ."""


def changing_values(
    txn: Txn, placement_id: int, members: Collection[int], since: float
) -> dict[int, list[ValuesChange]]:
    """By the id of each other placement that reads values, the changes that are to come or have come since then."""
    readers, holders, changes = defaultdict[str, list[int]](list), dict[int, _Holder](), defaultdict(list)
    for id, spec in txn.tuples(_READERS, placement=placement_id, members=list(members)):
        for key in set(map(key_of, load_spec(txn, spec).references)):
            readers[key].append(id)
    listed = txn.tuples(_LISTED, keys=list(readers), members=list(members), since=since) if readers else ()
    for id, latest, is_unplanned, number, key, digest, may_differ in listed:
        holder = holders.setdefault(id, _Holder(id, is_unplanned, set(), {}))
        holder.keys.add(key)
        if number == latest:
            holder.latest[key] = None if may_differ else digest
    for holder in holders.values():
        for change in _changes_by(txn, holder, members, since):
            for reader in (each for each in readers[change.key] if each != holder.id):
                changes[reader].append(change)
    return changes


def _changes_by(txn: Txn, holder: _Holder, members: Collection[int], since: float) -> Iterator[ValuesChange]:
    created = dict(txn.tuples(_CREATED, id=holder.id))
    bindings = {row[0]: row[1:] for row in txn.tuples(_BINDINGS, id=holder.id, members=list(members))}
    copies = {
        row[:2]: row[2:] for row in txn.tuples(_COPIES, id=holder.id, members=list(members), keys=list(holder.keys))
    }
    for member_id in members if holder.is_unplanned else bindings:
        is_due, revision, assigned_at = bindings.get(member_id, (True, None, 0))
        for key in holder.keys:
            desired, applied, desired_in = copies.get((member_id, key), (None, None, None))
            stays_as_it_is = desired == holder.latest.get(key) if desired else key not in holder.latest
            if desired != applied or ((is_due or holder.is_unplanned) and not stays_as_it_is):
                yield ValuesChange(member_id, key, False, max(created.values(), default=0))
            elif assigned_at >= since:
                is_old = desired_in and desired_in != revision and created.get(desired_in, 0) < since
                if not (is_old and key in holder.latest):
                    yield ValuesChange(member_id, key, True, assigned_at)
