"""Running jobs, and what happens when one fails: a growing pause, and a cause that status shows."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import exc, select, update

from fleet_api.errors import FleethubError
from fleet_api.reasons import Reason
from hub.chart_task.task import MembersFailedError, render_charts
from hub.member_task.commit import commit
from hub.member_task.load import load
from hub.member_task.render import render
from hub.placement_task.task import reconcile_placement
from hub.repositories.task import RepositoryTask
from hub.settings import Settings
from hub.store import queue
from hub.store.bindings import Transitions
from hub.store.database import Database
from hub.store.inventories import AWAITS_RENDER
from hub.store.members import lock_members
from hub.store.queue import JobKey
from hub.store.schema import UNRENDERED, BindingRow, MemberRow, PlacementRow, TaskName
from hub.store.transaction import Txn
from hub.workers.slow_jobs import release_claim


class SlowTask(NamedTuple):
    run: Callable[[Database, int], None]
    """Reads its job with `queue.waiting`, waits with no transaction open, and ends with `txn.finish`."""
    threads: int


SLOW_TASKS: dict[TaskName, SlowTask] = {
    "chart": SlowTask(render_charts, threads=4),
}
"""See `hub.workers.slow_jobs`."""


def slow_tasks_of(settings: Settings, stopping: threading.Event) -> dict[TaskName, SlowTask]:
    """With those that keep something of their own for each worker."""
    repositories = RepositoryTask(settings.data_dir / "checkouts", settings.git_timeout_seconds, stopping)
    return {"repository": SlowTask(repositories.run, threads=8), **SLOW_TASKS}


def reconcile_members(database: Database, ids: Sequence[int]) -> Sequence[int]:
    batch = database.read(load, ids)
    if batch.jobs:
        database.write(commit, batch.jobs, render(batch, database.digest_of))
    return batch.left_over


def attempt(
    database: Database, task: TaskName, ids: Sequence[int], slow_tasks: Mapping[TaskName, SlowTask] = SLOW_TASKS
) -> Sequence[int]:
    """Returns the ids that did not fit one batch, and raises what the task raised.

    A single job that fails is queued again by the sweep, after its pause.
    """
    try:
        if task == "member":
            return reconcile_members(database, ids)
        if task in slow_tasks:
            for id in ids:
                slow_tasks[task].run(database, id)
                database.write(release_claim, JobKey(task, id))
        else:
            for id in ids:
                database.write(reconcile_placement, id)
    except Exception as error:
        if len(ids) == 1:
            database.write(_record_failure, JobKey(task, ids[0]), error)
        raise
    return ()


def _cause(error: Exception) -> str:
    if isinstance(error, MembersFailedError):
        return _cause(next(iter(error.errors.values())))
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
    message = _message(job.task, cause := _cause(error))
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
        for binding in txn.rows(BindingRow.query().where(BindingRow.member_id == job.id, UNRENDERED)):
            transitions.fail(binding, Reason.TASK_FAILED, message, cause)
        transitions.save()
    if queue.back_off(txn.connection, job, txn.now) == 1:
        txn.log("TaskFailed", message, placement=placement, member=member)


def _fail_renders(txn: Txn, placement_id: int, error: Exception) -> None:
    transitions, waiting = Transitions(txn), (BindingRow.placement_id == placement_id, AWAITS_RENDER)
    names = dict(txn.tuples(select(BindingRow.id, MemberRow.name).join_from(BindingRow, MemberRow).where(*waiting)))
    for binding in txn.rows(BindingRow.query().where(*waiting)):
        own = error.errors.get(names.get(binding.id, "")) if isinstance(error, MembersFailedError) else error
        if own and binding.error != (message := _message("chart", cause := _cause(own))):
            transitions.fail(binding, Reason.TASK_FAILED, message, cause)
    transitions.save()
