"""Deciding which removals wait for a person."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fleet_api.spec.strategy import Confirm
from hub.decisions.rollout.large_removals import Loss, is_large_by_default, replaced
from hub.decisions.status.removals import KeyGroup, RemovalState, is_large, is_over_a_quarter, object_count

Keys = frozenset[str]
KeysByMember = Mapping[str, Keys]
NO_KEYS = Keys()
_KUSTOMIZE_HASH = re.compile(r"-[2456789bcdfghkmt]{10}$")
_LEAST_STRICT_FIRST: tuple[Confirm | None, ...] = ("Never", None, "Large", "Always")


@dataclass(frozen=True, slots=True)
class MemberObjects:
    member: str
    placed: Keys
    """The objects that the member has been assigned, and has not been told to remove."""
    wanted: Keys
    """The objects that it will have once the rollout has finished."""
    placed_count: int
    """How many of `placed` are in the work that was built for it."""
    evacuated: bool = False
    """Its copy goes by a drain, an eviction, a failover or the member's removal, and so not as a side effect."""
    is_forecast: bool = False
    """`wanted` is what a trial of the charts suggests, since they have yet to be rendered for this member."""
    has_untried: bool = False
    """That trial says nothing of some of its objects, such as those that are named after the member."""
    defies_forecast: bool = False
    """Its own render drops an object that the trial kept."""
    lost_count: int = 0
    """How many objects this revision has taken from it already, unheld, if the trial did not show the whole removal."""

    @property
    def dropped(self) -> Keys:
        return _difference(self.placed, self.wanted)

    @property
    def gained(self) -> Keys:
        return _difference(self.wanted, self.placed)


@lru_cache(32)
def _difference(keys: Keys, others: Keys) -> Keys:
    """Thousands of members share a few sets of thousands of keys, so each pair is compared once."""
    return keys - others if others else keys


def grouped(objects: KeysByMember) -> list[KeyGroup]:
    members = defaultdict(list)
    for member, keys in sorted(objects.items()):
        if keys:
            members[keys].append(member)
    return [KeyGroup(members=names, keys=sorted(keys)) for keys, names in members.items()]


def by_member(groups: Sequence[KeyGroup]) -> KeysByMember:
    objects: dict[str, Keys] = {}
    for group in groups:
        keys = Keys(group.keys)
        objects |= {member: objects[member] | keys if member in objects else keys for member in group.members}
    return objects


def without(groups: Sequence[KeyGroup], others: Sequence[KeyGroup]) -> list[KeyGroup]:
    taken = by_member(others)
    return grouped(
        {member: _difference(keys, taken.get(member, NO_KEYS)) for member, keys in by_member(groups).items()}
    )


def confirm_setting(in_spec: Confirm | None, earlier: Confirm | None, hub_setting: Confirm | None) -> Confirm | None:
    """The setting in force, where None is the default, which holds large side effects.

    The slip that drops half a file can drop the setting with it, so leaving it out does not lift it at once.
    """
    return in_spec or max(hub_setting, earlier or "Never", key=_LEAST_STRICT_FIRST.index)


def decide(
    confirm: Confirm | None,
    fleet: Sequence[MemberObjects],
    before: RemovalState,
    *,
    in_doubt: bool = False,
    taken_over: KeysByMember | None = None,
) -> RemovalState:
    """Judge all that the rollout has yet to remove as one removal, however many members it does at a time.

    What is held stays held until it is confirmed or wanted again. Otherwise the members that a mistyped selector
    gains would soon make the loss of the right ones look small. With `in_doubt`, a small removal is held too,
    except for the objects that are pruned from a member where another placement has `taken_over` them, or will.
    """
    if confirm is None:
        fleet = [each for each in fleet if not each.evacuated]
    was_held, was_confirmed = by_member(before.held), by_member(before.confirmed)
    dropped = {each.member: keys for each in fleet if (keys := each.dropped)}
    pending = {member: _difference(keys, was_confirmed.get(member, NO_KEYS)) for member, keys in dropped.items()}
    confirmed = grouped({member: _difference(keys, pending[member]) for member, keys in dropped.items()})
    unconfirmed = grouped(pending)
    if confirm == "Never" or not unconfirmed:
        return RemovalState(confirmed=confirmed)

    placed_count = max(sum(each.placed_count for each in fleet) - object_count(confirmed), object_count(unconfirmed))
    counted, large = measure(confirm, fleet, pending, before, placed_count)
    state = RemovalState(
        confirmed=confirmed,
        replaced=grouped({member: _difference(pending[member], keys) for member, keys in counted.items()}),
    )
    # Any ConfigMap or Secret may be moving, even if another has taken its place, unless it is named after its content.
    doubtful = {
        member: keys | _without_hash(left) if (left := _difference(pending[member], keys)) else keys
        for member, keys in counted.items()
    }
    stay_held = doubtful if before.in_doubt else counted
    still_held = any(not keys.isdisjoint(stay_held.get(member, NO_KEYS)) for member, keys in was_held.items())
    if confirm == "Always" or (still_held and not before.in_doubt) or large:
        state.held = unconfirmed
    elif still_held or in_doubt:
        moved = {each.member: (taken_over or {}).get(each.member, NO_KEYS) for each in fleet if each.wanted}
        if any(keys - moved.get(member, NO_KEYS) for member, keys in doubtful.items()):
            state.held, state.in_doubt = without(unconfirmed, grouped(moved)), True
    if state.held:
        state.large = confirm is None
        state.placed_count = before.placed_count if state.held == before.held else placed_count
    return state


def _without_hash(keys: Keys) -> Keys:
    return Keys(key for key in keys if not _KUSTOMIZE_HASH.search(key))


def measure(
    confirm: Confirm | None, fleet: Sequence[MemberObjects], lost: KeysByMember, before: RemovalState, placed_count: int
) -> tuple[KeysByMember, bool]:
    """The part of `lost` that counts under this setting, and whether that is large."""
    if confirm is None:
        losses = losses_of(fleet, lost, before)
        counted: KeysByMember = {member: loss.keys for member, loss in losses.items()}
        large = is_large_by_default(losses.values(), placed_count)
    else:
        counted, large = lost, is_large(grouped(lost), placed_count)
    return counted, large or _is_large_so_far(confirm, fleet, counted)


def _is_large_so_far(confirm: Confirm | None, fleet: Sequence[MemberObjects], lost: KeysByMember) -> bool:
    """Whether charts drop a large part of the objects of the members whose outcome is known.

    They are rendered for a few members at a time, and each loss by itself would look small beside the whole fleet.
    """
    staying = [each for each in fleet if each.wanted or each.defies_forecast or each.lost_count]
    trusts_trial = not any(each.defies_forecast or each.lost_count for each in staying)
    known = [each for each in staying if not (each.has_untried if trusts_trial else each.is_forecast)]
    if trusts_trial and len(known) == len(staying):
        return False
    counts = [len(lost.get(each.member, NO_KEYS)) for each in known]
    if max(counts, default=0) <= (1 if confirm is None else 0):
        return False
    lost_before = sum(each.lost_count for each in known)
    return is_over_a_quarter(sum(counts) + lost_before, sum(each.placed_count for each in known) + lost_before)


def unforeseen_losses(fleet: Sequence[MemberObjects], state: RemovalState) -> dict[str, int]:
    """By member, how many objects a render takes away with nobody's confirmation, where more may follow unforeseen."""
    is_open = any(each.has_untried for each in fleet)
    rendered = (each for each in fleet if each.defies_forecast or (is_open and each.wanted and not each.is_forecast))
    dropped = grouped({each.member: each.dropped for each in rendered})
    unheld = without(dropped, [*state.held, *state.confirmed, *state.replaced]) if dropped else []
    return {member: len(keys) for member, keys in by_member(unheld).items()}


def losses_of(fleet: Sequence[MemberObjects], lost: KeysByMember, before: RemovalState) -> dict[str, Loss]:
    """By member, the part of `lost` that counts towards a large removal.

    A new ConfigMap is no successor to one that is held already, or adding some would release a slip.
    """
    was_held, was_replaced = by_member(before.held), by_member(before.replaced)
    losses = {}
    for each in (each for each in fleet if lost.get(each.member)):
        keys = lost[each.member]
        fresh = _difference(keys, was_held.get(each.member, NO_KEYS))
        counted = _difference(_difference(keys, replaced(fresh, each.gained)), was_replaced.get(each.member, NO_KEYS))
        staying = len(each.placed) - len(each.dropped)
        losses[each.member] = Loss(counted, staying + len(keys), each.gained)
    return losses


def retained(objects: MemberObjects, in_revision: Keys, held: Keys, *, paused: bool) -> Keys:
    """The objects that the member's revision lacks, but that must not be pruned yet.

    One that is wanted again stays too: the revision that brings it back may not have reached the member.
    """
    left_over = _difference(objects.placed, in_revision)
    return left_over if paused else left_over & (held | objects.wanted)
