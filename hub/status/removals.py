"""A removal: how it is stored, how large it is, and how it is described. A key is group/kind/namespace/name."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from pydantic import BaseModel

from fleet_api.identity import Identity
from fleet_api.models.removals import Removal, RemovalGroup
from fleet_api.models.resources import ResourceRef
from fleet_api.wording import count, some


class KeyGroup(BaseModel):
    """The same objects on several members."""

    members: list[str]
    keys: list[str]


class RemovalState(BaseModel):
    """Stored with the placement."""

    held: list[KeyGroup] = []
    confirmed: list[KeyGroup] = []
    """Until the rollout has carried them out."""
    placed_count: int = 0
    """The placed resources that the held ones are a share of."""

    def describe_held(self, placement: str) -> Removal | None:
        return describe_removal(placement, self.held, self.placed_count, held=True) if self.held else None


def object_count(groups: Sequence[KeyGroup]) -> int:
    return sum(len(group.members) * len(group.keys) for group in groups)


def is_large(groups: Sequence[KeyGroup], placed_count: int) -> bool:
    return 4 * object_count(groups) > placed_count or _stateful_set_count(groups) > 0


def _stateful_set_count(groups: Sequence[KeyGroup]) -> int:
    return sum(len(group.members) for group in groups for key in group.keys if key.startswith("apps/StatefulSet/"))


def describe_removal(name: str, groups: Sequence[KeyGroup], placed_count: int, *, held: bool) -> Removal:
    names = [member for group in groups for member in group.members]
    objects, stateful_sets = object_count(groups), _stateful_set_count(groups)
    including = f", including {count(stateful_sets, 'StatefulSet')}," if stateful_sets else ""
    return Removal(
        placement=name,
        id=hashlib.sha256("".join(group.model_dump_json() for group in groups).encode()).hexdigest()[:12],
        message=f"{objects:,} of its {count(placed_count, 'object')}{including} from {some(names)}",
        object_count=objects,
        member_count=len(names),
        large=is_large(groups, placed_count),
        needs_confirmation=held,
        groups=[
            RemovalGroup(members=each.members, objects=[ResourceRef(**Identity.parse(k)._asdict()) for k in each.keys])
            for each in groups
        ],
    )


def waiting_message(removal: Removal) -> str:
    return f"Taking {removal.message} waits for `fleethub confirm {removal.placement}`."
