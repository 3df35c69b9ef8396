"""Connecting to SQLite and PostgreSQL, and the few statements that differ between them."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from pydantic import BaseModel
from sqlalchemy import URL, Connection, Engine, Executable, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError
from sqlalchemy.pool import ConnectionPoolEntry

from fleet_api.errors import FleethubError

_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "30",
    # Of several hosts, or of the addresses of one name, this takes the primary.
    "target_session_attrs": "read-write",
}
_SEVERAL_HOSTS = re.compile(r"(?P<before>postgres[^:]*://(?:[^/]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<after>(?:[/?].*)?)")
# A frozen process must not keep its locks for ever. Compiling a query costs more than any of ours takes.
_POSTGRESQL_SETTINGS = {"idle_in_transaction_session_timeout": "120s", "jit": "off"}


def _dump_model(model: BaseModel) -> object:
    return model.model_dump(mode="json", exclude_none=True)


def _json_text(value: object) -> str:
    """Encodes JSON without NUL, which a drifted value may have. PostgreSQL could read no field out of it."""
    text = orjson.dumps(value, _dump_model, orjson.OPT_NON_STR_KEYS).decode()
    return text.replace(r"\\", r"\u005c").replace(r"\u0000", r"\ufffd") if r"\u0000" in text else text


def open_engine(database_url: str, *, only_reads: bool = False) -> Engine:
    """Returns an engine for a SQLite or PostgreSQL address. With `only_reads`, a PostgreSQL standby will do."""
    try:
        url = _read_url(database_url)
    except (ArgumentError, ValueError, psycopg.ProgrammingError):
        url = make_url("unknown://")
    common: dict[str, Any] = {
        "json_serializer": _json_text,
        "json_deserializer": orjson.loads,
        "hide_parameters": True,
        "pool_size": 12,
        "max_overflow": 8,
        "pool_use_lifo": True,
    }
    if url.get_backend_name() in ("postgres", "postgresql"):
        defaults = _POSTGRESQL_DEFAULTS | ({"target_session_attrs": "any"} if only_reads else {})
        url = url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
        try:
            engine = create_engine(url, **common)
        except ArgumentError as error:
            raise FleethubError(f"FLEETHUB_DATABASE_URL: {error}") from None
        event.listen(engine, "handle_error", _leave_read_only_server)
        return _with_settings(engine)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise FleethubError(
            "FLEETHUB_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
        )
    engine = create_engine(url, connect_args={"timeout": 60, "isolation_level": None}, **common)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A transaction that reads and then writes can fail at once, whatever the timeout, unless it begins as a writer.
        connection.exec_driver_sql("BEGIN" if connection.get_execution_options().get("reader") else "BEGIN IMMEDIATE")

    return engine


def _read_url(text: str) -> URL:
    """Parses a database URL. SQLAlchemy takes one host, so libpq's `HOST:PORT,HOST:PORT` moves into the options."""
    if not (several := _SEVERAL_HOSTS.fullmatch(text)):
        return make_url(text)
    listed = conninfo_to_dict(f"postgresql://{several['hosts']}")
    hosts, ports = str(listed.get("host", "")), str(listed.get("port", ""))
    return make_url(several["before"] + several["after"]).update_query_dict({"host": hosts, "port": ports})


def _leave_read_only_server(context: ExceptionContext) -> None:
    """Has the pool reconnect when a failover has made the server read-only but left its connections open."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True


def _with_settings(engine: Engine) -> Engine:
    """Apply our settings in SQL, since poolers refuse libpq's `options`. Those that the URL's `options` set are kept.

    Behind a pooler, each transaction may run in another session, which other clients use too. So there the settings
    last for one transaction, and no statement is prepared. A direct connection is spared the cost of both.
    """
    options = str(engine.url.query.get("options", ""))
    settings = [f"{name} = '{value}'" for name, value in _POSTGRESQL_SETTINGS.items() if name not in options]

    @event.listens_for(engine, "connect")
    def configure(connection: psycopg.Connection, entry: ConnectionPoolEntry) -> None:
        entry.info["pooled"] = _is_pooled(connection)
        if entry.info["pooled"]:
            connection.prepare_threshold = None
        else:
            for setting in settings:
                connection.execute(f"SET {setting}")
        connection.commit()

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if settings and connection.info["pooled"]:
            connection.exec_driver_sql("; ".join(f"SET LOCAL {setting}" for setting in settings))

    return engine


def _is_pooled(connection: psycopg.Connection) -> bool:
    """Whether a pooler is in between. A pooler makes up the process id that it tells a client which connects."""
    return connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)


def for_reading(engine: Engine) -> Engine:
    """The same database, for transactions that see one snapshot and write nothing."""
    if engine.dialect.name == "sqlite":
        return engine.execution_options(reader=True)
    return engine.execution_options(isolation_level="REPEATABLE READ")


def upsert(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes an ON CONFLICT clause."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


@cache
def insert_or_replace(dialect: str, table: Table, columns: tuple[str, ...]) -> Executable:
    """An INSERT that replaces these columns if a row has the same primary key."""
    insert = upsert(dialect, table)
    replaced = {each: insert.excluded[each] for each in columns}
    return insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=replaced)
