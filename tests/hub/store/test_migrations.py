import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from fleet_api.errors import FleethubError
from hub.store import migrate
from hub.store.engine import open_engine
from hub.store.keyring import Keyring, new_key
from hub.store.schema import BlobRow


@pytest.fixture
def engine(database_url):
    engine = open_engine(database_url)
    yield engine
    engine.dispose()


def test_the_migrations_build_the_schema_that_the_code_uses(engine):
    with pytest.raises(FleethubError, match="fleethub db upgrade"):
        migrate.require_current(engine)
    assert [migrate.upgrade(engine), migrate.upgrade(engine)] == [True, False]
    migrate.require_current(engine)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), BlobRow.metadata) == []


def test_a_schema_from_a_newer_version_is_left_alone(engine):
    migrate.upgrade(engine)
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(FleethubError, match="newer fleethub"):
        migrate.upgrade(engine)


def test_an_upgrade_needs_the_key_only_to_give_stored_manifests_their_search_terms(engine):
    keyring = Keyring(new_key())
    pod = b'{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"},"spec":{"containers":[{"image":"web:1"}]}}'
    rows = [{"digest": str(number), "sealed": keyring.seal(pod, str(number))} for number in range(45)]
    with engine.begin() as connection:
        migrate.advance(connection, "0001")
        connection.execute(
            text("INSERT INTO blobs (digest, size, key_id, sealed) VALUES (:digest, 1, '', :sealed)"), rows
        )

    for wrong in (None, Keyring(new_key())):
        with pytest.raises(FleethubError, match="FLEETHUB_ENCRYPTION_KEYS"):
            migrate.upgrade(engine, wrong)
    with engine.connect() as connection:
        assert migrate.revision_of(connection) == "0001"

    assert migrate.upgrade(engine, keyring)
    with engine.connect() as connection:
        assert connection.scalars(text("SELECT search_terms FROM blobs")).all() == ['[["web:1"],[]]'] * 45
