"""A huge placement does not keep a small one waiting, in the workers' queue or in the hub's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from hub.services.agents import reports
from hub.settings import Settings
from hub.store.queue import Job
from hub.store.transaction import Hints
from hub.tasks import attempts, worker
from hub.tasks.broker import Broker
from tests.support.hub import config_map
from tests.support.names import unique
from tests.support.waiting import eventually


def test_a_job_queued_behind_a_fan_out_runs_long_before_that_ends(hub, redis_url, monkeypatch):
    ran = []

    # By this clock, each member takes 10 ms.
    monkeypatch.setattr("hub.tasks.broker.time", SimpleNamespace(monotonic=lambda: len(ran) * 0.01))

    def reconcile(txn, id):
        ran.append(id)

    monkeypatch.setattr(attempts, "reconcile_member", reconcile)
    broker = Broker(unique("hub"), redis_url)
    broker.publish(Hints(jobs=[Job("member", id) for id in range(1, 201)]))
    broker.publish(Hints(jobs=[Job("member", 0)]))
    worker.Worker(hub.database, broker, Settings(), concurrency=1)
    with (
        broker.celery.connection_for_read() as connection,
        connection.SimpleQueue(broker.channel, no_ack=True) as queue,
    ):
        while broker.redis.llen(broker.channel):
            message = queue.get_nowait()
            broker.celery.tasks[message.headers["task"]](*message.payload[0])

    assert sorted(ran) == list(range(201))
    assert ran.index(0) < 50


def test_a_small_report_is_taken_in_while_large_ones_queue(hub, monkeypatch):
    agent = hub.add_member("east")
    hub.apply("huge", [config_map(f"part-{number}") for number in range(100)])
    hub.apply("small", [config_map("only")])
    huge, small = agent.work("huge"), agent.work("small")
    begun, may_go_on = threading.Event(), threading.Event()
    accept, write = reports.accept_report, hub.database.write

    def slow_for_large(function, *args):
        if function is accept and len(args[1].resources) > 1:
            begun.set()
            may_go_on.wait(300)
        return write(function, *args)

    monkeypatch.setattr(hub.database, "write", slow_for_large)
    with ThreadPoolExecutor(8) as callers:
        queued = [callers.submit(agent.report, "huge", work=huge, run_tasks=False) for _ in range(8)]
        eventually(begun.is_set)
        assert agent.report("small", work=small, run_tasks=False).accepted
        assert not any(each.done() for each in queued)
        may_go_on.set()
