"""One transaction, and what has to happen when it ends."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from operator import attrgetter
from typing import TypeVar, TypeVarTuple, cast

import sqlalchemy
from sqlalchemy import Connection, Executable, Insert, Integer, Update, bindparam, func, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute
from sqlalchemy.sql.selectable import TypedReturnsRows

from fleet_api.models.members import Scope
from hub.store import queue
from hub.store.keyring import Keyring, keyed_digest
from hub.store.private_reads import RowFilter
from hub.store.queue import Job, JobKey
from hub.store.rows import Projection, Row, Values, row_maker
from hub.store.schema import EventRow, TaskName
from hub.store.sets import among, json_rows

_Item = TypeVar("_Item")
_Row = TypeVar("_Row", bound=Projection)
_Stored = TypeVar("_Stored", bound=Row)
_Columns = TypeVarTuple("_Columns")
_Amounts = tuple[tuple[str, int], ...]
Increments = Mapping[InstrumentedAttribute[int], int]
"""What to add, by column."""
_MAX_EVENT_CHARACTERS = 2000
_LOCK_TIMEOUT = select(func.set_config("lock_timeout", bindparam("milliseconds"), True))
_TAKE_LOCK = select(func.pg_advisory_xact_lock(bindparam("lock", type_=Integer)))
_PREFER_INDEXES = sqlalchemy.text("SET LOCAL enable_seqscan = off")
_MANY_ROWS = 50
_NAME = attrgetter("key")


class Lock(IntEnum):
    """What only one transaction may do at a time."""

    MIGRATE = 0x666C6501
    PICK = 0x666C6502
    DEPEND = 0x666C6503
    TOKENS = 0x666C6504
    LOG = 0x666C6505
    EVIDENCE = 0x666C6506
    ENROL = 0x666C6507
    AGENT_UPGRADE = 0x666C6508


@dataclass
class Hints:
    """What to tell workers and waiting agents after the commit. Losing it costs only time."""

    jobs: list[JobKey] = field(default_factory=list)
    low_priority: list[JobKey] = field(default_factory=list)
    """Worth a short delay, so that one run takes in a burst of reports."""
    delay: float = 0
    members: set[int] = field(default_factory=set)


def chunks(items: Iterable[_Item], size: int = 5000) -> Iterator[list[_Item]]:
    """Splits items into lists, because both databases limit the parameters of one statement."""
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def take_lock(connection: Connection, lock: Lock) -> None:
    # SQLite has one writer anyway.
    if connection.dialect.name == "postgresql":
        connection.execute(_TAKE_LOCK, {"lock": int(lock)})


@dataclass(eq=False)
class Txn:
    """One transaction, with the jobs, events and hints that its commit brings about.

    Rows are locked in this order: placement or members, revision, bindings by id, queue by key, event log.
    """

    connection: Connection
    keyring: Keyring
    digest_key: bytes = field(repr=False)
    readable: Sequence[Scope] | None = None
    """The scopes of a private caller. Statements then see and change only the rows that one of them covers."""

    def __post_init__(self) -> None:
        self.dialect = self.connection.dialect.name
        self.now = time.time()
        self.hints = Hints()
        self.blobs_put: set[str] = set()
        """The digests of the blobs that this transaction has stored, or has locked against collection."""
        self.is_same_hub = False
        self._filter = None if self.readable is None else RowFilter(self.connection, self.readable)
        self._replans: dict[JobKey, bool] = {}
        self._urgent: set[JobKey] = set()
        self._can_wait: dict[JobKey, bool] = {}
        self._prefers_indexes = False
        self._events: list[Values] = []
        self._finished: dict[Job, tuple[float | None, float, bool]] = {}

    def every_row(self) -> AbstractContextManager[None]:
        """Statements in this block see every row, even for a private caller. Tell the caller nothing of the others."""
        return self._filter.lifted() if self._filter else nullcontext()

    def refresh_readable(self) -> None:
        """Works out again which placements a private caller may read, as was done when the transaction began."""
        if self._filter:
            self._filter.refresh()

    @property
    def logged(self) -> list[str]:
        """The messages of the events that this transaction has logged so far."""
        return [str(each[EventRow.message]) for each in self._events]

    def digest_of(self, content: bytes) -> str:
        return keyed_digest(self.digest_key, content)

    def execute(self, statement: Executable, **parameters: object) -> int:
        """Runs a statement, and returns how many rows it changed."""
        return self.connection.execute(statement, parameters).rowcount

    def rows(self, statement: TypedReturnsRows[_Row], **parameters: object) -> Sequence[_Row]:
        result = self.connection.execute(statement, parameters)
        return cast(Sequence[_Row], list(map(row_maker(tuple(result.keys())), result.all())))

    def row(self, statement: TypedReturnsRows[_Row], **parameters: object) -> _Row | None:
        found = self.connection.execute(statement, parameters).first()
        return None if found is None else cast(_Row, _named(found))

    def one(self, statement: TypedReturnsRows[_Row], **parameters: object) -> _Row:
        return cast(_Row, _named(self.connection.execute(statement, parameters).one()))

    def tuples(self, statement: TypedReturnsRows[*_Columns], **parameters: object) -> Sequence[tuple[*_Columns]]:
        return self.connection.execute(statement, parameters).all()

    def scalar(self, statement: TypedReturnsRows[_Item], **parameters: object) -> _Item | None:
        return self.connection.scalar(statement, parameters)

    def scalars(self, statement: TypedReturnsRows[_Item], **parameters: object) -> Sequence[_Item]:
        return self.connection.scalars(statement, parameters).all()

    def add(self, table: type[_Stored], values: Values) -> _Stored:
        return cast(_Stored, _named(self.connection.execute(_insert_returning(table), _by_name(values)).one()))

    def change(self, table: type[_Stored], id: int, values: Values) -> _Stored:
        """Sets columns of one row, and returns the row as it now is."""
        changed = _update_returning(table)
        return cast(_Stored, _named(self.connection.execute(changed, _by_name(values, row_id=id)).one()))

    def insert(self, table: type[Row], rows: Sequence[Values]) -> None:
        """Inserts rows. They must all have the same columns, and none may be binary."""
        if len(rows) > 1 and self.dialect == "postgresql":
            self.execute(_insert_from_json(table, tuple(_by_name(rows[0]))), rows=[_not_null(row) for row in rows])
        elif rows:
            self.connection.execute(_insert(table), [_by_name(row) for row in rows])

    def update(self, table: type[Row], changes: Mapping[int, Values]) -> None:
        """Set columns of rows by id, locking them in that order."""
        if len(changes) > 1:
            self.lock_rows(table, changes)
        self.update_guarded(table, changes)

    def update_guarded(
        self, table: type[Row], changes: Mapping[int, Values], increments: Mapping[int, Increments] | None = None
    ) -> None:
        """As `update`, for rows that a lock already guards. Rows that set the same columns share a statement."""
        alike = defaultdict(list)
        for id, values in changes.items():
            raised = increments.get(id, {}) if increments else {}
            alike[tuple(map(_NAME, values)), tuple(zip(map(_NAME, raised), raised.values(), strict=True))].append(id)
        for (names, amounts), ids in alike.items():
            if len(ids) > 1 and self.dialect == "postgresql":
                self.prefer_indexes(len(ids))
                rows = [_not_null(changes[id]) | {"row_id": id} for id in ids]
                self.execute(_update_from_json(table, names, amounts), rows=rows)
            else:
                rows = [_by_name(changes[id], row_id=id) for id in ids]
                self.connection.execute(_update_by_id(table, amounts), rows)

    def lock_rows(self, table: type[Row], ids: Iterable[int]) -> None:
        if self.dialect == "postgresql":
            self.execute(_lock_by_id(table), ids=list(ids))

    def lock(self, lock: Lock) -> None:
        take_lock(self.connection, lock)

    def try_lock(self, lock: Lock, name: str) -> bool:
        """Whether no other transaction has that lock under this name. It never waits."""
        attempt = select(func.pg_try_advisory_xact_lock(int(lock), func.hashtext(name)))
        return self.dialect != "postgresql" or bool(self.scalar(attempt))

    def prefer_indexes(self, rows: int) -> None:
        """Call it before a statement that looks this many rows up by key. It holds for the rest of the transaction.

        Bulk work grows a table faster than its statistics, and PostgreSQL would read all of it for each batch.
        """
        if self.dialect == "postgresql" and rows >= _MANY_ROWS and not self._prefers_indexes:
            self._prefers_indexes = True
            self.execute(_PREFER_INDEXES)

    def limit_lock_waits(self, seconds: float) -> None:
        """Makes any later wait for a lock that takes longer than this end the transaction with LockTimeoutError."""
        if self.dialect == "postgresql":
            self.execute(_LOCK_TIMEOUT, milliseconds=str(round(seconds * 1000)))

    def enqueue(
        self, task: TaskName, ids: Iterable[int], *, replan: bool = False, urgent: bool = True, can_wait: bool = False
    ) -> None:
        """Queues the task for each id. `replan` says that the choice of members may have to change.

        With `can_wait`, a job that polls is left to its timer.
        """
        for key in (JobKey(task, id) for id in ids):
            self._replans[key] = replan or self._replans.get(key, False)
            self._can_wait[key] = can_wait and self._can_wait.get(key, True)
            if urgent:
                self._urgent.add(key)

    def finish(self, job: Job, due_at: float | None = None, *, rest: float = 0, polls: bool = False) -> None:
        """Marks the job as done, with a timer at `due_at`. If it was requested again, it waits `rest` seconds first.

        With `polls`, requests that can wait are dropped until a run ends without it.
        """
        assert due_at or not polls
        self._finished[job] = due_at, rest, polls
        if job.polls and not polls:
            # Requests may have been dropped during this run.
            self.enqueue(job.key.task, [job.key.id], urgent=False)

    def wake(self, member_id: int) -> None:
        self.hints.members.add(member_id)

    def log(
        self,
        type: str,
        text: str,
        *,
        actor: str = "fleethub",
        placement: str | None = None,
        member: str | Collection[str] | None = None,
    ) -> None:
        """Adds an event. `member` may be several, on which the same thing has happened."""
        names = [member] if isinstance(member, str) else sorted(member or ())
        about: Values = {
            EventRow.actor: actor,
            EventRow.placement: placement,
            EventRow.member: names[0] if len(names) == 1 else None,
            EventRow.members: names if len(names) > 1 else None,
        }
        message = text[:_MAX_EVENT_CHARACTERS]
        self._events.append({**about, EventRow.type: type, EventRow.time: self.now, EventRow.message: message})

    def before_commit(self) -> None:
        """Writes the queue and the event log. Many transactions want those rows, so they are locked last."""
        for task in sorted({key.task for key in self._replans} | {job.key.task for job in self._finished}):
            self._update_queue(task)
        if self._events:
            # Ids then become visible in order, so whoever follows the log by id misses nothing.
            self.lock(Lock.LOG)
            self.insert(EventRow, self._events)

    def _update_queue(self, task: TaskName) -> None:
        replans = {key.id: replan for key, replan in self._replans.items() if key.task == task}
        finished = sorted(job for job in self._finished if job.key.task == task)
        # Enqueuing alone takes its rows in order.
        if finished and len(ids := {*replans, *(job.key.id for job in finished)}) > 1:
            queue.lock(self.connection, task, ids)
        if replans:
            can_wait = (id for id in replans if self._can_wait[JobKey(task, id)])
            is_first = queue.enqueue(self.connection, task, replans, can_wait, self.now)
            self.hints.jobs += sorted(self._urgent.intersection(is_first))
            self.hints.low_priority += sorted(key for key in is_first.keys() - self._urgent if is_first[key])
        alike = defaultdict(list)
        for job in finished:
            alike[self._finished[job]].append(job)
        for (due_at, rest, polls), some in alike.items():
            lagging = queue.finish(self.connection, some, self.now, due_at, time.time() + rest, polls=polls)
            if requested_again := [key for key in lagging if key not in self._urgent]:
                self.hints.low_priority += requested_again
                self.hints.delay = max(self.hints.delay, rest)


def _named(row: sqlalchemy.Row[*tuple[object, ...]]) -> object:
    return row_maker(row._fields)(row)


def _by_name(values: Values, **more: object) -> dict[str, object]:
    return {column.key: value for column, value in values.items()} | more


def _not_null(values: Values) -> dict[str, object]:
    """A row for `json_rows`, which reads a missing name as NULL."""
    return {column.key: value for column, value in values.items() if value is not None}


# SQLAlchemy takes longer to build a statement and find it in its cache than the database takes to run it.
@cache
def _insert(table: type[Row]) -> Insert:
    return insert(table.__table__).inline()


@cache
def _insert_returning(table: type[Row]) -> Executable:
    return insert(table.__table__).returning(*table.columns())


@cache
def _lock_by_id(table: type[Row]) -> Executable:
    id = table.__mapper__.attrs.id.class_attribute
    return select(id).where(among(id, "ids")).order_by(id).with_for_update(key_share=True)


def _raising(table: type[Row], amounts: _Amounts) -> Update:
    columns = table.__table__.c
    return update(table.__table__).values({name: columns[name] + amount for name, amount in amounts})


@cache
def _update_by_id(table: type[Row], amounts: _Amounts = ()) -> Update:
    return _raising(table, amounts).where(table.__table__.c.id == bindparam("row_id"))


@cache
def _update_returning(table: type[Row]) -> Executable:
    return _update_by_id(table).returning(*table.columns())


# On PostgreSQL, many rows go as one JSON parameter. The driver would otherwise send a statement for each.
@cache
def _insert_from_json(table: type[Row], names: tuple[str, ...]) -> Executable:
    return insert(table.__table__).from_select(names, select(json_rows(table, names)))


@cache
def _update_from_json(table: type[Row], names: tuple[str, ...], amounts: _Amounts) -> Executable:
    rows_table = json_rows(table, (*names, "row_id"))
    values = {name: rows_table.c[name] for name in names}
    return _raising(table, amounts).where(table.__table__.c.id == rows_table.c.row_id).values(values)
