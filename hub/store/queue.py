"""The durable record of what the tasks have yet to do. Redis only hints at it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Executable, and_, bindparam, case, or_, select, update

from hub.store.engine import upsert
from hub.store.schema import queue

Kind = Literal["member", "placement"]


class Job(NamedTuple):
    kind: Kind
    id: int


class Ticket(NamedTuple):
    """What a task read before it began, and so may mark as processed."""

    requested: int
    replan: bool


_LONGEST_PAUSE_SECONDS = 300
_q = queue.c
LAGGING = _q.requested > _q.processed
_THIS = and_(_q.kind == bindparam("job_kind"), _q.id == bindparam("job_id"))
_READ = select(_q.requested, _q.replan > _q.processed).where(_THIS, LAGGING)
_FINISH = (
    update(queue)
    .where(_THIS)
    .values(processed=bindparam("ticket"), due_at=bindparam("due"), lagging_since=bindparam("started"), failures=0)
    .returning(LAGGING)
)


@cache
def _bump(dialect: str) -> Executable:
    insert = upsert(dialect, queue)
    new = insert.excluded
    changes = {
        "requested": _q.requested + 1,
        "replan": case((new.replan > 0, _q.requested + 1), else_=_q.replan),
        "lagging_since": case((LAGGING, _q.lagging_since), else_=new.lagging_since),
        "enqueued_at": case((LAGGING, _q.enqueued_at), else_=new.enqueued_at),
    }
    bump = insert.on_conflict_do_update(index_elements=["kind", "id"], set_=changes)
    return bump.returning(_q.kind, _q.id, _q.requested - _q.processed)


def request(connection: Connection, replans: Mapping[Job, bool], now: float) -> set[Job]:
    """Bump each job's counter, in one order everywhere. Returns the jobs that had nothing waiting before."""
    rows = [
        {"kind": kind, "id": id, "requested": 1, "replan": int(replan), "lagging_since": now, "enqueued_at": now}
        for (kind, id), replan in sorted(replans.items())
    ]
    bumped: Any = connection.execute(_bump(connection.dialect.name), rows)
    return {Job(kind, id) for kind, id, waiting in bumped if waiting == 1}


def read(connection: Connection, job: Job) -> Ticket | None:
    row = connection.execute(_READ, {"job_kind": job.kind, "job_id": job.id}).first()
    return Ticket(row[0], bool(row[1])) if row else None


def finish(connection: Connection, job: Job, ticket: Ticket, started: float, due_at: float | None) -> bool:
    """Returns whether more was requested meanwhile."""
    values = {"job_kind": job.kind, "job_id": job.id, "ticket": ticket.requested, "due": due_at, "started": started}
    return bool(connection.scalar(_FINISH, values))


def back_off(connection: Connection, job: Job, now: float) -> int:
    """Keep the sweep from a failed job, for twice as long each time. Returns how many times in a row it has failed."""
    this = {"job_kind": job.kind, "job_id": job.id}
    failures: int = (connection.scalar(select(_q.failures).where(_THIS).with_for_update(), this) or 0) + 1
    pause = min(2 ** min(failures - 1, 20), _LONGEST_PAUSE_SECONDS)
    connection.execute(update(queue).where(_THIS).values(failures=failures, enqueued_at=now + pause), this)
    return failures


def overdue(connection: Connection, now: float, lost_after: float) -> list[Job]:
    """The jobs whose timer is due or whose hint seems lost, marked as enqueued."""
    due = _q.due_at <= now
    wanted = select(_q.kind, _q.id, due).where(or_(due, and_(LAGGING, _q.enqueued_at <= now - lost_after)))
    rows = connection.execute(wanted.order_by(_q.kind, _q.id).with_for_update(skip_locked=True)).all()
    if rows:
        connection.execute(
            update(queue)
            .where(_THIS)
            .values(
                enqueued_at=now,
                requested=case((due, _q.requested + 1), else_=_q.requested),
                lagging_since=case((LAGGING, _q.lagging_since), else_=now),
                due_at=case((due, None), else_=_q.due_at),
            ),
            [{"job_kind": kind, "job_id": id} for kind, id, _ in rows],
        )
    return [Job(kind, id) for kind, id, _ in rows]
