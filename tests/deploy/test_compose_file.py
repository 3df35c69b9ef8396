"""What can be checked without a container engine. `make compose-test` runs the fleet."""

import json
import shlex
import subprocess
import sys

import pytest
from prometheus_client import generate_latest

from member_agent.metrics import MAY_WRITE
from tests.deploy.charts import ROOT
from tests.support.fleet import run_command


@pytest.fixture(scope="module")
def services(programs):
    result = run_command([programs("docker-compose"), "--profile", "*", "config", "--format", "json"], {}, cwd=ROOT)
    assert result.stderr == ""
    return json.loads(result.stdout)["services"]


def test_ports_are_published_on_loopback_only(services):
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", [])}
    assert published == dict.fromkeys(["hub", "member-1", "member-2", "member-3", "k3s"], "127.0.0.1")


def test_up_wait_can_tell_when_each_service_is_ready(services):
    awaited = {
        name
        for service in services.values()
        for name, dependency in service.get("depends_on", {}).items()
        if dependency["condition"] == "service_completed_successfully"
    }
    assert {name for name, service in services.items() if "healthcheck" not in service} == {*awaited, "cli"}


@pytest.mark.parametrize("may_write", [0, 1])
def test_an_agent_is_healthy_only_with_the_lease(services, tmp_path, may_write):
    MAY_WRITE.set_function(lambda: may_write)
    (metrics := tmp_path / "metrics").write_bytes(generate_latest())
    _, *args = shlex.split(services["agent-1"]["healthcheck"]["test"][1])
    args[-1] = args[-1].replace("http://127.0.0.1:9090/metrics", metrics.as_uri())
    assert subprocess.run([sys.executable, *args], capture_output=True, timeout=60).returncode == 1 - may_write


def test_our_processes_get_time_to_stop_cleanly(services):
    assert {each["stop_grace_period"] for each in services.values() if each["image"].startswith("fleethub")} == {"30s"}


def test_only_k3s_is_privileged_and_it_is_off_by_default(services):
    assert [name for name, service in services.items() if service.get("privileged")] == ["k3s"]
    assert services["k3s"]["profiles"] == ["k3s"]


def test_state_is_in_named_volumes_and_the_host_is_never_written(services):
    for service in services.values():
        for volume in service.get("volumes", []):
            assert volume["source"] if volume["type"] == "volume" else volume["read_only"]


def test_our_images_are_built_once_from_stages_that_exist_and_never_pulled(services):
    ours = [service for service in services.values() if service["image"].startswith("fleethub")]
    built = [service for service in ours if "build" in service]
    assert sorted(service["image"] for service in built) == sorted({service["image"] for service in ours})
    assert {service["pull_policy"] for service in ours} == {"never"}
    for service in built:
        assert f" AS {service['build']['target']}\n" in (ROOT / service["build"]["dockerfile"]).read_text()


def test_members_and_agents_cannot_reach_the_hubs_storage_or_secrets(services):
    outsiders = [service for name, service in services.items() if name.startswith(("member-", "agent-", "k3s"))]
    assert len(outsiders) == 8
    for service in outsiders:
        assert list(service["networks"]) == ["default"]
        assert "secrets" not in [volume["source"] for volume in service["volumes"]]
    assert list(services["postgres"]["networks"]) == list(services["redis"]["networks"]) == ["storage"]
