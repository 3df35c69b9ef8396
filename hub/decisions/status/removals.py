"""A removal: how it is stored, how large it is, and how it is described. A key is group/kind/namespace/name."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from pydantic import BaseModel

from fleet_api.identity import Identity
from fleet_api.models.removals import Removal, RemovalGroup
from fleet_api.models.resources import ResourceRef
from fleet_api.wording import count, some

STATEFUL_SETS = "apps/StatefulSet/"
"""What the key of a StatefulSet starts with."""


class KeyGroup(BaseModel):
    """The same objects on several members."""

    members: list[str]
    keys: list[str]


class UnforeseenLosses(BaseModel):
    """How many objects each member has lost, unheld, to a revision whose trial did not show the whole removal."""

    revision: int
    counts: dict[str, int] = {}


class MoveState(BaseModel):
    """What a placement's dropped objects wait for, while another placement is under way on their members."""

    holds_digest: str = ""
    """A digest of the placement's generation, and of what people have done to hold its rollout or let it go on."""
    changed_at: float = 0
    """When that last changed."""
    awaiting_forecasts: list[str] = []
    """The members on which they stay only until the hub has rendered other placements' charts."""
    asking_since: float | None = None
    """Since when a forecast has been due on some member that is ready."""
    in_question: list[KeyGroup] = []
    """The objects that stay only for a chart which fails or awaits its inputs, and that a person may let go."""
    blocked_since: float | None = None
    """Since when there have been such objects."""
    logged_blocker: tuple[int, int] | None = None
    """The id and the revision of the placement with such a chart, once that has had its event."""


class RemovalState(BaseModel):
    """A placement's held and confirmed removals, as they are stored with it."""

    held: list[KeyGroup] = []
    confirmed: list[KeyGroup] = []
    """The removals that a person has confirmed, and that the rollout has yet to carry out."""
    placed_count: int = 0
    """The placed resources that the held ones, or else those in question, are a share of."""
    large: bool = False
    """What is held was judged large, whatever its share."""
    in_doubt: bool = False
    """What is held is small, and is held only because a part of its commit or `sync` was missing."""
    replaced: list[KeyGroup] = []
    """The dropped ConfigMaps and Secrets that have a successor, which cannot be told once that is placed."""
    holds_history: bool = False
    """The placement has left its tree, and is not forgotten until that is confirmed, even if it is on no member."""
    moves: MoveState | None = None
    waived: list[KeyGroup] = []
    """The objects that were in question, and that a person has let go."""

    @property
    def waits(self) -> bool:
        return bool(self.held) or self.holds_history

    def describe_held(self, placement: str) -> Removal | None:
        if not self.waits:
            return None
        large = self.large or is_large(self.held, self.placed_count)
        return describe_removal(placement, self.held, self.placed_count, held=True, large=large)

    def describe_in_question(self, placement: str) -> Removal | None:
        if not (self.moves and self.moves.in_question):
            return None
        return describe_removal(placement, self.moves.in_question, self.placed_count, held=True, large=False)


def object_count(groups: Sequence[KeyGroup]) -> int:
    return sum(len(group.members) * len(group.keys) for group in groups)


def is_large(groups: Sequence[KeyGroup], placed_count: int) -> bool:
    """The measure of `confirm: Large`, which makes no exception for routine changes."""
    return is_over_a_quarter(object_count(groups), placed_count) or _stateful_set_count(groups) > 0


def is_over_a_quarter(lost_count: int, placed_count: int) -> bool:
    return 4 * lost_count > placed_count


def _stateful_set_count(groups: Sequence[KeyGroup]) -> int:
    return sum(len(group.members) for group in groups for key in group.keys if key.startswith(STATEFUL_SETS))


def removal_id(groups: Sequence[KeyGroup]) -> str:
    return hashlib.sha256("".join(group.model_dump_json() for group in groups).encode()).hexdigest()[:12]


def describe_removal(name: str, groups: Sequence[KeyGroup], placed_count: int, *, held: bool, large: bool) -> Removal:
    names = [member for group in groups for member in group.members]
    objects, stateful_sets = object_count(groups), _stateful_set_count(groups)
    including = f", including {count(stateful_sets, 'StatefulSet')}," if stateful_sets else ""
    message = f"{objects:,} of its {count(placed_count, 'object')}{including} from {some(names)}"
    return Removal(
        placement=name,
        id=removal_id(groups),
        message=message if groups else "its history",
        object_count=objects,
        member_count=len(names),
        large=large,
        needs_confirmation=held,
        groups=[
            RemovalGroup(members=each.members, objects=[ResourceRef(**Identity.parse(k)._asdict()) for k in each.keys])
            for each in groups
        ],
    )


def waiting_message(removal: Removal) -> str:
    return f"Taking {removal.message} waits for `fleethub confirm {removal.placement}`."


def in_question_message(groups: Sequence[KeyGroup]) -> str:
    members = some([member for group in groups for member in group.members])
    return (
        f"Taking {count(object_count(groups), 'object')} from {members} waits for another placement's charts; "
        "the status of each member has the cause."
    )
