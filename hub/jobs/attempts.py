"""Running jobs, and what happens when one fails: a growing pause, and a cause that status shows."""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

from sqlalchemy import exc, select, update

from fleet_api.errors import FleethubError
from fleet_api.reasons import Reason
from fleet_runtime.programs import stopped_by
from hub.features.charts.task import MembersFailedError
from hub.features.placements.member_task.task import reconcile_members
from hub.features.placements.placement_task.batches import reconcile_placements
from hub.jobs.active_claims import ActiveClaims
from hub.jobs.slow_tasks import SLOW_TASKS, SlowTask
from hub.store import claims, queue
from hub.store.bindings import Transitions
from hub.store.claims import Claim, ClaimedDatabase, JobStoppedError
from hub.store.database import Database
from hub.store.inventories import AWAITS_RENDER
from hub.store.members import lock_members
from hub.store.queue import JobKey
from hub.store.schema import UNBUILT, BindingRow, MemberRow, PlacementRow, TaskName
from hub.store.transaction import Txn


def attempt(
    database: Database,
    task: TaskName,
    ids: Sequence[int],
    slow_tasks: Mapping[TaskName, SlowTask] = SLOW_TASKS,
    active_claims: ActiveClaims | None = None,
) -> Sequence[int]:
    """Runs the task for these ids. Returns the ids that did not fit one batch, and raises what the task raised.

    A single job that fails is queued again by the sweep, after its pause.
    """
    if slow := slow_tasks.get(task):
        for id in ids:
            _attempt_under_claim(database, slow, JobKey(task, id), active_claims or ActiveClaims())
        return ()
    try:
        if task == "member":
            return reconcile_members(database, ids)
        return reconcile_placements(database, ids) if ids else ()
    except Exception as error:
        if len(ids) == 1:
            database.write(_record_failure, JobKey(task, ids[0]), error)
        raise


def _attempt_under_claim(database: Database, task: SlowTask, job: JobKey, active_claims: ActiveClaims) -> None:
    """Claims a slow job and runs it. If the database fails here, the claim lapses and the sweep finds the job."""
    if (claim := database.write(claims.take, job)) is None:
        return
    try:
        with active_claims.renewing(claim), stopped_by(claim.check):
            again_in = task.run(ClaimedDatabase(database, claim), claim)
    except JobStoppedError:
        database.write(_hand_back, claim)
    except Exception as error:
        database.write(_give_up, claim, error)
        raise
    else:
        database.write(_finish, claim, again_in)


def _hand_back(txn: Txn, claim: Claim) -> None:
    if claims.release(txn, claim):
        txn.hints.jobs.append(claim.job.key)


def _give_up(txn: Txn, claim: Claim, error: Exception) -> None:
    if claims.release(txn, claim):
        _record_failure(txn, claim.job.key, error)


def _finish(txn: Txn, claim: Claim, again_in: float | None) -> None:
    if claims.release(txn, claim):
        task = claim.job.key.task
        txn.finish(claim.job, txn.now + again_in if again_in else None)
        # A hint that came during the run found the job claimed.
        if again_in == 0 or claim.job.requested < queue.waiting(txn.connection, task, [claim.id])[0].requested:
            txn.enqueue(task, [claim.id])


def cause_of(error: Exception) -> str:
    """What status and the log say of an error."""
    if isinstance(error, MembersFailedError):
        return cause_of(next(iter(error.errors.values())))
    if isinstance(error, FleethubError):
        return str(error)
    if isinstance(error, exc.DBAPIError):
        return str(error.orig).partition("\n")[0]
    # Any other message may quote a manifest, and so a Secret's value.
    raised = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(raised.filename).name}, line {raised.lineno}"


def _message(task: TaskName, cause: str) -> str:
    return f"The hub's {task} task fails: {cause.rstrip('.')[:500]}. It is tried again; see the worker's log."


def _record_failure(txn: Txn, job: JobKey, error: Exception) -> None:
    message = _message(job.task, cause := cause_of(error))
    placement = member = None
    if job.task == "placement":
        marked = update(PlacementRow).where(PlacementRow.id == job.id).values({PlacementRow.task_error: message})
        placement = txn.scalar(marked.returning(PlacementRow.name))
    elif job.task == "chart":
        placement = txn.scalar(select(PlacementRow.name).where(PlacementRow.id == job.id))
        _fail_renders(txn, job.id, error)
    elif job.task == "member":
        member = next((row.name for row in lock_members(txn, [job.id])), None)
        transitions = Transitions(txn)
        for binding in txn.rows(BindingRow.query().where(BindingRow.member_id == job.id, UNBUILT)):
            transitions.fail(binding, Reason.TASK_FAILED, message, cause)
        transitions.save()
    if queue.back_off(txn.connection, job, txn.now) == 1:
        txn.log("TaskFailed", message, placement=placement, member=member)


def _fail_renders(txn: Txn, placement_id: int, error: Exception) -> None:
    transitions, waiting = Transitions(txn), (BindingRow.placement_id == placement_id, AWAITS_RENDER)
    names = dict(txn.tuples(select(BindingRow.id, MemberRow.name).join_from(BindingRow, MemberRow).where(*waiting)))
    for binding in txn.rows(BindingRow.query().where(*waiting)):
        own = error.errors.get(names.get(binding.id, "")) if isinstance(error, MembersFailedError) else error
        if own and binding.error != (message := _message("chart", cause := cause_of(own))):
            transitions.fail(binding, Reason.TASK_FAILED, message, cause)
    transitions.save()
