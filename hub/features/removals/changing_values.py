"""Finding the `from` and `valuesFrom` objects whose new content has yet to arrive on a member.

The reads follow the order in which such a change gets on, so it is never missed between two of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, exists, select

from hub.decisions.revisions.contents import Contents
from hub.features.removals.successors import IS_DUE, IS_SELECTED, MEMBER_JUST_CHANGED
from hub.store.placements import IS_UNPLANNED, ITS_LATEST_REVISION
from hub.store.revisions import contents_of
from hub.store.schema import BindingRow, PlacementRow, ResourceRow, RevisionObjectRow, RevisionRow
from hub.store.sets import among
from hub.store.transaction import Txn
from hub.store.values_objects import IS_VALUES_OBJECT, ValuesObject, load_values_objects

_LISTS_ONE = exists().where(RevisionObjectRow.revision_id == RevisionRow.id, among(RevisionObjectRow.key, "keys"))
_HAS_ONE = PlacementRow.id.in_(select(ResourceRow.placement_id).where(*IS_VALUES_OBJECT))
# The placement that asks has just been planned.
_IS_UNPLANNED = (IS_UNPLANNED | MEMBER_JUST_CHANGED) & (PlacementRow.id != bindparam("placement"))
_HOLDERS = (
    select(PlacementRow.id, RevisionRow.id, _IS_UNPLANNED)
    .join_from(PlacementRow, RevisionRow, ITS_LATEST_REVISION)
    .where(PlacementRow.deleted_at.is_(None), _LISTS_ONE | _HAS_ONE)
)
_REVISIONS = RevisionRow.query().where(among(RevisionRow.id, "ids"))
_IS_UNAPPLIED = BindingRow.applied_since.is_(None) | (BindingRow.observed_generation != BindingRow.generation)
_CHANGING = (
    select(PlacementRow.id, BindingRow.member_id, IS_DUE)
    .join_from(BindingRow, PlacementRow)
    .where(among(PlacementRow.id, "ids"), *IS_SELECTED, IS_DUE | _IS_UNAPPLIED)
)


class ValuesChange(NamedTuple):
    holder_id: int
    """The placement that makes the change."""
    member_id: int


@dataclass
class ChangingValues:
    to_come: defaultdict[str, list[ValuesChange]] = field(default_factory=lambda: defaultdict(list))
    """By key."""
    unplanned: set[str] = field(default_factory=set)
    """Those of a placement that has yet to be planned, and so may bring them to any member, or take them away."""


def changing_values(txn: Txn, placement_id: int, keys: Collection[str], members: Collection[int]) -> ChangingValues:
    """`placement_id` is the one that asks."""
    changes, latest = ChangingValues(), defaultdict[int, Mapping[str, str | None]](dict)
    held = defaultdict[int, set[str]](set)
    holders = txn.tuples(_HOLDERS, placement=placement_id, keys=list(keys), members=list(members)) if keys else ()
    if not holders:
        return changes
    for revision in txn.rows(_REVISIONS, ids=[row[1] for row in holders]):
        latest[revision.placement_id] = _digests(contents_of(txn, revision), keys)
        held[revision.placement_id].update(latest[revision.placement_id])
    changing = txn.tuples(_CHANGING, ids=[row[0] for row in holders], members=list(members))
    copies = load_values_objects(txn, keys, members)
    for each in (copy for found in copies.values() for copy in found):
        held[each.placement_id].add(each.key)
    changes.unplanned.update(key for id, _, is_unplanned in holders if is_unplanned for key in held[id])
    for holder_id, member_id, is_due in changing:
        for key in _keys_to_come(holder_id, copies[member_id], latest[holder_id] if is_due else None):
            changes.to_come[key].append(ValuesChange(holder_id, member_id))
    return changes


def _digests(contents: Contents, keys: Collection[str]) -> dict[str, str | None]:
    """Of those objects that the revision has. One is None if a member's copy may differ."""
    present = {key for key, _ in contents.every_listed()}.union(contents.objects).intersection(keys)
    same = contents.listed.keys() - contents.per_member.keys()
    return {key: contents.listed[key].digest if key in same else None for key in present}


def _keys_to_come(holder_id: int, copies: Sequence[ValuesObject], due: Mapping[str, str | None] | None) -> set[str]:
    """`copies` are all those on one member. `due` has the digests in a revision that the member has yet to get."""
    # A forecast allows for an object that is leaving, so nothing need wait for its deletion.
    own = {each.key: each for each in copies if each.placement_id == holder_id and not each.is_leaving}
    given_up = {each.key for each in copies if each.is_leaving}
    unapplied = (each for each in own.values() if each.desired != each.last_applied)
    keys = {each.key for each in unapplied if each.key in given_up or not each.blocked_by}
    if due is not None:
        keys |= (due.keys() - own.keys()) | {key for key, each in own.items() if each.desired != due.get(key)}
    return keys
