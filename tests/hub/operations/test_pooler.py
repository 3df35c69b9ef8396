"""The hub behind a real PgBouncer in transaction mode."""

import os
import pwd
import socket
import tempfile
from pathlib import Path

import pytest
from sqlalchemy import make_url, text

from hub.store import engine as engines
from localfleet.ports import reserve_port
from localfleet.process import Process
from tests.support.command_line import CommandLine
from tests.support.hub import config_map
from tests.support.pgbouncer import copy_pgbouncer
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

SETTINGS = text("SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('jit')")
OURS, DEFAULTS = ("2min", "off"), ("0", "on")


@pytest.fixture
def pooled_url(postgres_url):
    """With only two sessions, which it hands out in turn, so that whatever is left in one is soon met by another."""
    direct, port = make_url(postgres_url), reserve_port()
    # It refuses to run as root.
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if user:
            os.chown(folder, user.pw_uid, user.pw_gid)
        (folder / "users").write_text(f'"{direct.username}" "{direct.password}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={direct.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        program, env = copy_pgbouncer(folder)
        process = Process("pgbouncer", [program, "ini"], folder / "log", env, cwd=folder, user=user)
        process.start()
        try:
            process.wait_until(lambda: is_listening(port))
            yield direct.set(port=port).render_as_string(hide_password=False)
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def session_after_use(url):
    """The settings within a transaction, then those left in the session, and the statements left prepared there."""
    engine = engines.open_engine(url)
    for _ in range(10):
        with engine.begin() as connection:
            within = connection.execute(SETTINGS).one()
    with engines.for_reading(engine).begin() as connection:
        assert connection.execute(SETTINGS).one() == within
        assert connection.scalar(text("SHOW transaction_isolation")) == "repeatable read"
    with engine.connect() as connection:
        raw = connection.connection.driver_connection
        left = raw.execute(SETTINGS.text, prepare=False).fetchone()
        (prepared,) = raw.execute("SELECT count(*) FROM pg_prepared_statements").fetchone()
    engine.dispose()
    return within, left, prepared


def test_a_direct_connection_keeps_its_settings_and_prepared_statements_without_libpq_options(postgres_url):
    within, left, prepared = session_after_use(postgres_url)
    assert within == left == OURS and prepared
    assert "options" not in engines.open_engine(postgres_url).url.query


def test_options_in_the_url_win(postgres_url):
    assert session_after_use(f"{postgres_url}?options=-c%20jit%3Don")[0] == ("2min", "on")


def test_a_connection_taken_for_pooled_leaves_nothing_in_its_session(postgres_url, monkeypatch):
    monkeypatch.setattr(engines, "_is_pooled", lambda connection: True)
    assert session_after_use(postgres_url) == (OURS, DEFAULTS, 0)


def test_behind_pgbouncer_each_transaction_has_the_settings_and_leaves_nothing(pooled_url):
    assert session_after_use(pooled_url) == (OURS, DEFAULTS, 0)


def test_migrations_hub_worker_backup_and_restore_work_behind_pgbouncer(
    pooled_url, postgres_url, redis_url, make_fleet, cluster, command
):
    fleet, namespace = make_fleet(database_url=pooled_url, redis_url=redis_url), cluster.namespace()
    cli, keys = CommandLine(fleet), fleet.env["FLEETHUB_ENCRYPTION_KEYS"]
    fleet.add_member(cluster, "east")
    for value in "1234":
        placed = [config_map(f"part-{number}", value, namespace) for number in range(8)]
        cli("apply", "shop", "-f", "-", "--wait", "applied", input=placed)
    assert cluster.get(placed[0])["data"] == {"value": "4"}
    assert "prepared statement" not in fleet.logs() and "Traceback" not in fleet.logs()

    backup = command("db", "backup", "-", url=pooled_url).stdout_bytes
    cli("apply", "later", "-f", "-", input=[config_map("later", namespace=namespace)])
    command("db", "restore", "-", "--replace", input=backup, url=pooled_url, keys=keys)

    assert [(each.metadata.name, each.status.revision) for each in fleet.client.placements()] == [("shop", 4)]
    direct = engines.open_engine(postgres_url)
    with direct.connect() as connection:
        ours = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        held = text(f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND {ours}")
        eventually(lambda: connection.scalar(held) == 0)
    direct.dispose()
