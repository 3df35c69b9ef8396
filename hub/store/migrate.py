"""Bringing a database to the schema of this version, and checking that it is there."""

from __future__ import annotations

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, exc

from fleet_api.errors import FleethubError
from hub.decisions.revisions.search_terms import search_terms
from hub.store.database import unavailable
from hub.store.keyring import Keyring
from hub.store.transaction import Lock, take_lock


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    return config


def _scripts(connection: Connection) -> ScriptDirectory:
    return ScriptDirectory.from_config(alembic_config(connection))


def require_known(connection: Connection, revision: str, holder: str) -> None:
    if revision not in {script.revision for script in _scripts(connection).walk_revisions()}:
        raise FleethubError(f"The {holder} has schema {revision}, from a newer fleethub. Upgrade fleethub to use it.")


def revision_of(connection: Connection) -> str | None:
    """The database's schema revision, or None if the database is empty."""
    if found := MigrationContext.configure(connection).get_current_revision():
        require_known(connection, found, "database")
    return found


def advance(connection: Connection, revision: str = "head", keyring: Keyring | None = None) -> None:
    """Run the migrations up to `revision`. The keyring is needed only if there are blobs without search terms."""

    def search_terms_of(sealed: bytes, digest: str) -> str:
        if keyring is None:
            raise FleethubError("This upgrade reads stored manifests. Set FLEETHUB_ENCRYPTION_KEYS as for the hub.")
        return search_terms(keyring.open(sealed, digest))

    config = alembic_config(connection)
    config.attributes["search_terms_of"] = search_terms_of
    command.upgrade(config, revision)


def _is_current(connection: Connection) -> bool:
    return revision_of(connection) == _scripts(connection).get_current_head()


def upgrade(engine: Engine, keyring: Keyring | None = None) -> bool:
    """Runs the migrations that are due, and returns whether there were any. Several processes may do so at once."""
    try:
        with engine.begin() as connection:
            take_lock(connection, Lock.MIGRATE)
            if _is_current(connection):
                return False
            advance(connection, keyring=keyring)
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
