"""Every connection to a real Redis with TLS checks its certificate and its name."""

import asyncio

import pytest
import redis
from kombu.exceptions import OperationalError

from hub.agents.polls.waiters import Waiters
from hub.jobs.broker import Broker
from localfleet.backends import Redis
from localfleet.credentials import Credentials
from localfleet.ports import reserve_port
from tests.support.hub import config_map
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its certificate is for 127.0.0.1, and not for localhost."""
    pki, server = Credentials(tmp_path_factory.mktemp("pki"), ["127.0.0.1"]), Redis()
    server.ca, server.tls_port = str(pki.ca_certificate), reserve_port()
    server.process.command += ["--tls-port", str(server.tls_port), "--tls-auth-clients", "no"]
    server.process.command += ["--tls-cert-file", pki.server_certificate, "--tls-key-file", pki.server_key]
    with server:
        yield server


@pytest.mark.parametrize(
    ("host", "query", "trusted", "cause"),
    [
        ("127.0.0.1", "", False, "certificate verify failed"),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_REQUIRED", False, "certificate verify failed"),
        ("localhost", "", True, "Hostname mismatch"),
        ("localhost", "?ssl_ca_certs={ca}", False, "Hostname mismatch"),
    ],
)
def test_an_unknown_ca_or_another_name_is_refused(server, host, query, trusted, cause, monkeypatch, caplog):
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", server.ca)
    # Celery shares one pool between the addresses that differ only in their TLS options.
    broker = Broker("hub", f"rediss://{host}:{server.tls_port}/{int(bool(query))}{query.format(ca=server.ca)}")

    with pytest.raises(OperationalError, match=cause):
        broker.celery.send_task("fleethub.webhook", ignore_result=True)
    with broker.celery.connection_for_read() as as_a_worker, pytest.raises(OperationalError, match=cause):
        as_a_worker.ensure_connection(max_retries=0)
    with pytest.raises(redis.ConnectionError, match=cause):
        broker.redis.ping()

    async def follow():
        following = asyncio.create_task(Waiters().follow_redis(broker.address.async_client, broker.channel))
        await asyncio.to_thread(eventually, lambda: "Cannot listen to Redis" in caplog.text)
        following.cancel()

    asyncio.run(follow())
    assert cause in caplog.text.partition("Cannot listen to Redis")[2]


def test_a_hub_and_its_worker_work_with_a_private_ca(server, make_fleet, postgres_url):
    url = f"rediss://127.0.0.1:{server.tls_port}/0?ssl_ca_certs={server.ca}"
    fleet = make_fleet(database_url=postgres_url, redis_url=url)
    with server.client() as watcher:
        eventually(lambda: {"subscribe", "brpop"} <= {client["cmd"] for client in watcher.client_list()})
        fleet.client.apply("shop", [config_map("a")])
        eventually(lambda: "cmdstat_lpush" in watcher.info("commandstats"))
    assert "certificate" not in fleet.logs() and "insecure" not in fleet.logs()


@pytest.mark.parametrize("option", ["ssl_cert_reqs=none", "ssl_cert_reqs=CERT_OPTIONAL", "ssl_check_hostname=false"])
def test_no_option_turns_a_check_off(server, option, command):
    settings = {"REDIS_URL": f"rediss://:hunter2@127.0.0.1:{server.tls_port}/0?{option}"}
    (line,) = command("serve", "--port", "0", settings=settings, status=1).stderr.splitlines()
    assert f"remove {option.partition('=')[0]}" in line and "hunter2" not in line
