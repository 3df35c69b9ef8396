"""Running one job, and what happens when it fails: a growing pause, and a cause that status shows."""

from __future__ import annotations

import traceback
from pathlib import Path

from sqlalchemy import exc, select, update

from fleet_api.errors import FleethubError
from fleet_api.reasons import Reason
from hub.services.agents.work import binding_failure
from hub.services.members.presence import lock_member
from hub.store import queue
from hub.store.database import Database
from hub.store.queue import Job, Kind
from hub.store.schema import UNRENDERED, bindings, placements
from hub.store.transaction import Txn
from hub.tasks.member import reconcile_member
from hub.tasks.placement import reconcile_placement


def attempt(database: Database, kind: Kind, id: int) -> None:
    """Raises what the task raised. The job stays in SQL, and the sweep queues it again after its pause."""
    try:
        database.write(reconcile_member if kind == "member" else reconcile_placement, id)
    except Exception as error:
        database.write(_record_failure, Job(kind, id), _cause(error))
        raise


def _cause(error: Exception) -> str:
    if isinstance(error, FleethubError):
        return str(error)
    if isinstance(error, exc.DBAPIError):
        return str(error.orig).partition("\n")[0]
    # Any other message may quote a manifest, and so a Secret's value.
    raised = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(raised.filename).name}, line {raised.lineno}"


def _record_failure(txn: Txn, job: Job, cause: str) -> None:
    message = f"The hub's {job.kind} task fails: {cause.rstrip('.')[:500]}. It is tried again; see the worker's log."
    if job.kind == "placement":
        marked = update(placements).where(placements.c.id == job.id).values(task_error=message)
        subject = {"placement": txn.scalar(marked.returning(placements.c.name))}
    else:
        member = lock_member(txn, job.id)
        subject = {"member": member and member.name}
        waiting = txn.all(select(bindings).where(bindings.c.member_id == job.id, UNRENDERED))
        failures = {row.id: binding_failure(txn, row, Reason.TASK_FAILED, message, cause) for row in waiting}
        txn.update(bindings, failures)
        txn.request("placement", [row.placement_id for row in waiting], urgent=False)
    if queue.back_off(txn.connection, job, txn.now) == 1:
        txn.log("TaskFailed", message, **subject)
