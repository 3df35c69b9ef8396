"""Finding the `from` and `valuesFrom` objects whose new content has yet to arrive on a member.

The reads follow the order in which such a change gets on, so it is never missed between two of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, exists, select

from hub.features.removals.successors import IS_DUE, IS_SELECTED, ITS_LATEST_REVISION
from hub.store.placements import IS_UNPLANNED
from hub.store.schema import BindingRow, PlacementRow, ResourceRow, RevisionObjectRow, RevisionRow
from hub.store.sets import among
from hub.store.transaction import Txn
from hub.store.values_objects import IS_VALUES_OBJECT, load_values_objects

_IS_LISTED = among(RevisionObjectRow.key, "keys")
_LISTS_ONE = exists().where(RevisionObjectRow.revision_id == RevisionRow.id, _IS_LISTED)
_HAS_ONE = PlacementRow.id.in_(select(ResourceRow.placement_id).where(*IS_VALUES_OBJECT))
# The placement that asks has just been planned.
_IS_UNPLANNED = IS_UNPLANNED & (PlacementRow.id != bindparam("placement"))
_HOLDERS = (
    select(PlacementRow.id, RevisionRow.id, _IS_UNPLANNED, RevisionRow.per_member | RevisionRow.trial.is_not(None))
    .join_from(PlacementRow, RevisionRow, ITS_LATEST_REVISION)
    .where(PlacementRow.deleted_at.is_(None), _LISTS_ONE | _HAS_ONE)
)
_LISTED = select(RevisionObjectRow.revision_id, RevisionObjectRow.key, RevisionObjectRow.digest).where(
    among(RevisionObjectRow.revision_id, "revisions"), _IS_LISTED
)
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
    """Each is by key."""

    to_come: defaultdict[str, list[ValuesChange]] = field(default_factory=lambda: defaultdict(list))
    unplanned: set[str] = field(default_factory=set)
    """Those of a placement that has yet to be planned, and so may bring them to any member, or take them away."""


def changing_values(txn: Txn, placement_id: int, keys: Collection[str], members: Collection[int]) -> ChangingValues:
    """`placement_id` is the one that asks."""
    changes = ChangingValues()
    holders = txn.tuples(_HOLDERS, placement=placement_id, keys=list(keys), members=list(members)) if keys else ()
    if not holders:
        return changes
    # By holder and key, the digests in its latest revision. One is None if a member's copy may differ.
    latest, by_revision = defaultdict[int, dict[str, str | None]](dict), {row[1]: row for row in holders}
    for revision_id, key, digest in txn.tuples(_LISTED, revisions=list(by_revision), keys=list(keys)):
        holder_id, _, _, may_differ = by_revision[revision_id]
        latest[holder_id][key] = None if may_differ else digest
    changing = txn.tuples(_CHANGING, ids=[row[0] for row in holders], members=list(members))
    unplanned = {holder_id for holder_id, _, is_unplanned, _ in holders if is_unplanned}
    copies = load_values_objects(txn, keys, members if unplanned else {row[1] for row in changing})
    changes.unplanned.update(key for holder_id in unplanned for key in latest[holder_id])
    changes.unplanned.update(each.key for found in copies.values() for each in found if each.placement_id in unplanned)
    for holder_id, member_id, is_due in changing:
        # A forecast allows for an object that is leaving, so nothing need wait for its deletion.
        own = {each.key: each for each in copies[member_id] if each.placement_id == holder_id and not each.is_leaving}
        to_come = {key for key, each in own.items() if each.desired != each.last_applied}
        if is_due:
            to_come |= latest[holder_id].keys() - own.keys()
            to_come |= {key for key, each in own.items() if each.desired != latest[holder_id].get(key)}
        for key in to_come:
            changes.to_come[key].append(ValuesChange(holder_id, member_id))
    return changes
