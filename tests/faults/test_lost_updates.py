"""Two transactions that cross, on PostgreSQL, where a second writer can get between a read and a write."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, text

from fleet_api.models.members import MemberPatch
from fleet_api.models.operations import RetryRequest
from hub.features.failures.retry import retry
from hub.features.placements.member_task.task import reconcile_members
from hub.features.placements.placement_task.task import reconcile_placement
from hub.principal import Principal
from tests.support.hub import Hub, config_map
from tests.support.waiting import eventually


@pytest.fixture
def hub(postgres_url):
    with Hub(postgres_url) as hub:
        yield hub


def before_first(hub, start_of_statement, interloper):
    """Run `interloper` to its end, once, just before a statement that starts so."""
    due = [interloper]

    @event.listens_for(hub.database.engine, "before_cursor_execute")
    def interpose(connection, cursor, statement, *_):
        if statement.startswith(start_of_statement) and due:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(due.pop()).result(30)

    return due


def rejoin_and_render(hub):
    hub.client.rejoin_member("east")
    hub.agents["east"].sync()
    reconcile_members(hub.database, [1])


def test_a_revision_is_not_lost_to_a_rejoin_that_is_rendered_while_it_is_given(hub):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a", "1")])
    hub.converge()
    hub.client.apply("shop", [config_map("a", "2")])

    due = before_first(hub, "UPDATE bindings", lambda: rejoin_and_render(hub))
    hub.database.write(reconcile_placement, 1)
    hub.converge()
    assert (due, east.work("shop").revision) == ([], 2)


def test_a_retry_is_not_lost_to_a_rejoin(hub):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a")])
    east.report("shop", failing={"a": "Forbidden"})

    # The retry has read its failures, and is about to lock the member.
    due = before_first(hub, "SELECT members.", lambda: rejoin_and_render(hub))
    hub.database.write(retry, Principal("admin", "admin"), RetryRequest(placement="shop"))
    hub.run_tasks()
    assert (due, east.resources("shop")["a"].retry) == ([], 1)


def test_the_last_two_reports_at_once_record_the_revision_as_available(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    hub.apply("shop", [config_map("a")])
    works = {agent: agent.work("shop") for agent in (east, west)}
    second = threading.Thread(target=lambda: west.report("shop", work=works[west], run_tasks=False))
    blocked = text("SELECT count(*) FROM pg_locks WHERE NOT granted")

    def start_the_second():
        second.start()
        eventually(lambda: not second.is_alive() or hub.database.read(lambda txn: txn.scalar(blocked)))

    due = before_first(hub, "INSERT INTO queue", start_the_second)
    east.report("shop", work=works[east], run_tasks=False)
    second.join(30)
    assert (due, [each.outcome for each in hub.client.revisions("shop")]) == ([], ["Available"])


def test_a_relabel_during_the_placement_task_is_not_rolled_out_unjudged(hub):
    east = hub.add_member("east")
    edge = {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": "edge"}}}]}
    withheld = {"resourceSelectors": [{}], "overrideRules": [{"clusterSelector": edge, "overrideType": "Delete"}]}
    hub.apply(
        "shop", [config_map("a")], {"overrides": [withheld], "strategy": {"deleteStrategy": {"confirm": "Large"}}}
    )
    hub.converge()
    hub.database.write(lambda txn: txn.enqueue("placement", [1]))
    due = [lambda: hub.client.update_member("east", MemberPatch(labels={"env": "edge"}))]

    @event.listens_for(hub.database.engine, "after_cursor_execute")
    def relabel_after_the_first_read_of_labels(connection, cursor, statement, *_):
        if "AS member_labels" in statement and due:
            due.pop()()

    hub.converge()
    assert (due, hub.status("shop").held_removal.object_count, list(east.resources("shop"))) == ([], 1, ["a"])


def test_a_withdrawal_that_ends_during_the_placement_task_does_not_fail_it(hub):
    hub.add_member("east")
    west, stages = hub.add_member("west"), {"strategy": {"stages": [{"name": "all", "maxConcurrency": 2}]}}
    hub.apply("shop", [config_map("a")], stages)
    hub.converge()
    hub.apply("shop", [config_map("a")], stages | {"policy": {"placementType": "PickFixed", "clusterNames": ["east"]}})
    hub.client.confirm("shop"), hub.run_tasks()
    hub.database.write(lambda txn: txn.enqueue("placement", [1]))
    due = [lambda: west.report("shop", run_tasks=False)]

    @event.listens_for(hub.database.engine, "before_cursor_execute")
    def finish_before_labels_are_read(connection, cursor, statement, *_):
        if "AS member_labels" in statement and due:
            due.pop()()

    hub.run_tasks()
    assert (due, [each.cluster_name for each in hub.client.bindings("shop")]) == ([], ["east"])
