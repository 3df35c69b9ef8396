import psycopg
import pytest
import redis

from localfleet.backends import Postgres, Redis


def test_postgres_keeps_committed_rows_through_a_kill():
    with Postgres() as server:
        server.create_database("kept")
        with psycopg.connect(server.dsn("kept")) as connection:
            connection.execute("CREATE TABLE answers AS SELECT 42 AS answer")

        server.process.kill()
        server.start()

        with psycopg.connect(server.dsn("kept")) as connection:
            assert connection.execute("SELECT answer FROM answers").fetchall() == [(42,)]
    assert not server.directory.exists()


def test_a_frozen_redis_answers_nothing_until_it_is_thawed():
    with Redis() as server, redis.Redis.from_url(server.url, socket_timeout=0.2) as impatient:
        server.client().set("hint", "1")

        server.process.freeze()
        with pytest.raises(redis.TimeoutError):
            impatient.get("hint")
        server.process.thaw()

        assert server.client().get("hint") == b"1"
        server.stop()
        server.start()
        assert server.client().get("hint") is None
