"""Running the task for several small placements in one transaction, since a commit costs more than one of them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Sequence

from hub.errors import LockTimeoutError
from hub.features.placements.placement_task.pacing import rest_after
from hub.features.placements.placement_task.task import reconcile_placement, run_job
from hub.store import queue
from hub.store.database import Database
from hub.store.members import FEW_MEMBERS
from hub.store.schema import PlacementRow
from hub.store.sets import among
from hub.store.transaction import Txn

_LARGEST_BATCH = 25
_BATCH_SECONDS = 0.1
# A batch takes the rows of one placement after another's, which is not in the order of their ids. So it gives way.
_LOCK_SECONDS = 0.2
_SMALL = PlacementRow.query().where(among(PlacementRow.id, "ids"), PlacementRow.wanted <= FEW_MEMBERS)
_LOCK_SMALL = _SMALL.order_by(PlacementRow.id).with_for_update(key_share=True, skip_locked=True)


def reconcile_placements(database: Database, ids: Sequence[int]) -> Sequence[int]:
    """Runs the task for at least one of these placements, and returns the others."""
    if len(ids) > 1:
        with contextlib.suppress(LockTimeoutError):
            if done := database.write(_reconcile_small, ids[:_LARGEST_BATCH]):
                return [id for id in ids if id not in done]
    database.write(reconcile_placement, ids[0])
    return ids[1:]


def _reconcile_small(txn: Txn, ids: Sequence[int]) -> Collection[int]:
    """Returns the ids of those that need no run any more."""
    started = time.monotonic()
    if not (placements := {row.id: row for row in txn.rows(_LOCK_SMALL, ids=list(ids))}):
        return ()
    txn.limit_lock_waits(_LOCK_SECONDS)
    jobs, runs = queue.waiting(txn.connection, "placement", list(placements)), {}
    for job in sorted(jobs):
        runs[job] = run_job(txn, job, placements[job.key.id])
        # A new placement may turn out to be large.
        if time.monotonic() > started + _BATCH_SECONDS:
            break
    rest = rest_after(time.monotonic() - started)
    for job, run in runs.items():
        txn.finish(job, run.due_at, rest=rest, polls=run.polls)
    return placements.keys() - {job.key.id for job in jobs if job not in runs}
