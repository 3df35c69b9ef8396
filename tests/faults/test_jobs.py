"""Jobs and their programs on real workers: stalled, stopped, killed, out of disk, and given too much."""

import contextlib
import os
import signal
import subprocess
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from fleet_api import RemoteRequest
from fleet_api.models.repositories import RepositoryRequest
from fleet_sources.charts.chart_files import pack
from localfleet.backends import Redis
from localfleet.process import Process
from localfleet.product import FLEETHUB
from tests.charts import writing
from tests.fleet_runtime.test_programs import doubling
from tests.support.failover import query
from tests.support.fleet import Fleet
from tests.support.git import app, placement, write_files
from tests.support.hub import config_map
from tests.support.members import simulated_members, wait_available
from tests.support.names import unique
from tests.support.waiting import eventually
from tests.support.workers import SmallDisk, programs_of, wait_for_start

CHART = {"Chart.yaml": "apiVersion: v2\nname: demo\nversion: 1.0.0\n"}


@pytest.fixture(scope="module")
def shared_fleet(postgres, tmp_path_factory):
    with Redis() as redis:
        servers = {"database_url": postgres.create_database(unique("jobs").replace("-", "_")), "redis_url": redis.url}
        fleet = Fleet(tmp_path_factory.mktemp("fleet"), **servers, workers=0)
        with fleet, simulated_members(fleet, "east", "west"):
            yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """A hub with two simulated members. Each test starts its own workers."""
    yield shared_fleet
    for repository in shared_fleet.client.repositories():
        shared_fleet.client.remove_repository(repository.name)
    while shared_fleet.workers:
        shared_fleet.workers.pop().kill()


def start_worker(fleet, *flags, prefix=(), env=None):
    name = unique("worker")
    worker = Process(name, [*prefix, *FLEETHUB, "worker", *flags], fleet.directory / name, fleet.env | (env or {}))
    fleet.workers.append(worker)
    worker.start()
    wait_for_start(worker)
    return worker


def owner_of_sync(fleet, postgres):
    database = fleet.env["FLEETHUB_DATABASE_URL"].rpartition("/")[2]
    rows = query(postgres, "SELECT claimed_by FROM queue WHERE kind = 'repository' AND claimed_by <> ''", database)
    return rows and rows[0][0]


def test_a_worker_that_stalls_in_a_sync_neither_ends_its_successors_nor_starts_another(fleet, postgres, http_git):
    remote, stalling = http_git.new_remote(), start_worker(fleet)
    remote.commit(app("stalled"))
    with http_git.hanging() as waiting:
        fleet.client.add_repository(remote.request())
        eventually(waiting)
        assert f":{stalling.pid}:" in owner_of_sync(fleet, postgres)
        stalling.freeze()
        successor = start_worker(fleet)
        owner = eventually(lambda: f":{successor.pid}:" in (found := owner_of_sync(fleet, postgres)) and found)
        stalling.thaw()
        eventually(lambda: not programs_of(stalling))
        # Several sweeps of both workers go by.
        for value in "123":
            wait_available(fleet, "other", fleet.client.apply("other", [config_map("o", value)]).status.revision)
        assert owner_of_sync(fleet, postgres) == owner
    wait_available(fleet, "stalled")
    eventually(lambda: fleet.client.repository("fleet").state == "Synced")


def test_two_workers_share_one_sync_and_one_goes_on_for_the_other(fleet, postgres, local_git, tmp_path):
    database, names = fleet.env["FLEETHUB_DATABASE_URL"].rpartition("/")[2], [unique("shared") for _ in range(8)]
    workers, remote = [start_worker(fleet, "--data-dir", tmp_path / name) for name in "ab"], local_git.new_remote()

    def parts_by_process():
        owners = query(postgres, "SELECT claimed_by FROM queue WHERE kind = 'sync-part' AND claimed_by <> ''", database)
        return Counter(int(owner.split(":")[1]) for (owner,) in owners)

    with ThreadingHTTPServer(("127.0.0.1", 0), HeldChart) as server, contextlib.ExitStack() as stack:
        server.released, url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        stack.callback(server.shutdown), stack.callback(server.released.set)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fleet.client.add_remote(RemoteRequest(name="held", url=url))
        spec = {"sources": [{"helm": {"chart": f"{url}/demo-1.0.0.tgz"}}], "policy": {"selector": "absent"}}
        remote.commit({f"{name}/placement.yaml": placement(name, **spec) for name in names})
        fleet.client.add_repository(remote.request())
        eventually(lambda: parts_by_process() == {each.pid: 2 for each in workers})
        its_own = f"claimed_by LIKE '%:{workers[0].pid}:%'"
        workers[0].kill()
        # So that the test need not wait for its claims to lapse.
        query(postgres, f"UPDATE queue SET claimed_until = 0, enqueued_at = 0 WHERE {its_own} RETURNING id", database)
        server.released.set()
        eventually(lambda: fleet.client.repository("fleet").state == "Synced")
    assert [fleet.client.placement(name).status.revision for name in names] == [1] * 8


class HeldChart(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.released.wait(60)
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            template = writing.config_map("{{ .Release.Name }}", "1")
            self.wfile.write(
                pack({path: text.encode() for path, text in (CHART | {"templates/a.yaml": template}).items()})
            )

    def log_message(self, *_):
        pass


def slow_chart(name):
    """Its upgrade takes a few seconds to render."""
    loop = "{{ if .Release.IsUpgrade }}{{ range until 4000 }}{{ range until 9999 }}{{ end }}{{ end }}{{ end }}"
    return CHART | {"templates/map.yaml": loop + writing.config_map(name, "{{ .Values.value }}")}


@pytest.mark.parametrize("stop", ["SIGTERM", "repo remove"])
def test_a_program_that_a_sync_runs_is_stopped_along_with_it(fleet, local_git, stop):
    endless = "{{ range until 9999 }}{{ range until 9999 }}{{ range until 9999 }}{{ end }}{{ end }}{{ end }}"
    chart = {f"endless/chart/{name}": text for name, text in (CHART | {"templates/a.yaml": endless}).items()}
    remote, worker = local_git.new_remote(), start_worker(fleet, env={"FLEETHUB_HELM_CPU_SECONDS": "3000"})
    remote.commit(chart | {"endless/placement.yaml": placement("endless", sources=[{"helm": {"chart": "chart"}}])})
    fleet.client.add_repository(remote.request())
    [helm] = eventually(lambda: programs_of(worker, "template"))

    if stop == "SIGTERM":
        worker.stop(timeout=60)
        assert worker.exit_status == 0
        assert fleet.client.repository("fleet").state == "Pending", "the commit is not blamed"
    else:
        fleet.client.remove_repository("fleet")
    eventually(lambda: not helm.is_running())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.long
def test_a_helm_that_is_killed_from_outside_is_run_again(fleet, tmp_path, number):
    worker, name = start_worker(fleet), unique("killed")
    chart = write_files(tmp_path, slow_chart(name))
    # The first member keeps the hub's trial, so the worker runs Helm for the second.
    apply = "apply", name, "--helm", chart, "--member", "east", "--member", "west"
    fleet.cli(*apply, "--set", "value=1", "--wait", "available")
    fleet.cli(*apply, "--set", "value=2")
    [helm] = eventually(lambda: [each for each in programs_of(worker, "template") if each.cpu_times().user > 0.3])
    helm.send_signal(number)

    wait_available(fleet, name, 2)
    assert fleet.client.render(name, "west").manifests[0]["data"] == {"value": "2"}
    assert "stopped from outside" in worker.output()


def test_a_full_disk_costs_a_chart_none_of_its_objects(fleet, tmp_path):
    disk = SmallDisk(tmp_path / "disk")
    worker = start_worker(fleet, prefix=disk.prefix, env=disk.env)
    maps = (
        "{{ range $n := until 40 }}" + writing.config_map("map-{{ $n }}", "{{ repeat 4000 $.Values.v }}") + "{{ end }}"
    )
    chart = write_files(tmp_path / "chart", CHART | {"templates/maps.yaml": maps})
    for value, free in (("a", 1_000_000), ("b", 150_000), ("c", 4096), ("d", 0)):
        with disk.filled(worker, free):
            fleet.cli("apply", "forty", "--helm", chart, "--set", f"v={value}", "--wait", "available")
        for member in ("east", "west"):
            assert [each["data"]["value"] for each in fleet.client.render("forty", member).manifests] == [
                value * 4000
            ] * 40


def test_workers_take_only_their_own_queues(fleet, local_git):
    remote = local_git.new_remote()
    remote.commit(app("separated"))
    start_worker(fleet, "--queues", "placements, charts")
    fleet.client.add_repository(remote.request())
    wait_available(fleet, "direct", fleet.client.apply("direct", [config_map("direct")]).status.revision)
    assert fleet.client.repository("fleet").message == "Waiting for a worker to fetch it."

    start_worker(fleet, "--queues", "repositories")
    wait_available(fleet, "separated")
    assert "no queue named 'chart'" in fleet.cli("worker", "--queues", "chart", status=1).stderr


class HugeChart(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.downloads += 1
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            for _ in range(700):
                self.wfile.write(bytes(1 << 20))

    def log_message(self, *_):
        pass


def commit_deep_folder(remote, depth):
    """With git's own plumbing, since Python could not delete such a folder again."""

    def git(*arguments, text):
        done = subprocess.run(["git", *arguments], cwd=remote.work, input=text, capture_output=True, text=True)
        return done.stdout.strip()

    blob = git("hash-object", "-w", "--stdin", text="x")
    git("update-index", "--index-info", text=f"100644 {blob}\t{'d/' * depth}file\n")
    remote.git("commit", "-m", "Deep")
    remote.push()


def test_oversized_inputs_are_refused_within_1_gb_while_other_placements_go_on(fleet, local_git, tmp_path, request):
    # If the test fails, pytest could not delete such a folder.
    request.addfinalizer(lambda: subprocess.run(["rm", "-rf", tmp_path / "checkouts"], check=True))
    left_behind = tmp_path / "checkouts" / "worker-killed"
    subprocess.run(["mkdir", "-p", f"{left_behind}/1/tree/{'d/' * 1050}"], check=True)
    worker, peak, done = start_worker(fleet, "--data-dir", tmp_path), [0], threading.Event()

    def watch_memory():
        while not done.wait(0.02):
            with contextlib.suppress(psutil.Error):
                family = [psutil.Process(worker.pid), *programs_of(worker)]
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in family))

    with ThreadingHTTPServer(("127.0.0.1", 0), HugeChart) as server, contextlib.ExitStack() as stack:
        server.downloads = 0
        stack.callback(done.set), stack.callback(server.shutdown)
        for target in (server.serve_forever, watch_memory):
            threading.Thread(target=target, daemon=True).start()
        huge = {"helm": {"chart": f"http://127.0.0.1:{server.server_port}/huge-1.0.0.tgz"}}
        files = {f"doubles/{name}": text for name, text in doubling(12, "x" * 100_000).items()}
        files["doubles/placement.yaml"] = placement("doubles", sources=[{"kustomize": "0"}])
        remote, deep = local_git.new_remote(), local_git.new_remote()
        remote.commit(files | {"huge/placement.yaml": placement("huge", sources=[huge])} | app("small"))
        deep.commit(app("beside-deep"))
        commit_deep_folder(deep, 1050)
        fleet.client.add_remote(RemoteRequest(name="huge", url=f"http://127.0.0.1:{server.server_port}"))
        fleet.client.add_repository(RepositoryRequest(name="deep", url=deep.url))
        fleet.client.add_repository(remote.request(intervalSeconds=1))

        wait_available(fleet, "small")
        eventually(lambda: "deeper than the limit of 100" in fleet.client.repository("deep").message)
        eventually(lambda: fleet.client.repository("fleet").state == "Refused")
        refusals = {each.name: each.message for each in fleet.client.repository("fleet").placements}
        assert "limit of 128 MiB" in refusals["doubles"] and "limit of 64 MiB" in refusals["huge"]
        remote.commit(app("small", "2"))
        wait_available(fleet, "small", 2)
        assert server.downloads == 1, "neither a poll nor a commit to other files fetches it again"
    assert peak[0] < 10**9 and not os.path.exists(left_behind)
