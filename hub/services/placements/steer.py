"""Steering a placement without changing its content: approve, pause, roll back, delete."""

from __future__ import annotations

from sqlalchemy import func, select

from fleet_api.models.placements import Approval, Placement
from hub.errors import ConflictError, NotFoundError
from hub.services.access.caller import Caller
from hub.services.placements.lookup import find_revision, load_spec, lock_for_change
from hub.services.placements.revisions import advance, roll_back
from hub.services.placements.submit import require_match
from hub.services.placements.views import get_placement, list_approvals
from hub.store.schema import approvals, placements, revisions
from hub.store.transaction import Record, Txn


def delete_placement(
    txn: Txn, caller: Caller, name: str, *, abandon: bool = False, if_match: str | None = None
) -> Placement:
    placement = lock_for_change(txn, caller, name)
    require_match(name, placement, if_match)
    spec = load_spec(txn, placement.spec)
    abandon = abandon or placement.abandon or spec.strategy.delete_strategy.propagation_policy == "Abandon"
    if placement.deleted_at is None or abandon != placement.abandon:
        advance(txn, placement, spec, deleted_at=placement.deleted_at or txn.now, abandon=abandon)
        message = "Deleting, and leaving its objects running." if abandon else "Deleting."
        txn.log("PlacementDeleting", message, actor=caller.name, placement=name)
    return get_placement(txn, name)


def set_paused(txn: Txn, caller: Caller, name: str, *, paused: bool) -> Placement:
    placement = _lock_live(txn, caller, name)
    if placement.paused != paused:
        txn.update(placements, {placement.id: {"paused": paused}})
        txn.request("placement", [placement.id])
        verb = "Paused" if paused else "Resumed"
        txn.log(verb, f"{verb} at revision {placement.revision}.", actor=caller.name, placement=name)
    return get_placement(txn, name)


def rollback(txn: Txn, caller: Caller, name: str, to: int | None = None) -> Placement:
    placement = _lock_live(txn, caller, name)
    earlier = revisions.c.placement_id == placement.id, revisions.c.number < placement.revision
    number = to or txn.scalar(select(func.max(revisions.c.number)).where(*earlier))
    if number is None:
        raise ConflictError(f"{name} has no earlier revision to go back to.")
    if number == placement.revision:
        raise ConflictError(f"{name} is at revision {number} already.")
    target = find_revision(txn, placement, number)
    if to is None and target.content in placement.rejected:
        raise ConflictError(f"Revision {number} failed and was rolled back. Name the revision you want with --to.")
    caller.require_namespaces(target.namespaces)
    if caller.scope.members is not None:
        txn.update(placements, {placement.id: {"member_scope": caller.scope.members}})
    limited, reason = caller.scope.namespaces is not None, f"{caller.name} asked for it."
    roll_back(txn, placement, target, author=caller.name, reason=reason, automatic=False, limited=limited)
    return get_placement(txn, name)


def approve(txn: Txn, caller: Caller, name: str, stage_name: str, revision: int | None = None) -> Approval:
    """Open the stage's next gate for the current revision. Approving twice does no more than approving once."""
    placement = _lock_live(txn, caller, name)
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
        return {each.when: each for each in list_approvals(txn, placement) if each.stage == stage_name}

    before = given()
    # Of two gates, the second opens only once the rollout stands at it.
    at_second = "Before" in before and placement.observed_generation == placement.generation
    at_second &= any((s["name"], s.get("gate")) == (stage_name, "After") for s in placement.rollout.get("stages", []))
    gate = gates[-1] if at_second or "After" in before else gates[0]
    if gate in before:
        return before[gate]
    row = {"placement_id": placement.id, "revision": placement.revision, "stage": stage_name, "gate": gate}
    txn.insert(approvals, [{**row, "approved_by": caller.name, "approved_at": txn.now}])
    txn.request("placement", [placement.id])
    message = f"Revision {placement.revision} is approved {gate.lower()} stage {stage_name}."
    txn.log("Approved", message, actor=caller.name, placement=name)
    return given()[gate]


def _lock_live(txn: Txn, caller: Caller, name: str) -> Record:
    placement = lock_for_change(txn, caller, name)
    if placement.deleted_at is not None:
        raise ConflictError(f"{name} is being deleted. Apply it again to keep it.")
    return placement
