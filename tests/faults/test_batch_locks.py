"""Batches beside other transactions, on PostgreSQL, each in the one order of events that could block or deadlock."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from sqlalchemy import event, text

from fleet_api.protocol import Report, SyncRequest
from fleet_api.spec.placement import PlacementSpec
from hub.agents.polls import leases
from hub.agents.reports import accept
from hub.errors import ConflictError
from hub.features.placements.placement_task import batches, task
from hub.jobs.attempts import attempt
from hub.store import queue, schema
from hub.store.bindings import lock_bindings
from tests.hub.jobs.test_batches import on_loop, report_on, sync_of
from tests.support.hub import Hub, config_map
from tests.support.waiting import eventually

_WAITING = text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")


@pytest.fixture
def hub(postgres_url):
    """A deadlock would otherwise go unnoticed, since its loser runs again."""
    with Hub(postgres_url) as hub:
        states = []
        event.listen(hub.database.engine, "handle_error", lambda it: states.append(it.original_exception.sqlstate))
        yield hub
        assert "40P01" not in states


@pytest.fixture
def beside(hub):
    """`beside(function, *args)` starts a write, and returns its future once that has ended or waits for a lock."""

    def start(*write):
        future = pool.submit(hub.database.write, *write)
        eventually(lambda: future.done() or hub.database.read(lambda txn: txn.scalar(_WAITING)))
        return future

    with ThreadPoolExecutor() as pool:
        yield start


def call(agent, placement, **outcome):
    body = report_on(agent, agent.work(placement), 100)
    body["resources"] = [each | outcome for each in body["resources"]]
    return accept.ReportCall(agent.token, [Report.model_validate({"instance": agent.instance, **body})])


def run_task_with(hub, module, name, interruption):
    """The first placement's task. Returns what `interruption` did, which comes before its call of `module.name`."""
    original, results = getattr(module, name), []

    def interrupted(*args, **options):
        if not results:
            results.append(interruption())
        return original(*args, **options)

    with mock.patch.object(module, name, interrupted):
        attempt(hub.database, "placement", [1])
    return results[0]


def test_reports_on_a_placement_and_its_dependent_pass_that_placements_task(hub, beside):
    east = hub.add_member("east")
    hub.apply("base", [config_map("a")])
    hub.apply("app", [config_map("b")], {"dependsOn": ["base"]})
    hub.converge()
    calls = [call(east, name, applied={"status": "False", "reason": "Forbidden"}) for name in ("base", "app")]
    hub.database.write(lambda txn: txn.enqueue("placement", [1]))

    batch = run_task_with(hub, queue, "finish", lambda: beside(accept.accept_reports, calls, False))

    assert [reply.accepted for (reply,) in batch.result()] == [True, True]


def test_a_batch_locks_no_revision_that_its_reports_do_not_name(hub, beside):
    east, spec = hub.add_member("east"), {"revisionHistoryLimit": 2}
    hub.apply("old", [config_map("a", "1")], spec)
    hub.apply("old", [config_map("a", "2")], spec)
    hub.apply("new", [config_map("b")])
    calls = [call(east, "old"), call(east, "new")]
    hub.client.apply("old", [config_map("a", "3")], PlacementSpec.model_validate(spec))

    batch = run_task_with(hub, task, "collect_revisions", lambda: beside(accept.accept_reports, calls, False))

    assert [reply.accepted for (reply,) in batch.result()] == [True, True]


def test_small_placements_share_a_transaction_unless_one_has_to_wait_for_a_lock(hub):
    east, transactions = hub.add_member("east"), []
    event.listen(hub.database.engine, "commit", transactions.append)

    def submit(value):
        for name in "abc":
            hub.client.apply(name, [config_map(name, value)])
        transactions.clear()

    def planned():
        return {row.name: row.observed_generation for row in hub.rows(schema.PlacementRow)}

    submit("1")
    with mock.patch.object(batches, "_BATCH_SECONDS", 60):
        assert (attempt(hub.database, "placement", [1, 2, 3]), len(transactions)) == ([], 1)
        hub.converge(), submit("2")
        # The batch would wait for the bindings of b while it has those of a.
        left = hub.database.write(lambda txn: lock_bindings(txn, 2) or attempt(hub.database, "placement", [1, 2, 3]))
    assert (left, planned()) == ([2, 3], {"a": 2, "b": 1, "c": 1})
    hub.converge()
    assert [east.work(name).revision for name in "abc"] == [2, 2, 2]


def test_two_batches_do_not_wait_for_each_others_slots_of_evidence(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    for name in "ab":
        hub.apply(name, [config_map(name)])
    hub.converge()
    crashing = {"status": "False", "reason": "CrashLooping", "cause": "the same"}
    batches = [[call(agent, n, available=crashing) for n in names] for agent, names in ((east, "ab"), (west, "ba"))]
    ask, both, begun = accept.ask_for_evidence, threading.Barrier(2), set()

    def ask_in_step(*args):
        asked = ask(*args)
        if threading.get_ident() not in begun:
            begun.add(threading.get_ident())
            both.wait(60)
        return asked

    with mock.patch.object(accept, "ask_for_evidence", ask_in_step), ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda calls: hub.database.write(accept.accept_reports, calls, False), batches))

    assert {(row.placement_id, row.member) for row in hub.rows(schema.EvidenceRow)} >= {(1, "east"), (2, "west")}


def test_a_heartbeat_does_not_take_back_a_lease_that_is_being_given_up(hub, beside):
    east = hub.add_member("east")
    request = SyncRequest.model_validate({"instance": east.instance, **sync_of(east)})

    def release(txn):
        leases.release(txn, east.token, east.instance)
        return beside(leases.take_lease, leases.Poll(east.token, request, "Extend"))

    assert isinstance(hub.database.write(release).exception(), ConflictError)
    assert hub.rows(schema.LeaseRow)[0].holder is None


def test_a_placement_that_stays_locked_refuses_only_its_own_reports(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    hub.apply("frozen", [config_map("a")])
    hub.apply("free", [config_map("b")])
    calls = [(east, "report", report_on(east, east.work("frozen"))), (east, "sync", sync_of(east))]
    calls += [(agent, "report", report_on(agent, agent.work("free"))) for agent in (east, west)]
    frozen = west.work("frozen")
    calls += [(west, "report-error", {"work": frozen.id, "generation": frozen.generation, "message": "It is busy."})]

    def while_locked(txn):
        lock_bindings(txn, 1)
        replies = on_loop(hub, lambda post: asyncio.gather(*(post(*each) for each in calls[:-1])))
        return [*replies, on_loop(hub, lambda post: post(*calls[-1]))]

    assert [reply.status_code for reply in hub.database.write(while_locked)] == [503, 200, 200, 200, 503]
    assert hub.status("free").member_counts.available == 2
    assert east.report("frozen").accepted
