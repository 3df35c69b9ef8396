"""The first half of the placement task: bringing the bindings in line with the policy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import some
from hub.scheduling.schedule import Schedule
from hub.services.members.candidates import reads_properties
from hub.services.placements.bindings import Standing
from hub.services.placements.decisions import choose_members, policy_digest, stored_weights, weigh
from hub.services.placements.lookup import load_spec
from hub.services.placements.policies import record_selected
from hub.store.schema import bindings, revisions
from hub.store.transaction import Lock, Record, Txn


def may_move(placement: Record, spec: PlacementSpec, standings: Sequence[Standing]) -> bool:
    """False if no change to the fleet could alter the choice, which saves reading every member."""
    selected = [each.row for each in standings if each.selected]
    return (
        placement.observed_generation != placement.generation
        or placement.wants_members
        or spec.failover is not None
        or len(selected) != placement.wanted
        or any(row.draining or row.removing for row in selected)
    )


def select_members(txn: Txn, placement: Record, spec: PlacementSpec, standings: Sequence[Standing]) -> dict[str, Any]:
    """Save the new choice, and return the placement's columns that describe it."""
    if spec.policy.placement_type == "PickN":
        # One at a time, so that each counts what the last has placed.
        txn.lock(Lock.PICK)
    policy = policy_digest(txn, spec, placement.member_scope)
    current = {each.row.member for each in standings if each.selected}
    choice, chosen = choose_members(txn, placement.name, placement, spec, placement.member_scope, standings)
    if placement.observed_generation != placement.generation:
        record_selected(txn, placement, choice.selected)
    weights = weigh(spec, list(chosen.values()), stored_weights(standings), _planned_options(txn, placement, spec))

    changes = {}
    for row in (each.row for each in standings):
        leaving = None if row.member in choice.selected else choice.dropped.get(row.member, row.leaving)
        weight = weights.get(row.member, row.weight)
        if (leaving, weight) != (row.leaving, row.weight):
            changes[row.id] = {"leaving": leaving, "weight": weight}
    txn.update(bindings, changes)
    bound = {each.row.member_id for each in standings}
    new = {"placement_id": placement.id, "created_at": txn.now}
    gained = [
        {**new, "member_id": id, "weight": weights.get(each.name)} for id, each in chosen.items() if id not in bound
    ]
    txn.insert(bindings, gained)
    _log(txn, placement, current, choice)

    wants_members = (
        spec.policy.placement_type == "PickAll"
        or not choice.fulfilled
        or spec.replica_scheduling is not None
        or any(each.draining or (spec.failover and each.state == "Silent") for each in chosen.values())
    )
    if wants_members and not placement.wants_members:
        # A member that joined during this run did not know to ask for another.
        txn.request("placement", [placement.id], replan=True, urgent=False)
    return {
        "scheduled_policy": policy,
        "wants_members": wants_members,
        "reads_properties": reads_properties(spec.policy) or spec.replica_scheduling is not None,
        "wanted": choice.wanted,
        "fulfilled": choice.fulfilled,
        "schedule_message": choice.message,
        "reschedule_at": None if choice.recheck_seconds is None else txn.now + choice.recheck_seconds,
    }


def _planned_options(txn: Txn, placement: Record, spec: PlacementSpec) -> PlacementSpec | None:
    """Those of the revision that the stored weights were made for."""
    if spec.replica_scheduling is None:
        return None
    planned = revisions.c.placement_id == placement.id, revisions.c.number == placement.summary.get("revision", 0)
    digest = txn.scalar(select(revisions.c.options).where(*planned))
    return load_spec(txn, digest) if digest else None


def _log(txn: Txn, placement: Record, current: set[str], choice: Schedule) -> None:
    dropped = defaultdict(list)
    for member, why in choice.dropped.items():
        if member in current:
            dropped[why.lower()].append(member)
    news = [f"Selected {some(gained, 10)}."] if (gained := choice.selected - current) else []
    news += [f"Deselected {some(names, 10)} ({why})." for why, names in dropped.items()]
    if news:
        txn.log("Scheduled", " ".join(news), placement=placement.name)
    if not choice.fulfilled and (placement.fulfilled or placement.observed_generation != placement.generation):
        txn.log("Unfulfilled", choice.message, placement=placement.name)
