"""Deciding which removals wait for a person."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_api.spec.strategy import Confirm
from hub.status.removals import KeyGroup, RemovalState, is_large, object_count

Keys = frozenset[str]
KeysByMember = Mapping[str, Keys]
NO_KEYS = Keys()
_LEAST_STRICT_FIRST: tuple[Confirm, ...] = ("Never", "Large", "Always")


@dataclass(frozen=True, slots=True)
class MemberObjects:
    member: str
    placed: Keys
    """What it has been given, and has not been told to remove."""
    wanted: Keys
    """What it will have once the rollout has finished."""
    placed_count: int
    """How many of `placed` have been rendered for it."""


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


def confirm_setting(given: Confirm | None, given_before: Confirm | None, hub_default: Confirm) -> Confirm:
    """The slip that drops half a file can drop the setting with it, so leaving it out does not lift it at once."""
    return given or max(hub_default, given_before or "Never", key=_LEAST_STRICT_FIRST.index)


def decide(confirm: Confirm, fleet: Sequence[MemberObjects], before: RemovalState) -> RemovalState:
    """Judge all that the rollout has yet to remove as one removal, however many members it does at a time.

    What is held stays held until it is confirmed or wanted again. Otherwise the members that a mistyped selector
    gains would soon make the loss of the right ones look small.
    """
    was_held, was_confirmed = by_member(before.held), by_member(before.confirmed)
    pending = {each.member: each.placed - each.wanted for each in fleet if each.placed is not each.wanted}
    confirmed = grouped({member: keys & was_confirmed.get(member, NO_KEYS) for member, keys in pending.items()})
    unconfirmed = grouped({member: keys - was_confirmed.get(member, NO_KEYS) for member, keys in pending.items()})
    placed_count = max(sum(each.placed_count for each in fleet) - object_count(confirmed), object_count(unconfirmed))
    still_held = any(keys & pending.get(member, NO_KEYS) for member, keys in was_held.items())
    if confirm == "Never" or not unconfirmed:
        return RemovalState(confirmed=confirmed)
    if confirm == "Always" or still_held or is_large(unconfirmed, placed_count):
        same = unconfirmed == before.held
        return RemovalState(
            held=unconfirmed, confirmed=confirmed, placed_count=before.placed_count if same else placed_count
        )
    return RemovalState(confirmed=confirmed)


def retained(objects: MemberObjects, in_revision: Keys, held: Keys, *, paused: bool) -> Keys:
    """The objects that the member's revision lacks, but that must not be pruned yet.

    One that is wanted again stays too: the revision that brings it back may not have reached the member.
    """
    left_over = objects.placed - in_revision
    return left_over if paused else left_over & (held | objects.wanted)
