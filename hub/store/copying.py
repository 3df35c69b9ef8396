"""Copying every row out of a database and into one, whichever kind it is and whichever schema revision it has."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from sqlalchemy import JSON, Connection, LargeBinary, MetaData, Table, create_engine, exc, func, insert, inspect, select

from hub.store import migrate
from hub.store.backup_file import DamagedError, TableRows
from hub.store.keyring import Keyring

# A blob can take megabytes, and any other row little.
_BLOBS_AT_ONCE, _ROWS_AT_ONCE = 20, 500
_DEADLOCK = "40P01"


@cache
def _table_names(revision: str) -> list[str]:
    """The names of the tables that the migrations make. The database may have other people's tables too."""
    with create_engine("sqlite://").begin() as scratch:
        migrate.advance(scratch, revision)
        return inspect(scratch).get_table_names()


def _reflect(connection: Connection, revision: str) -> MetaData:
    found = MetaData()
    found.reflect(connection, only=_table_names(revision))
    for column in (column for table in found.tables.values() for column in table.c):
        if isinstance(column.type, JSON):
            column.type = JSON(none_as_null=True)
    return found


def _contents(found: MetaData) -> dict[str, Table]:
    return {table.name: table for table in found.sorted_tables if table.name != "alembic_version"}


def _recode(table: Table, rows: list[dict[str, Any]], code: Callable[[Any], Any]) -> list[dict[str, Any]]:
    binary = [column.name for column in table.c if isinstance(column.type, LargeBinary)]
    return [row | {name: row[name] and code(row[name]) for name in binary} for row in rows]


def dump(connection: Connection, revision: str) -> Iterator[TableRows]:
    for name, table in _contents(_reflect(connection, revision)).items():
        size = _BLOBS_AT_ONCE if name == "blobs" else _ROWS_AT_ONCE
        columns = [str(column.name) for column in table.c]
        with connection.execute(select(table).execution_options(yield_per=size)) as result:
            for some in result.partitions():
                rows = [dict(zip(columns, row, strict=True)) for row in some]
                yield TableRows(str(name), _recode(table, rows, lambda data: base64.b64encode(data).decode()))


def lock_out(connection: Connection, revision: str) -> None:
    """Wait for the transactions under way, and keep others out until this one ends. SQLite has done so already."""
    if connection.dialect.name != "postgresql":
        return
    for tries_left in reversed(range(20)):
        try:
            with connection.begin_nested():
                connection.exec_driver_sql(f"LOCK TABLE {', '.join(_table_names(revision))}")
            return
        except exc.OperationalError as error:
            if not tries_left or getattr(error.orig, "sqlstate", None) != _DEADLOCK:
                raise


def drop(connection: Connection, revision: str) -> None:
    _reflect(connection, revision).drop_all(connection)


def load(connection: Connection, revision: str, batches: Iterable[TableRows], keyring: Keyring) -> None:
    """Make the schema that the rows were saved under, fill it, and upgrade it as any database is upgraded."""
    migrate.advance(connection, revision)
    tables = _contents(_reflect(connection, revision))
    try:
        for name, rows in batches:
            connection.execute(insert(tables[name]), _recode(tables[name], rows, base64.b64decode))
    except exc.OperationalError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError, exc.SQLAlchemyError):
        # The checksum comes last, so damage can show as any kind of nonsense first.
        raise DamagedError from None
    for table in tables.values():
        # SQLite moves its own counters on.
        if connection.dialect.name == "postgresql" and (id := table.autoincrement_column) is not None:
            connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, id.name), func.max(id))))
    migrate.advance(connection, keyring=keyring)


def skip_ids(connection: Connection, table: Table, last: int) -> None:
    """Have the table's next id be above `last` too."""
    if last <= (connection.scalar(select(func.max(table.c.id))) or 0):
        return
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last)))
    else:
        connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, last))
