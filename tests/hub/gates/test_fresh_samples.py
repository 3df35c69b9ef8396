"""A check judges only samples from after the revision. Prometheus is real, and the agent is simulated."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import update

from fleet_api.models.gates import EndpointRequest
from hub.features.gates.check_task.freshness import Reach, reach_of
from hub.store.schema import CheckRow
from localfleet.ports import reserve_port
from localfleet.process import Process
from tests.hub.gates.test_checks import spec
from tests.support.hub import Hub, config_map
from tests.support.names import unique
from tests.support.waiting import eventually

pytestmark = pytest.mark.long


class Exporter(BaseHTTPRequestHandler):
    """Each sample has a time of its own, so it stays as old as that, as if its target had stopped reporting."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(f"{series} {sample}\n" for series, sample in list(SAMPLES.items())).encode())

    def log_message(self, *_):
        pass


SAMPLES = {}


@pytest.fixture(scope="module")
def prometheus(programs, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{reserve_port()}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Exporter) as exporter:
        threading.Thread(target=exporter.serve_forever, args=[0.02], daemon=True).start()
        job = {"job_name": "app", "static_configs": [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]}
        (folder / "config").write_text(json.dumps({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}))
        flags = {"config.file": folder / "config", "storage.tsdb.path": folder / "data", "web.listen-address": address}
        command = [str(programs("prometheus")), *(f"--{name}={value}" for name, value in flags.items())]
        server = Process("Prometheus", command, folder / "log")
        server.start()
        try:
            server.wait_until(lambda: "Server is ready to receive web requests" in server.output())
            yield f"http://{address}"
        finally:
            server.kill()
            exporter.shutdown()


def push(prometheus, name, value, *, ago=0, pod="a"):
    series, milliseconds = f'{name}{{pod="{pod}"}}', math.ceil((time.time() - ago) * 1000) + 1
    SAMPLES[series] = f"{value} {milliseconds}"
    query = {"query": f"timestamp({series}) > {(milliseconds - 0.5) / 1000}"}
    eventually(lambda: httpx.get(f"{prometheus}/api/v1/query", params=query, trust_env=False).json()["data"]["result"])


@pytest.fixture
def start(tmp_path, prometheus):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.add_member("canary", {"env": "canary"})
        hub.client.add_endpoint(EndpointRequest(name="metrics", type="Prometheus", url=prometheus))

        def start(query, when="after"):
            check = {"type": "Check", "endpoint": "metrics", "query": query, "max": 0.01, "duration": "1h"}
            hub.apply("shop", [config_map("a")], spec(check, when=when))
            hub.converge()
            return hub

        yield start


def next_result(hub):
    """The hub's clock has to stay that of Prometheus, so the round is made due in place of waiting for it."""
    hub.database.write(lambda txn: txn.execute(update(CheckRow).values(due_at=0)))
    hub.run_due("check")
    hub.converge()
    check, *_ = hub.client.checks("shop")
    return check.members[0].measurements[-1].result


@pytest.mark.parametrize("query", ["M", 'sum by (pod) (M{pod=~"a|}"}) or vector(0)', "scalar(M) # M[5m]"])
@pytest.mark.parametrize(("old", "new", "result"), [(0, 1, "Failed"), (1, 0, "Passed")])
def test_a_sample_from_before_the_revision_neither_passes_nor_fails(query, old, new, result, start, prometheus):
    push(prometheus, name := unique("errors").replace("-", "_"), old, ago=20)
    hub = start(query.replace("M", name))
    assert next_result(hub) == "NoData" and "from before" in hub.status("shop").message
    push(prometheus, name, new)
    assert next_result(hub) == result


def test_every_series_needs_a_new_sample_but_one_that_does_not_exist_or_has_an_offset_needs_none(start, prometheus):
    name = unique("errors").replace("-", "_")
    for pod in "ab":
        push(prometheus, name, 0, ago=20, pod=pod)
    push(prometheus, f"{name}_base", 0, ago=70)
    hub = start(f"sum({name} or {name}_none) - sum(avg_over_time({name}_base[1h] offset 1m))")
    push(prometheus, name, 0, pod="a")
    assert next_result(hub) == "NoData"
    push(prometheus, name, 0, pod="b")
    assert next_result(hub) == "Passed"


def test_a_range_is_not_measured_until_it_lies_after_the_revision(start, prometheus):
    push(prometheus, name := unique("errors").replace("-", "_"), 0, ago=20)
    hub = start(f"min_over_time({name}[1m])")
    push(prometheus, name, 1)
    assert next_result(hub) == "NoData" and "reaches back" in hub.status("shop").message

    hub = start(f"min_over_time({name}[2s])")
    eventually(lambda: push(prometheus, name, 0) or next_result(hub) == "Passed", interval=0.5)


def test_a_check_before_a_stage_takes_any_sample(start, prometheus):
    push(prometheus, name := unique("errors").replace("-", "_"), 0, ago=20)
    assert next_result(start(f"max_over_time({name}[5m]) + {name}", when="before")) == "Passed"


@pytest.mark.parametrize(
    ("query", "reach"),
    [
        ('sum without (a) (x:y{a="[9h]"}) / on (b) group_left (c) z > bool 1e3', Reach(('x:y{a="[9h]"}', "z"), 0)),
        ('{"a.b", c="d"} unless SUM BY (e) (f) or Inf', Reach(('{"a.b", c="d"}', "f"), 0)),
        ("rate(a[1h30m]) / rate(b {c='d'} [ 90 ])", Reach((), 5400)),
        ("max_over_time(rate(a[5m])[30m:1m])", Reach((), 2100)),
        ("a offset 1d + b @ 100 + rate(c[1w] offset -5m) + max_over_time(vector(1)[1d:] offset 1d)", Reach((), 0)),
    ],
)
def test_what_a_query_reads(query, reach):
    assert reach_of(query) == reach


@given(st.text("ab{}[]()'\"`#:@ 1m\\", max_size=30))
def test_any_text_can_be_read(query):
    assert reach_of(query).seconds >= 0
