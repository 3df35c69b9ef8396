import contextlib
import hmac
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fleet_api.models.members import MemberRequest
from fleet_api.spec.placement import PlacementSpec
from hub.features.notifications import outbox
from hub.jobs.slow_tasks import slow_tasks_of
from hub.settings import Settings
from hub.store import schema
from hub.store.claims import ClaimedDatabase, JobStoppedError
from localfleet.process import Process
from tests.support.endpoint import Endpoint
from tests.support.forward_proxy import forward_proxy
from tests.support.hub import config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

SECRET = "a shared secret"
# It does not give up on a call while the test holds that.
PATIENT_WORKER = """
from fleet_cli.main import main
from hub.features.notifications import outbox
outbox.CALL_SECONDS = 600
main()
"""


class Receiver(BaseHTTPRequestHandler):
    """Answers with each of `server.statuses` and then with 200, whenever `server.answering` is set."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.headers["Fleethub-Signature"], body))
        self.server.answering.wait(300)
        with contextlib.suppress(OSError):
            self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.statuses, server.answering = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/a-token"
        server.heard = lambda field: [json.loads(body)[field] for _, body in server.calls]
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


def log(hub, type, message):
    hub.database.write(lambda txn: txn.log(type, message, placement="shop"))


def switch_on(hub, url):
    hub.slow_tasks |= slow_tasks_of(hub.database, Settings(webhook_url=url, webhook_secret=SECRET))


def test_only_news_since_it_was_switched_on_is_sent_in_order_and_once(hub, receiver):
    log(hub, "Failed", "long ago")
    switch_on(hub, receiver.url)
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a")])
    east.report("shop", failing={"a": "Forbidden"})
    east.report("shop")
    hub.apply(
        "blog",
        [config_map("b")],
        {"strategy": {"stages": [{"name": "all", "beforeStageTasks": [{"type": "Approval"}]}]}},
    )

    hub.run_due("webhook")
    switch_on(hub, receiver.url)
    hub.run_due("webhook")

    assert receiver.heard("type") == ["Failed", "Recovered", "AwaitingApproval"]
    assert receiver.heard("placement") == ["shop", "shop", "blog"]
    assert not hub.due("webhook")


def test_pauses_grow_to_a_bound_and_an_event_is_given_up_after_a_day(hub, receiver):
    switch_on(hub, receiver.url)
    receiver.statuses += [500, 307, 401] * 4
    log(hub, "Failed", "first")
    pauses = []
    for _ in range(11):
        hub.run_due("webhook")
        pauses.append(hub.rows(schema.WebhookRow)[0].due_at - hub.database.read(lambda txn: txn.now))
        hub._ahead += pauses[-1] + 0.01
    assert len(receiver.calls) == 11 and 256 < max(pauses) <= 300 and pauses[0] <= 1
    hub.run_due("webhook")
    assert not hub.due("webhook")

    hub._ahead += 24 * 3600
    log(hub, "Recovered", "second")
    hub.run_due("webhook")
    assert receiver.heard("message") == ["first"] * 12 + ["second"]


def test_the_receiver_is_left_alone_for_as_long_as_its_retry_after_says(hub):
    with Endpoint() as busy:
        busy.answer, busy.reply_headers = lambda call: (503, ""), {"Retry-After": "600"}
        switch_on(hub, busy.url)
        log(hub, "Failed", "first")
        for seconds, calls in [(0, 1), (500, 1), (101, 2)]:
            hub._ahead += seconds
            hub.run_due("webhook")
            assert len(busy.calls) == calls


def test_a_call_that_a_dead_worker_began_is_made_again_and_a_silent_receiver_is_left(
    hub, receiver, monkeypatch, caplog
):
    switch_on(hub, receiver.url)
    log(hub, "Failed", "first")
    stalled = ClaimedDatabase(hub.database, hub.take_claim("webhook"))
    lost = stalled.write(outbox.next_call)
    hub.run_due("webhook")
    assert not receiver.calls

    hub._ahead += 31
    receiver.answering.clear()
    monkeypatch.setattr(outbox, "CALL_SECONDS", 0.2)
    hub.run_due("webhook")
    with pytest.raises(JobStoppedError):
        stalled.write(outbox.settle, lost, delivered=True)

    assert "at attempt 2: no answer" in caplog.text
    assert hub.rows(schema.WebhookRow)[0].attempts == 2


def test_a_worker_on_redis_signs_retries_and_keeps_working_while_the_receiver_is_slow(
    make_fleet, postgres_url, redis_url, redis_server, receiver
):
    env = {"FLEETHUB_WEBHOOK_URL": receiver.url, "FLEETHUB_WEBHOOK_SECRET": SECRET}
    fleet, started = make_fleet(database_url=postgres_url, redis_url=redis_url, env=env, workers=0), int(time.time())
    program = [sys.executable, "-c", PATIENT_WORKER, "worker", "--concurrency", "1"]
    fleet.workers.append(worker := Process("worker", program, fleet.directory / "worker.log", fleet.env))
    worker.start()
    worker.wait_until(lambda: "The worker is running" in worker.output())
    receiver.answering.clear()
    receiver.statuses.append(503)
    fleet.client.add_member(MemberRequest(name="east"))
    gated = {"strategy": {"stages": [{"name": "all", "beforeStageTasks": [{"type": "Approval"}]}]}}
    fleet.client.apply("shop", [config_map("a")], PlacementSpec.model_validate(gated))
    eventually(lambda: receiver.calls)

    fleet.client.apply("blog", [config_map("b")])
    eventually(lambda: fleet.client.placement("blog").status.observed_generation == 1)
    assert "did not take" not in fleet.logs()
    receiver.answering.set()
    eventually(lambda: "it answered 503" in fleet.logs())
    redis_server.flush()

    eventually(lambda: receiver.heard("type") == ["AwaitingApproval"] * 2)
    for header, body in receiver.calls:
        parts = dict(part.split("=") for part in header.split(","))
        assert parts["v1"] == hmac.new(SECRET.encode(), f"{parts['t']}.".encode() + body, "sha256").hexdigest()
        assert started <= int(parts["t"]) <= time.time()
    assert receiver.calls[0][1] == receiver.calls[1][1]
    assert "a-token" not in fleet.logs() and SECRET not in fleet.logs()


def test_calls_go_through_the_proxy_unless_the_receiver_is_exempt(hub, receiver, monkeypatch):
    monkeypatch.setenv("no_proxy", "fd00::/8")
    with forward_proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for host in ("127.0.0.1", "hooks.test"):
            switch_on(hub, receiver.url.replace("127.0.0.1", host))
            log(hub, "Failed", host)
            hub.run_due("webhook")
    assert receiver.heard("message") == ["127.0.0.1", "hooks.test"]
    assert proxy.asked == [f"hooks.test:{receiver.server_port}"]
