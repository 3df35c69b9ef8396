"""Holding removals: judging them before a step of the rollout, and keeping the held objects after it."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from fleet_api.spec.placement import PlacementSpec
from hub.rollout import removals
from hub.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects
from hub.status.removals import RemovalState, waiting_message
from hub.store.bindings import Transitions
from hub.store.inventories import GivenRow, Inventory, inventories_of, present_outlook
from hub.store.placements import confirm_of
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import PlacementRow
from hub.store.transaction import Txn


@dataclass(frozen=True)
class JudgedRemovals:
    state: RemovalState
    held: KeysByMember
    fleet: Sequence[tuple[Inventory, MemberObjects]] = ()

    def retain(
        self,
        transitions: Transitions,
        given: KeysByMember,
        withdrawn: Container[str],
        *,
        paused: bool,
        closed: Container[str],
    ) -> RemovalState | None:
        """Have each member keep what it must. `given` is what the rollout has just given. Returns what to store."""
        retains = False
        for inventory, objects in (pair for pair in self.fleet if pair[1].member not in withdrawn):
            in_revision = given.get(objects.member, inventory.in_revision)
            held, waits = self.held.get(objects.member, NO_KEYS), paused or objects.member in closed
            keys = removals.retained(objects, in_revision, held, paused=waits)
            retains |= bool(keys)
            if keys != Keys(inventory.row.retained or ()):
                transitions.retain(inventory.row, keys)
        return self.state if self.state.held or self.state.confirmed or retains else None


def judge_removals(
    txn: Txn,
    placement: PlacementRow,
    spec: PlacementSpec,
    given: Callable[[], Sequence[GivenRow]],
    *,
    frozen: bool = False,
) -> JudgedRemovals:
    confirm = confirm_of(txn, placement, spec)
    if confirm == "Never" and placement.removal is None and not frozen:
        return JudgedRemovals(RemovalState(), {})
    inventories, before = inventories_of(txn, placement, given()), placement.removal or RemovalState()
    fleet = present_outlook(placement, inventories, contents_of(txn, find_revision(txn, placement)))
    state = removals.decide("Never" if placement.abandon else confirm, fleet, before)
    if state.held != before.held:
        held = state.describe_held(placement.name)
        message = waiting_message(held) if held else "No removal waits for confirmation any more."
        txn.log("RemovalHeld" if held else "RemovalNoLongerHeld", message, placement=placement.name)
    return JudgedRemovals(state, removals.by_member(state.held), list(zip(inventories, fleet, strict=True)))
