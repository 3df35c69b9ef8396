"""Starting and stopping the real hub, worker and agent."""

import json
import socket
import threading

import httpx
import pytest

from fleet_api.client import Client
from fleet_api.errors import HubUnreachableError
from fleet_api.models.members import MemberRequest
from fleet_api.protocol import PROTOCOL_VERSION
from hub.store.keyring import Keyring, new_key
from localfleet.credentials import Credentials
from localfleet.ports import reserve_port
from localfleet.product import hub_is_ready
from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet
from tests.support.hub import Hub, config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

# A long-poll then never ends by itself, and a hub that gives up waiting for one logs an error.
LONG_POLLS = {"FLEETHUB_LEASE_SECONDS": "3600"}


def stops_cleanly(process):
    process.stop(timeout=120)
    assert process.exit_status == 0, process.output(20)
    assert all(json.loads(line)["level"] != "ERROR" for line in process.output().splitlines()), process.output()


def test_hub_cli_and_agent_work_with_a_private_ca_and_stop_on_sigterm(cluster, tmp_path):
    ours, other = (Credentials(tmp_path / name, ["127.0.0.1"]) for name in ("ours", "other"))
    tls = {"FLEETHUB_TLS_CERT_FILE": str(ours.server_certificate), "FLEETHUB_TLS_KEY_FILE": str(ours.server_key)}
    fleet = Fleet(tmp_path, env=tls | LONG_POLLS)
    fleet.urls = [fleet.url.replace("http:", "https:")]
    fleet.url = fleet.urls[0]
    fleet.client = Client(fleet.url, fleet.token, ca_file=str(ours.ca_certificate))
    with fleet:
        cli, placed = CommandLine(fleet), config_map("over-tls", namespace=cluster.namespace())
        agent = fleet.add_member(cluster, "east", flags=["--ca-file", str(ours.ca_certificate)], wait=False)
        flags = ["--ca-file", str(other.ca_certificate)]
        mistrustful = fleet.add_member(cluster, "west", flags=flags, wait=False)
        trusting = {"FLEETHUB_CA_FILE": str(ours.ca_certificate)}
        cli("apply", "shop", "-f", "-", "--member", "east", "--wait", "applied", input=[placed], env=trusting)
        assert cluster.get(placed)

        assert "certificate verify failed" in cli("list", status=1).stderr
        mistrustful.wait_until(lambda: "certificate verify failed" in mistrustful.output())
        assert fleet.client.member("west").state == "NotJoined"
        with pytest.raises(HubUnreachableError):
            Client(fleet.url.replace("https:", "http:"), fleet.token).whoami()

        # The agent is parked in a long-poll, and our own client holds an idle connection.
        for process in (fleet.hubs[0], agent, mistrustful):
            stops_cleanly(process)


def test_a_worker_serves_metrics_and_sigterm_answers_parked_polls(make_fleet, postgres_url, redis_url):
    port = reserve_port()
    flags = ["--metrics-port", str(port)]
    fleet = make_fleet(database_url=postgres_url, redis_url=redis_url, worker_flags=flags, env=LONG_POLLS)
    headers = {"Authorization": f"Bearer {fleet.client.add_member(MemberRequest(name='east')).token}"}
    with httpx.Client(base_url=f"{fleet.url}/api/v1/agent", headers=headers, trust_env=False, timeout=60) as agent:
        call = {"instance": "first", "clusterUid": "uid", "protocolVersion": PROTOCOL_VERSION}
        call |= {"held": agent.post("/sync", json=call).json()["position"], "waitSeconds": 300}
        fleet.client.apply("shop", [config_map("a")])
        eventually(lambda: agent.post("/sync", json=call | {"waitSeconds": 0}).json().get("works"))
        call["held"] = agent.post("/sync", json=call).json()["position"]

        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        assert 'fleethub_members{state="Ready"} 1.0' in metrics
        assert 'fleethub_task_seconds_count{task="placement"}' in metrics

        seen, replies = fleet.client.member("east").last_seen_at, []
        poll = threading.Thread(target=lambda: replies.append(agent.post("/sync", json=call).status_code))
        poll.start()
        eventually(lambda: fleet.client.member("east").last_seen_at > seen)
        for process in fleet.processes:
            stops_cleanly(process)
        poll.join()
    assert replies == [200]


def test_processes_of_a_hub_that_a_restore_replaced_stop_and_come_back_as_the_restored_one(
    make_fleet, postgres_url, redis_url, command, tmp_path
):
    fleet = make_fleet(database_url=postgres_url, redis_url=redis_url)
    fleet.workers[0].wait_until(lambda: "The worker is running" in fleet.workers[0].output())
    keys, lost = fleet.env["FLEETHUB_ENCRYPTION_KEYS"], f"sqlite:///{tmp_path / 'lost.db'}"
    with Hub(lost, keys=keys) as hub:
        hub.add_member("east")
        backup = command("db", "backup", "-", url=lost).stdout_bytes

    command("db", "restore", "-", input=backup, url=postgres_url, keys=keys)

    for process in fleet.processes:
        eventually(lambda process=process: process.exit_status == 1)
        assert "restored from another hub's backup" in process.output(1)
    fleet.hubs[0].start()
    fleet.hubs[0].wait_until(lambda: hub_is_ready(fleet.url))
    assert [member.name for member in fleet.client.members()] == ["east"]


@pytest.mark.parametrize("program", ["serve", "worker"])
def test_a_missing_or_wrong_key_stops_start_up(program, postgres_url, keys, command, monkeypatch):
    monkeypatch.setenv("FLEETHUB_REDIS_URL", f"redis://127.0.0.1:{reserve_port()}")
    with Hub(postgres_url, keys=keys):
        pass
    args = [program, "--port", "0"] if program == "serve" else [program]
    for given, cause in [
        (None, "no key is set"),
        (new_key(), f"encrypted with key {Keyring(keys).ids[0]}"),
        (f"{keys},{keys[:30]}", "Key 2 in FLEETHUB_ENCRYPTION_KEYS is not 32 bytes"),
    ]:
        (line,) = command(*args, url=postgres_url, keys=given, status=1).stderr.splitlines()
        assert cause in line and keys[:30] not in line


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"DATABASE_URL": "postgresql://me:hunter2@127.0.0.1:{closed}/hub"}, "cannot use its database"),
        ({"DATABASE_URL": "mysql://me:hunter2@127.0.0.1:{closed}/hub"}, "must look like postgresql://"),
        ({"DATABASE_URL": "sqlite:///{folder}/new.db"}, "Run fleethub db upgrade"),
        ({"DATABASE_URL": "sqlite:///{folder}/text"}, "not a database"),
        ({"DATA_DIR": "{folder}/text/hub"}, "as the data folder"),
        ({"REDIS_URL": "127.0.0.1:{closed}"}, "must look like redis://"),
        ({"LEASE_SECONDS": "1m"}, "FLEETHUB_LEASE_SECONDS: Input should be a valid number"),
        ({"WEBHOOK_URL": "127.0.0.1/hunter2", "WEBHOOK_SECRET": "s"}, "must look like https://"),
        ({"WEBHOOK_URL": "http://127.0.0.1:{closed}/hunter2"}, "set FLEETHUB_WEBHOOK_SECRET too"),
        ({"TLS_KEY_FILE": "{folder}/text"}, "set FLEETHUB_TLS_CERT_FILE too"),
        ({"TLS_CERT_FILE": "{folder}/text"}, "a certificate and its own key"),
        ({"TLS_CERT_FILE": "{folder}/absent"}, "No such file"),
    ],
)
def test_a_bad_setting_stops_start_up_with_one_line(env, cause, command, tmp_path):
    (tmp_path / "text").write_text("neither a database nor a certificate " * 10)
    settings = {name: value.format(folder=tmp_path, closed=reserve_port()) for name, value in env.items()}

    (line,) = command("serve", "--port", "0", settings=settings, status=1).stderr.splitlines()

    assert cause in line and "hunter2" not in line


def test_a_port_in_use_stops_start_up_before_anything_is_made(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (line,) = command("serve", "--port", taken.getsockname()[1], status=1).stderr.splitlines()

    assert "Address already in use. Choose another" in line
    assert not (tmp_path / "data").exists()
