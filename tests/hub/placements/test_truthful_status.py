"""Statuses that must be neither false nor silent. The agents are simulated."""

import asyncio
from unittest import mock

import pytest
from sqlalchemy import exc

from fleet_api.errors import ApiError
from hub.agents.polls import waiters
from hub.jobs.attempts import attempt
from hub.store import schema
from tests.support.hub import ADMIN_TOKEN, SimulatedAgent, config_map

REFUSED = "Connection refused."
CANARY = {"name": "canary", "labelSelector": {"matchLabels": {"env": "canary"}}}
APPROVAL = [{"type": "Approval"}]


def metrics(hub):
    return hub.http.get("http://hub.test/metrics", headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}).text


def outcomes(hub, name="shop"):
    return [each.outcome for each in hub.client.revisions(name)]


def test_a_member_whose_api_server_is_dead_is_unknown_with_the_cause_until_its_agent_syncs(hub):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a")])
    hub.converge()

    for _ in range(2):
        east.post("outage", {"instance": east.instance, "message": REFUSED})
    hub.run_tasks()
    member, status = hub.client.member("east"), hub.status("shop")
    assert [(each.type, each.status, each.reason) for each in member.conditions] == [
        ("Ready", "Unknown", "MemberAPIUnavailable")
    ]
    assert (member.state, status.phase, status.condition("Available").status) == ("Silent", "Unknown", "Unknown")
    assert [each.status.phase for each in hub.client.placements()] == ["Unknown"]
    resource = next(hub.client.resources("shop"))
    for message in (member.message, status.message, resource.conditions[0].message):
        assert REFUSED in message
    assert [REFUSED in each.message for each in hub.client.events(type="MemberSilent")] == [True]

    hub.converge()
    assert (hub.client.member("east").message, hub.status("shop").phase) == ("", "Available")


def test_a_standby_agent_cannot_declare_an_outage(hub):
    east = hub.add_member("east")
    standby = SimulatedAgent(hub, east.token, cluster_uid=east.cluster_uid, instance="second")
    with pytest.raises(ApiError, match="Another agent holds the lease"):
        standby.post("outage", {"instance": "second", "message": REFUSED})
    assert hub.client.member("east").state == "Ready"


def test_a_dependent_waits_for_the_newest_revision_of_its_dependency_on_each_member(hub):
    canary, prod = hub.add_member("canary", {"env": "canary"}), hub.add_member("prod")
    gated = {"strategy": {"stages": [CANARY | {"afterStageTasks": APPROVAL}]}}
    for version in "12":
        hub.apply("database", [config_map("database", version)], gated)
        hub.apply("orders", [config_map("orders", version)], {"dependsOn": ["database"]})
        hub.converge()
        if version == "1":
            hub.client.approve("database", "canary")
            hub.converge()
    assert [agent.work("orders").revision for agent in (canary, prod)] == [2, 1]
    assert "Waiting for database" in hub.status("orders").message

    hub.client.approve("database", "canary")
    hub.converge()
    assert prod.work("orders").revision == 2


def test_a_revision_is_recorded_as_available_by_the_report_that_makes_it_so(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    spec = {"strategy": {"onFailure": "Rollback", "progressDeadlineSeconds": 30}}
    hub.apply("shop", [config_map("a", "good")], spec)
    east.report("shop", run_tasks=False)
    assert outcomes(hub) == ["Rolling"]
    west.report("shop", run_tasks=False)
    assert outcomes(hub) == ["Available"]

    hub.apply("shop", [config_map("a", "bad")], spec)
    hub.pass_time(31)
    assert hub.status("shop").rollout.rollback.to_revision == 1


def test_a_revision_that_a_returning_member_completes_is_judged_as_it_is_replaced(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    hub.apply("shop", [config_map("a")])
    west.report("shop")
    hub.pass_time(200, silent=["west"])
    east.report("shop")
    assert outcomes(hub) == ["Rolling"]
    west.sync()
    hub.client.apply("shop", [config_map("a", "2")])
    assert outcomes(hub) == ["Rolling", "Available"]


@pytest.mark.parametrize("gate", ["afterStageTasks", "beforeStageTasks"])
def test_waiting_as_planned_is_not_a_false_condition(gate, hub):
    hub.add_member("canary", {"env": "canary"}), hub.add_member("prod")
    hub.apply("shop", [config_map("a")], {"strategy": {"stages": [CANARY | {gate: APPROVAL}]}})
    hub.converge()
    started = hub.status("shop").condition("RolloutStarted")
    assert (started.status, started.reason) == ("Unknown", "AwaitingApproval")
    assert "False" not in [each.status for each in hub.status("shop").conditions]


def test_a_rejected_report_is_a_failure_until_one_is_accepted(hub):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a")], {"strategy": {"progressDeadlineSeconds": 30}})
    east.report("shop")
    work = east.work("shop")
    error = {"instance": east.instance, "work": work.id, "message": "413 Content Too Large"}

    east.post("report-error", error | {"generation": work.generation - 1})
    assert hub.status("shop").phase == "Available"
    east.post("report-error", error | {"generation": work.generation})
    hub.run_tasks()
    status = hub.status("shop")
    assert (status.phase, status.stuck) == ("Failed", False)
    assert [(each.status, each.reason) for each in status.members[0].conditions] == [("Unknown", "ReportRejected")] * 2
    (group,) = hub.client.failures()
    assert (group.reason, group.members) == ("ReportRejected", ["east"])
    assert "413 Content Too Large" in group.message
    assert 'fleethub_failures{reason="ReportRejected"} 1.0' in metrics(hub)

    east.report("shop")
    assert (hub.status("shop").phase, list(hub.client.failures())) == ("Available", [])


@pytest.mark.parametrize(
    ("kind", "broken"),
    [
        ("placement", "hub.features.placements.placement_task.task.next_step"),
        ("member", "hub.features.placements.member_task.resources.PlacedResources.match"),
    ],
)
def test_a_task_that_always_fails_backs_off_and_shows_its_cause(kind, broken, hub):
    hub.add_member("east")
    hinted = []
    hub.client.apply("shop", [config_map("a")])
    if kind == "member":
        attempt(hub.database, "placement", [1])
    hub.database.on_commit = lambda hints: hinted.extend(job for job in hints.jobs if job.task == kind)
    attempts = 0
    with mock.patch(broken, side_effect=KeyError("hunter2")):
        hinted.append(None)
        for _ in range(60):
            if hinted:
                hinted.clear()
                attempts += 1
                with pytest.raises(KeyError):
                    attempt(hub.database, kind, [1])
            hub.move_clock(1)
            hub.agents["east"].sync()
            hinted += (job for job in hub.sweep() if job.task == kind)
        assert attempts == 6, "after pauses of 1, 2, 4, 8 and 16 s"
    if kind == "member":
        attempt(hub.database, "placement", [1])

    status = hub.status("shop")
    assert [status.phase, *(each.status.phase for each in hub.client.placements())] == ["Failed", "Failed"]
    assert "KeyError" in status.message
    assert "hunter2" not in status.model_dump_json(), "an exception can quote a Secret's value"
    assert status.condition("Available").reason == "TaskFailed"
    assert f'fleethub_failing_tasks{{task="{kind}"}} 1.0' in metrics(hub)
    assert len(list(hub.client.events(type="TaskFailed"))) == 1

    hub.converge()
    assert hub.status("shop").phase == "Available"
    assert {row.failures for row in hub.rows(schema.QueueRow)} == {0}


def test_long_polls_are_still_woken_after_an_sql_error():
    async def wait():
        parked = waiters.Waiters()
        database = mock.Mock(**{"read.side_effect": [exc.ProgrammingError("", None, Exception()), {1: (1, 2)}]})
        following = asyncio.create_task(parked.follow_database(database))
        try:
            return await parked.wait(1, (1, 1), 10, since=parked.wakeups)
        finally:
            following.cancel()

    with mock.patch.object(waiters, "_CHECK_SECONDS", 0.01):
        assert asyncio.run(wait())


@pytest.mark.parametrize("on_failure", ["Rollback", "Halt"])
def test_only_a_rollback_under_on_failure_rollback_is_forced(on_failure, hub):
    east = hub.add_member("east")
    for value in "12":
        hub.apply("shop", [config_map("a", value)], {"strategy": {"onFailure": on_failure}})
        hub.converge()
    assert not east.work("shop").forced_rollback
    hub.client.rollback("shop")
    hub.run_tasks()
    assert east.work("shop").forced_rollback == (on_failure == "Rollback")
