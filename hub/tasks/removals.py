"""The placement task's part in holding removals: judging them before a step of the rollout, and saving after it."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

from fleet_api.spec.placement import PlacementSpec
from hub.rollout import removals
from hub.rollout.removals import NO_KEYS, KeysByMember, MemberObjects, RemovalState
from hub.services.placements.contents import contents_of
from hub.services.placements.lookup import find_revision
from hub.services.placements.removals import (
    Inventory,
    describe_removal,
    load_inventories,
    present_outlook,
    removal_state,
)
from hub.store.transaction import Record, Txn


@dataclass(frozen=True)
class Removals:
    state: RemovalState = field(default_factory=RemovalState)
    held: KeysByMember = field(default_factory=dict)
    fleet: list[tuple[Inventory, MemberObjects]] = field(default_factory=list)


def judge_removals(txn: Txn, placement: Record, spec: PlacementSpec) -> Removals:
    given = spec.strategy.delete_strategy.confirm
    confirm = "Never" if placement.abandon else removals.confirm_setting(given, placement.confirm, txn.confirm_removals)
    if confirm == "Never" and placement.removal is None:
        return Removals()
    inventories = load_inventories(txn, placement)
    fleet = present_outlook(placement, inventories, contents_of(txn, find_revision(txn, placement, placement.revision)))
    before = removal_state(placement)
    state = removals.decide(confirm, fleet, before)
    if state.held and state.held != before.held:
        what = describe_removal(placement.name, state.held, state.placed_count, held=True).message
        news = f"Taking {what} waits for `fleethub confirm {placement.name}`."
        txn.log("RemovalHeld", news, placement=placement.name)
    elif before.held and not state.held:
        txn.log("RemovalNoLongerHeld", "No removal waits for confirmation any more.", placement=placement.name)
    return Removals(state, removals.by_member(state.held), list(zip(inventories, fleet, strict=True)))


def retain(
    placement: Record, spec: PlacementSpec, judged: Removals, changes: MutableMapping[int, dict[str, Any]]
) -> dict[str, Any]:
    """Add to the rollout's changes what each member must keep. Returns the placement's columns."""
    retains = False
    for inventory, objects in judged.fleet:
        change = changes.get(inventory.binding_id, {})
        in_revision = objects.wanted if "revision" in change else inventory.in_revision
        held = judged.held.get(inventory.member, NO_KEYS)
        keys = removals.retained(objects, in_revision, held, paused=placement.paused)
        keys = NO_KEYS if change.get("withdrawn") else keys
        retains |= bool(keys)
        if keys != inventory.retained:
            changes[inventory.binding_id] = {**change, "retained": sorted(keys) or None}
    state = judged.state
    return {
        "removal": state.model_dump() if state.held or state.confirmed or retains else None,
        "confirm": placement.confirm if state.held else spec.strategy.delete_strategy.confirm,
    }
