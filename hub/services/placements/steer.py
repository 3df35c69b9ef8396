"""Steering a placement without changing its content: approve, confirm, pause, delete."""

from __future__ import annotations

from sqlalchemy import delete

from fleet_api.models.placements import Approval, ChangedPlacement, Placement
from fleet_api.models.removals import Removal
from hub.errors import ConflictError, NotFoundError
from hub.rollout.removals import RemovalState
from hub.services.access.caller import Caller
from hub.services.placements.impact import predict_deletion
from hub.services.placements.lookup import load_spec, lock_for_change
from hub.services.placements.removals import held_removal, removal_state
from hub.services.placements.revisions import advance
from hub.services.placements.submit import require_match
from hub.services.placements.views import current_approvals, get_placement
from hub.store.schema import approvals, placements
from hub.store.transaction import Record, Txn


def delete_placement(
    txn: Txn, caller: Caller, name: str, *, abandon: bool = False, if_match: str | None = None
) -> ChangedPlacement:
    placement = lock_for_change(txn, caller, name)
    require_match(name, placement, if_match)
    spec = load_spec(txn, placement.spec)
    abandon = abandon or placement.abandon or spec.strategy.delete_strategy.propagation_policy == "Abandon"
    if placement.deleted_at is None or abandon != placement.abandon:
        advance(txn, placement, spec, deleted_at=placement.deleted_at or txn.now, abandon=abandon)
        message = "Deleting, and leaving its objects running." if abandon else "Deleting."
        txn.log("PlacementDeleting", message, actor=caller.name, placement=name)
    return ChangedPlacement(
        **dict(get_placement(txn, name)), removal=None if abandon else predict_deletion(txn, placement)
    )


def set_paused(txn: Txn, caller: Caller, name: str, *, paused: bool) -> Placement:
    placement = lock_live(txn, caller, name)
    if placement.paused != paused:
        txn.update(placements, {placement.id: {"paused": paused}})
        txn.request("placement", [placement.id])
        verb = "Paused" if paused else "Resumed"
        txn.log(verb, f"{verb} at revision {placement.revision}.", actor=caller.name, placement=name)
    return get_placement(txn, name)


def confirm_removal(txn: Txn, caller: Caller, name: str, id: str | None = None) -> Removal:
    """Release exactly what status lists."""
    placement = lock_for_change(txn, caller, name)
    if placement.observed_generation != placement.generation:
        raise ConflictError(f"The hub has yet to act on the latest change to {name}. Review its status, and try again.")
    removal = held_removal(placement)
    if removal is None:
        raise ConflictError(f"No removal of {name} waits for confirmation.")
    if id not in (None, removal.id):
        raise ConflictError(f"The held removal has changed, and now takes {removal.message}. Review it first.")
    state = removal_state(placement)
    txn.update(
        placements, {placement.id: {"removal": RemovalState(confirmed=state.confirmed + state.held).model_dump()}}
    )
    txn.request("placement", [placement.id])
    txn.log("RemovalConfirmed", f"Confirmed taking {removal.message}.", actor=caller.name, placement=name)
    return removal.model_copy(update={"needs_confirmation": False})


def approve(txn: Txn, caller: Caller, name: str, stage_name: str, revision: int | None = None) -> Approval:
    """Open the stage's next gate for the current revision. Approving twice does no more than approving once."""
    placement = lock_live(txn, caller, name)
    if revision not in (None, placement.revision):
        raise ConflictError(f"{name} is at revision {placement.revision}, not {revision}. Review that one first.")
    stages = {stage.name: stage for stage in load_spec(txn, placement.spec).strategy.stages}
    if stage_name not in stages:
        raise NotFoundError(f"{name} has no stage named {stage_name}. Its stages: {', '.join(stages) or 'none'}.")
    tasks = {"Before": stages[stage_name].before_stage_tasks, "After": stages[stage_name].after_stage_tasks}
    gates = [gate for gate, listed in tasks.items() if any(task.type == "Approval" for task in listed)]
    if not gates:
        raise ConflictError(f"The stage {stage_name} of {name} asks for no approval.")

    def given() -> dict[str, Approval]:
        return {each.when: each for each in current_approvals(txn, placement) if each.stage == stage_name}

    before = given()
    # Of two gates, the second opens only once the rollout stands at it.
    at_second = "Before" in before and placement.observed_generation == placement.generation
    at_second &= any((s["name"], s.get("gate")) == (stage_name, "After") for s in placement.rollout.get("stages", []))
    gate = gates[-1] if at_second or "After" in before else gates[0]
    if gate in before:
        return before[gate]
    row = {"placement_id": placement.id, "revision": placement.revision, "stage": stage_name, "gate": gate}
    # One that a relabel has made stale is replaced.
    txn.execute(delete(approvals).filter_by(**row))
    txn.insert(approvals, [{**row, "approved_by": caller.name, "approved_at": txn.now}])
    txn.request("placement", [placement.id])
    message = f"Revision {placement.revision} is approved {gate.lower()} stage {stage_name}."
    txn.log("Approved", message, actor=caller.name, placement=name)
    return given()[gate]


def lock_live(txn: Txn, caller: Caller, name: str) -> Record:
    placement = lock_for_change(txn, caller, name)
    if placement.deleted_at is not None:
        raise ConflictError(f"{name} is being deleted. Apply it again to keep it.")
    return placement
