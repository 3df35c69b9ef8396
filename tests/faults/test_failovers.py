"""Failovers of real Redis and PostgreSQL servers, under a real hub and worker with simulated members."""

import itertools
import sys

import httpx
import pytest

from fleet_api.errors import ApiError, FleethubError
from hub.jobs.redis_address import read_address
from hub.store.engine import open_engine
from localfleet.backends import Redis
from localfleet.ports import reserve_port
from localfleet.product import hub_is_ready
from tests.support.failover import PostgresPair, RedisPair, query
from tests.support.fleet import run_command
from tests.support.hub import config_map
from tests.support.members import simulated_members, wait_available
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

_values = itertools.count()


def change(fleet):
    """Makes a change, and waits for it to arrive."""
    wait_available(fleet, "shop", fleet.client.apply("shop", [config_map("a", str(next(_values)))]).status.revision)


def uses(fleet, server):
    """Waits until the hub and the worker both pass their hints through this server again."""

    def carries_hints():
        with server.client() as client:
            client.config_resetstat()
            change(fleet)
            calls = client.info("commandstats")
            assert calls.get("cmdstat_lpush", {}).get("calls") and calls.get("cmdstat_brpop", {}).get("calls")
            return True

    eventually(carries_hints, timeout=90)


def test_a_worker_outlives_a_master_that_becomes_a_replica_and_goes_on_without_redis(make_fleet, postgres_url):
    with Redis() as server, Redis() as other:
        fleet = make_fleet(database_url=postgres_url, redis_url=server.url)
        with simulated_members(fleet, "east"), server.client() as client:
            uses(fleet, server)
            client.replicaof("127.0.0.1", other.port)
            change(fleet)
            client.replicaof("NO", "ONE")
            uses(fleet, server)
            server.process.kill()
            change(fleet)
        fleet.workers[0].check_running()
        fleet.workers[0].stop()
        assert fleet.workers[0].exit_status == 0


def test_hints_follow_the_master_that_sentinel_names(make_fleet, postgres_url):
    with RedisPair() as pair:
        fleet = make_fleet(database_url=postgres_url, redis_url=pair.url)
        with simulated_members(fleet, "east"):
            uses(fleet, pair.master)
            for kill in (False, True):
                pair.fail_over(kill=kill)
                uses(fleet, pair.master)
            with pair.master.client() as client:
                eventually(lambda: client.pubsub_channels("fleethub-*"))
        fleet.workers[0].check_running()
        assert "p@ss" not in fleet.logs() and "p%40ss" not in fleet.logs()


@pytest.mark.parametrize(("command", "number"), [("worker", 0), ("serve", 1)])
def test_redis_in_cluster_mode_is_refused_by_name(programs, tmp_path, command, number):
    server = Redis()
    server.process.command += ["--cluster-enabled", "yes", "--cluster-port", str(reserve_port())]
    with server:
        env = {"FLEETHUB_REDIS_URL": f"{server.url[:-1]}{number}", "FLEETHUB_DATA_DIR": str(tmp_path)}
        program = [sys.executable, "-m", "fleet_cli.main", command, *(["--port", "0"] if command == "serve" else [])]
        assert "cluster mode" in run_command(program, env, status=1, timeout=60).stderr


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sentinel://:hunter2@a:26379;sentinel://b:26379", "must look like"),
        ("redis+sentinel://:hunter2@a:26379", "must look like"),
        ("redis+sentinel://:hunter2@a:port/main", "must look like"),
        ("redis+sentinel://:hunter2@a/main?ssl_ca_certs=ca.pem", "has the option ssl_ca_certs"),
        ("rediss+sentinel://:hunter2@a/main?ssl_cert_reqs=none", "always checked"),
        ("redis+cluster://:hunter2@a:6379", "cluster mode"),
    ],
)
def test_a_bad_redis_address_is_refused_without_quoting_it(url, cause):
    with pytest.raises(FleethubError, match=cause) as refusal:
        read_address(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("hosts", "host", "port"),
    [("a:1,b:2", "a,b", "1,2"), ("a,b", "a,b", None), ("[::1]:1,b", "::1,b", "1,")],
)
def test_a_database_address_may_name_several_hosts_as_libpqs_does(hosts, host, port):
    engine = open_engine(f"postgresql://user:p%40ss,word@{hosts}/hub?sslmode=require")
    given = engine.dialect.create_connect_args(engine.url)[1]
    assert (given["host"], given.get("port", "").strip(",") or None) == (host, port and port.strip(","))
    assert (given["password"], given["dbname"], given["sslmode"]) == ("p@ss,word", "hub", "require")


def test_the_hub_follows_the_primary_and_is_not_ready_on_a_read_only_server(make_fleet, redis_url, tmp_path):
    with PostgresPair() as pair:
        fleet = make_fleet(database_url=pair.url, redis_url=redis_url)
        with simulated_members(fleet, "east"):
            change(fleet)
            pair.fail_over()
            pair.rejoin()
            fleet.wait_ready()
            change(fleet)

            # Some managed services demote a server in this way, and leave its connections open.
            query(pair.primary, "ALTER SYSTEM SET default_transaction_read_only = on")
            query(pair.primary, "SELECT pg_reload_conf()")
            eventually(lambda: not hub_is_ready(fleet.url))
            assert "read-only" in httpx.get(f"{fleet.url}/readyz", trust_env=False).text
            with pytest.raises(ApiError) as refusal:
                change(fleet)
            assert refusal.value.status == 503
            fleet.cli("db", "backup", tmp_path / "from-a-standby")

            query(pair.primary, "ALTER SYSTEM RESET default_transaction_read_only")
            query(pair.primary, "SELECT pg_reload_conf()")
            fleet.wait_ready()
            change(fleet)
        assert "A task failed" not in fleet.logs() and "Exception in ASGI" not in fleet.logs()
