"""What a placement has on each member and has yet to take away, and the removal that is held."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from sqlalchemy import bindparam, select

from fleet_api.models.removals import Removal, RemovalGroup
from fleet_api.models.resources import ResourceRef
from fleet_api.wording import count, some
from hub.rollout import removals
from hub.rollout.removals import NO_KEYS, KeyGroup, Keys, MemberObjects, RemovalState
from hub.services.placements.contents import Contents, contents_of
from hub.services.placements.lookup import find_revision
from hub.store.keys import identity_of
from hub.store.schema import bindings, members
from hub.store.transaction import Record, Txn

_b = bindings.c
_INVENTORY = (
    select(*_b["id", "revision", "withdrawn", "labels", "retained", "leaving"], *members.c["name", "removing"])
    .add_columns(members.c.labels.label("current"))
    .join_from(bindings, members)
    .where(_b.placement_id == bindparam("placement_id"))
)


@dataclass(frozen=True, slots=True)
class Inventory:
    """What one binding has been given. It is read from revisions, so it does not depend on what has been rendered."""

    binding_id: int
    member: str
    labels: Mapping[str, str]
    """The member's, as they are now."""
    selected: bool
    removing: bool
    in_revision: Keys
    retained: Keys

    def towards(self, contents: Contents | None, labels: Mapping[str, str] | None = None) -> MemberObjects:
        """None stands for a withdrawal."""
        wanted = contents.keys_for(self.labels if labels is None else labels) if contents else NO_KEYS
        placed = self.in_revision | self.retained if self.retained else self.in_revision
        return MemberObjects(self.member, placed, wanted)


def load_inventories(txn: Txn, placement: Record) -> list[Inventory]:
    contents = cache(lambda number: contents_of(txn, find_revision(txn, placement, number)))

    def in_revision(row: Record) -> Keys:
        if row.revision is None or row.withdrawn:
            return NO_KEYS
        return contents(row.revision).keys_for(row.current if row.labels is None else row.labels)

    return [
        Inventory(
            binding_id=row.id,
            member=row.name,
            labels=row.current,
            selected=row.leaving is None,
            removing=row.removing,
            in_revision=in_revision(row),
            retained=Keys(row.retained or ()),
        )
        for row in txn.all(_INVENTORY, placement_id=placement.id)
    ]


def outlook(inventories: Sequence[Inventory], contents: Contents, staying: Container[str]) -> list[MemberObjects]:
    """Where the rollout of these contents to those members leads."""
    return [each.towards(contents if each.member in staying else None) for each in inventories]


def present_outlook(placement: Record, inventories: Sequence[Inventory], latest: Contents) -> list[MemberObjects]:
    """A policy that finds no member leaves the copies where they are, except on a member that is being removed."""
    stranded = not placement.fulfilled and not any(each.selected for each in inventories)
    staying = {each.member for each in inventories if (each.selected or stranded) and not each.removing}
    return outlook(inventories, latest, staying if placement.deleted_at is None else ())


def removal_state(placement: Record) -> RemovalState:
    return RemovalState.model_validate(placement.removal or {})


def held_removal(placement: Record) -> Removal | None:
    state = removal_state(placement)
    return describe_removal(placement.name, state.held, state.placed_count, held=True) if state.held else None


def describe_removal(name: str, groups: Sequence[KeyGroup], placed_count: int, *, held: bool) -> Removal:
    names = [member for group in groups for member in group.members]
    objects, stateful_sets = removals.object_count(groups), removals.stateful_set_count(groups)
    including = f", including {count(stateful_sets, 'StatefulSet')}," if stateful_sets else ""
    return Removal(
        placement=name,
        id=hashlib.sha256(repr(list(groups)).encode()).hexdigest()[:12],
        message=f"{objects:,} of its {count(placed_count, 'object')}{including} from {some(names)}",
        object_count=objects,
        member_count=len(names),
        large=removals.is_large(groups, placed_count),
        needs_confirmation=held,
        groups=[
            RemovalGroup(members=group.members, objects=[ResourceRef(**identity_of(k)._asdict()) for k in group.keys])
            for group in groups
        ],
    )
