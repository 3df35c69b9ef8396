"""One transaction, and what has to happen when it ends."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Connection, CursorResult, Executable, Table, Update, bindparam, func, insert, select, update

from fleet_api.spec.strategy import Confirm
from hub.store import bulk, queue
from hub.store.queue import Job, Kind, Ticket
from hub.store.schema import events
from hub.store.vault import Keyring

# A result row, read by column name.
Record = Any
Values = Mapping[str, Any]
_Item = TypeVar("_Item")
_MAX_EVENT_CHARACTERS = 2000


class Lock(IntEnum):
    """What only one transaction may do at a time."""

    MIGRATE = 0x666C6501
    PICK = 0x666C6502
    DEPEND = 0x666C6503
    TOKENS = 0x666C6504
    LOG = 0x666C6505


@dataclass
class Hints:
    """What to tell workers and waiting agents after the commit. Losing it costs only time."""

    jobs: list[Job] = field(default_factory=list)
    unhurried: list[Job] = field(default_factory=list)
    """Worth a short delay, so that one run takes in a burst of reports."""
    delay: float = 0
    members: set[int] = field(default_factory=set)


def chunks(items: Iterable[_Item], size: int = 5000) -> Iterator[list[_Item]]:
    """Both databases limit the parameters of one statement."""
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def take_lock(connection: Connection, lock: Lock) -> None:
    # SQLite has one writer anyway.
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(int(lock))))


class Txn:
    """Rows are locked in this order: placement or member, revision, bindings by id, queue, event log."""

    def __init__(
        self,
        connection: Connection,
        keyring: Keyring,
        digest_key: bytes,
        lease_seconds: float,
        confirm_removals: Confirm = "Never",
    ) -> None:
        self.connection = connection
        self.keyring = keyring
        self.digest_key = digest_key
        self.lease_seconds = lease_seconds
        self.confirm_removals = confirm_removals
        self.now = time.time()
        self.hints = Hints()
        self._replans: dict[Job, bool] = {}
        self._urgent: set[Job] = set()
        self._events: list[Values] = []
        self._done: tuple[Job, Ticket, float | None] | None = None

    @property
    def dialect(self) -> str:
        return self.connection.dialect.name

    def execute(self, statement: Executable, values: Values | Sequence[Values] | None = None) -> CursorResult[Any]:
        return self.connection.execute(statement, values)

    def all(self, statement: Executable, **values: Any) -> Sequence[Record]:
        return self.connection.execute(statement, values).all()

    def first(self, statement: Executable, **values: Any) -> Record:
        return self.connection.execute(statement, values).first()

    def scalar(self, statement: Executable, **values: Any) -> Any:
        return self.connection.scalar(statement, values)

    def scalars(self, statement: Executable, **values: Any) -> Sequence[Any]:
        return self.connection.scalars(statement, values).all()

    def insert(self, table: Table, rows: Sequence[Values]) -> None:
        """All the rows have the same columns, and none is binary."""
        if len(rows) > 1 and self.dialect == "postgresql":
            self.execute(bulk.insert_rows(table, tuple(rows[0])), {"rows": rows})
        elif rows:
            self.execute(insert(table), rows)

    def update_guarded(self, table: Table, changes: Mapping[int, Values]) -> None:
        """As `update`, but quicker, for rows that another lock already guards."""
        if len(changes) < 2 or self.dialect != "postgresql":
            self.update(table, changes)
            return
        alike = defaultdict(list)
        for id, columns in changes.items():
            alike[tuple(columns)].append({**columns, "id": id})
        for names, rows in alike.items():
            self.execute(bulk.update_rows(table, names), {"rows": rows})

    def update(self, table: Table, changes: Mapping[int, Values], statement: Executable | None = None) -> None:
        """Set columns of rows by id, locking them in the order of their ids. `statement` extends `update_by_id`."""
        statement = update_by_id(table) if statement is None else statement
        run: list[Values] = []
        for id in sorted(changes):
            row = {**changes[id], "row_id": id}
            if run and row.keys() != run[0].keys():
                self.execute(statement, run)
                run = []
            run.append(row)
        if run:
            self.execute(statement, run)

    def lock(self, lock: Lock) -> None:
        take_lock(self.connection, lock)

    def request(self, kind: Kind, ids: Iterable[int], *, replan: bool = False, urgent: bool = True) -> None:
        """Have a task run for each. `replan` says that the choice of members may have to change."""
        for id in ids:
            job = Job(kind, id)
            self._replans[job] = replan or self._replans.get(job, False)
            if urgent:
                self._urgent.add(job)

    def finish(self, job: Job, ticket: Ticket, due_at: float | None = None) -> None:
        self._done = job, ticket, due_at

    def wake(self, member_id: int) -> None:
        self.hints.members.add(member_id)

    def log(
        self,
        type: str,
        message: str,
        *,
        actor: str = "fleethub",
        placement: str | None = None,
        member: str | None = None,
    ) -> None:
        event = {"type": type, "actor": actor, "placement": placement, "member": member, "time": self.now}
        self._events.append({**event, "message": message[:_MAX_EVENT_CHARACTERS]})

    def before_commit(self) -> None:
        """Write the rows that many transactions want, last, so that their locks are held briefly."""
        if self._done and self._done[0].kind == "member":
            self._mark_done(*self._done)
        if self._replans:
            idle = queue.request(self.connection, self._replans, self.now)
            self.hints.jobs += sorted(self._urgent)
            self.hints.unhurried += sorted(idle - self._urgent)
        if self._done and self._done[0].kind != "member":
            self._mark_done(*self._done)
        if self._events:
            # Ids then become visible in order, so whoever follows the log by id misses nothing.
            self.lock(Lock.LOG)
            self.insert(events, self._events)

    def _mark_done(self, job: Job, ticket: Ticket, due_at: float | None) -> None:
        if queue.finish(self.connection, job, ticket, self.now, due_at):
            self.hints.unhurried.append(job)
            # However fast reports come, a large placement's task takes only a fraction of a worker.
            self.hints.delay = min(8 * (time.time() - self.now), 1)


@cache
def update_by_id(table: Table) -> Update:
    return update(table).where(table.c.id == bindparam("row_id"))
