"""`::` on each kind of pod network. Each is a network namespace that has only loopback, so nothing is exposed."""

import json
import subprocess
import sys

import pytest

from localfleet.process import Process
from localfleet.product import FLEETHUB
from tests.support.fleet import run_command

# Sets the namespace up, then becomes the command. `ip` is not installed everywhere.
SET_UP = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, SIOCSIFADDR, UP = 0x8914, 0x8916, 1
network, *command = sys.argv[1:]
control = socket.socket()
fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
if network == "ipv6":
    fcntl.ioctl(control, SIOCSIFADDR, struct.pack("16sH22x", b"lo", socket.AF_INET))
if network == "ipv4":
    open("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "wb", 0).write(b"1")
os.execv(command[0], command)
"""
# A kernel booted with ipv6.disable=1 is simulated, by the error that it gives.
NO_IPV6 = """
import errno, socket, sys
def refuse(event, args):
    if event == "socket.__new__" and args[1] == socket.AF_INET6:
        raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
sys.addaudithook(refuse)
"""
PROBE = """
import http.client, json, sys
def answers(host):
    try:
        connection = http.client.HTTPConnection(host, 8080, timeout=60)
        connection.request("GET", sys.argv[1])
        return connection.getresponse().status == 200
    except OSError:
        return False
print(json.dumps([host for host in ("127.0.0.1", "::1") if answers(host)]))
"""
METRICS = "from fleet_runtime.listening import serve_metrics; serve_metrics('::', 8080)"
UNSHARE = ["unshare", "--map-root-user", "--net"]


@pytest.fixture(autouse=True)
def _namespaces():
    if subprocess.run([*UNSHARE, "test", "-e", "/proc/sys/net/ipv6"], capture_output=True, timeout=60).returncode:
        pytest.skip("this machine has no IPv6, or does not let users make network namespaces")


def on(network, *command):
    return [*UNSHARE, sys.executable, "-c", SET_UP, network, *command]


@pytest.mark.parametrize(
    ("network", "kernel", "reached"),
    [
        ("dual", "", ["127.0.0.1", "::1"]),
        ("ipv4", "", ["127.0.0.1"]),
        ("ipv6", "", ["::1"]),
        ("ipv4", NO_IPV6, ["127.0.0.1"]),
    ],
    ids=["dual-stack", "IPv4 only", "IPv6 only", "no IPv6 in the kernel"],
)
def test_metrics_answer_on_every_address_that_the_pod_has(network, kernel, reached):
    command = on(network, sys.executable, "-c", "\n".join([kernel, METRICS, PROBE]), "/metrics")
    assert json.loads(run_command(command, {}).stdout) == reached


def test_the_hub_answers_on_both_families(tmp_path):
    env = {"FLEETHUB_DATA_DIR": str(tmp_path), "FLEETHUB_CONTEXT_FILE": str(tmp_path / "context.json")}
    hub = Process("hub", on("dual", *FLEETHUB, "serve", "--host=::"), tmp_path / "log", env)
    hub.start()
    try:
        hub.wait_until(lambda: "The hub and its console are at" in hub.output())
        beside_it = ["nsenter", f"--target={hub.pid}", "--user", "--net", "--preserve-credentials"]
        probed = run_command([*beside_it, sys.executable, "-c", PROBE, "/readyz"], {})
    finally:
        hub.kill()
    assert json.loads(probed.stdout) == ["127.0.0.1", "::1"]
