"""Bringing a database to the schema of this version, and checking that it is there."""

from __future__ import annotations

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, exc

from fleet_api.errors import FleethubError
from hub.store.database import unavailable
from hub.store.transaction import Lock, take_lock


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    return config


def _is_current(connection: Connection) -> bool:
    scripts = ScriptDirectory.from_config(alembic_config(connection))
    found = MigrationContext.configure(connection).get_current_revision()
    if found and found not in {script.revision for script in scripts.walk_revisions()}:
        raise FleethubError(f"The database has schema {found}, from a newer fleethub. Upgrade fleethub to use it.")
    return found == scripts.get_current_head()


def upgrade(engine: Engine) -> bool:
    """Returns whether anything had to be done. Several processes may run this at once."""
    try:
        with engine.begin() as connection:
            take_lock(connection, Lock.MIGRATE)
            if _is_current(connection):
                return False
            command.upgrade(alembic_config(connection), "head")
            return True
    except exc.DatabaseError as error:
        raise unavailable(error) from None


def require_current(engine: Engine) -> None:
    try:
        with engine.begin() as connection:
            if not _is_current(connection):
                raise FleethubError("The database is empty or has an older schema. Run fleethub db upgrade.")
    except exc.DatabaseError as error:
        raise unavailable(error) from None
