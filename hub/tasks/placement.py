"""The placement task: choose members, take a step of the rollout, and save the status."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select, update

from fleet_api.spec.placement import PlacementSpec
from hub.rollout.state import Plan
from hub.services.agents.work import save_intents
from hub.services.placements.availability import lock_unproven
from hub.services.placements.bindings import Standing, load_standings
from hub.services.placements.lookup import find_revision, load_spec
from hub.services.placements.revisions import collect_revisions, last_good, roll_back
from hub.services.placements.status import summarize
from hub.store import queue
from hub.store.queue import Job
from hub.store.schema import dependencies, placements, revisions
from hub.store.transaction import Record, Txn
from hub.tasks.removals import judge_removals, retain
from hub.tasks.rollout import next_step
from hub.tasks.selection import may_move, select_members

_THIS = placements.c.id == bindparam("placement_id")
_LOCK = select(placements).where(_THIS).with_for_update(key_share=True)
_SAVE = update(placements).where(_THIS).returning(placements)
_DEPENDENTS = select(dependencies.c.placement_id).where(dependencies.c.needs == bindparam("name"))
_REJECTED_KEPT = 50


def reconcile_placement(txn: Txn, id: int) -> None:
    job = Job("placement", id)
    placement = txn.first(_LOCK, placement_id=id)
    ticket = queue.read(txn.connection, job)
    if ticket is None:
        return
    due_at = None
    if placement is not None:
        if placement.task_error:
            placement = txn.first(_SAVE, placement_id=id, task_error=None)
        txn.request("placement", txn.scalars(_DEPENDENTS, name=placement.name), urgent=False)
        if placement.deleted_at is None:
            due_at = _advance(txn, placement, replan=ticket.replan)
        else:
            _withdraw(txn, placement)
    txn.finish(job, ticket, due_at)


def _advance(txn: Txn, placement: Record, *, replan: bool) -> float | None:
    spec = load_spec(txn, placement.spec)
    standings = load_standings(txn, placement.id)
    new_generation = placement.observed_generation != placement.generation
    timer_due = placement.reschedule_at is not None and placement.reschedule_at <= txn.now
    if (replan or new_generation or timer_due) and may_move(placement, spec, standings):
        placement = txn.first(_SAVE, placement_id=placement.id, **select_members(txn, placement, spec, standings))
        standings = load_standings(txn, placement.id)

    revision = find_revision(txn, placement, placement.revision)
    removals = judge_removals(txn, placement, spec)
    step, changes = next_step(txn, placement, spec, revision, standings, removals.held.keys())
    for type, message in step.events:
        txn.log(type, message, placement=placement.name)
    outcome = _judge(txn, revision, step)
    if step.roll_back and outcome == "Failed":
        _roll_back(txn, placement, spec, revision, str(step.failed))
        return None
    planned = {"rollout": step.status.to_json(), "rollout_memory": step.memory}
    planned |= retain(placement, spec, removals, changes)
    standings = _save_intents(txn, placement, standings, changes)
    _save_status(txn, placement, standings, planned)
    if new_generation or step.memory.get("proven") != placement.rollout_memory.get("proven"):
        collect_revisions(txn, placement, spec.revision_history_limit)
    return min(filter(None, (step.due_at, placement.reschedule_at)), default=None)


def _judge(txn: Txn, revision: Record, step: Plan) -> str:
    """Record that the revision has proved good or bad, and return its outcome."""
    outcome = "Available" if step.fully_available else "Failed" if step.failed else str(revision.outcome)
    if revision.outcome in (outcome, "Available"):
        return str(revision.outcome)
    if not lock_unproven(txn, revision.placement_id, revision.number):
        return "Available"  # The last report came in meanwhile.
    txn.update(revisions, {revision.id: {"outcome": outcome, "message": step.failed or ""}})
    return outcome


def _roll_back(txn: Txn, placement: Record, spec: PlacementSpec, failed: Record, reason: str) -> None:
    target = find_revision(txn, placement, last_good(txn, placement) or 0)
    rejected = [*placement.rejected, failed.content] if failed.content != target.content else placement.rejected
    txn.update(placements, {placement.id: {"rejected": rejected[-_REJECTED_KEPT:]}})
    roll_back(txn, placement, target, spec, author="fleethub", reason=reason, automatic=True)


def _withdraw(txn: Txn, placement: Record) -> None:
    standings = load_standings(txn, placement.id)
    if not standings:
        txn.execute(delete(placements).where(placements.c.id == placement.id))
        txn.log("PlacementDeleted", "Withdrawn from every member.", placement=placement.name)
        return
    spec = load_spec(txn, placement.spec)
    removals = judge_removals(txn, placement, spec)
    gone = {"withdrawn": True, "abandon": placement.abandon, "leaving": "Policy"}
    rows = (each.row for each in standings if each.row.member not in removals.held)
    changes = {row.id: gone for row in rows if not row.withdrawn or row.abandon != placement.abandon}
    columns = retain(placement, spec, removals, changes)
    _save_status(txn, placement, _save_intents(txn, placement, standings, changes), columns)


def _save_intents(
    txn: Txn, placement: Record, standings: list[Standing], changes: Mapping[int, Mapping[str, Any]]
) -> list[Standing]:
    """Save the changes, have their members rendered, and return the standings as they now are."""
    if not changes:
        return standings
    to_render = [each.row for each in standings if changes.get(each.row.id, {}).keys() - {"waits_for", "relabelled"}]
    save_intents(txn, changes, {row.id: row.member_id for row in to_render})
    return load_standings(txn, placement.id)


def _save_status(txn: Txn, placement: Record, standings: Sequence[Standing], columns: Mapping[str, Any]) -> None:
    columns = {**columns, "observed_generation": placement.generation}
    if any(getattr(placement, name) != value for name, value in columns.items()):
        placement = txn.first(_SAVE, placement_id=placement.id, **columns)
    summary = summarize(placement, standings, txn.now)
    counts, alarmed = summary.member_counts, placement.summary.get("alarmed", False)
    if counts.failed and not alarmed:
        alarmed = True
        cause = next(f"{each.row.member}: {each.message}" for each in standings if each.failing)
        txn.log("Failed", cause if summary.phase != "Failed" else summary.message, placement=placement.name)
    elif alarmed and summary.phase == "Available":
        alarmed = False
        txn.log("Recovered", summary.message, placement=placement.name)
    if (stored := {**summary.to_json(), "alarmed": alarmed}) != placement.summary:
        txn.update(placements, {placement.id: {"summary": stored}})
