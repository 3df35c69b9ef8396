"""The hub's side of describe, logs and evidence, with simulated agents."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet_api.errors import ApiError
from hub.features.troubleshooting import live
from hub.jobs.collection import collect
from hub.store.schema import BlobRow, RequestRow
from tests.member_agent.objects import workload
from tests.support.hub import Hub
from tests.support.waiting import eventually

CRASHING = {"available": {"status": "False", "reason": "CrashLooping", "message": "it crashes", "cause": "web"}}
FINDINGS = {"findings": {"logs": [{"pod": "web-1", "container": "main", "lines": ["the last words"]}]}}


@pytest.fixture
def hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        yield hub


def test_a_member_that_cannot_answer_is_refused_with_the_cause(hub, monkeypatch):
    monkeypatch.setattr(live, "ANSWER_SECONDS", 0.05)
    old, _, _ = hub.add_member("old"), hub.add_member("silent"), hub.add_member("stuck")
    hub.apply("shop", [workload("default")])
    hub.converge()
    old.version = {}
    hub.pass_time(100, silent=["silent"])
    causes = {"old": "too old", "silent": "has stopped calling", "stuck": "did not answer"}
    for each in hub.client.resources("shop"):
        for ask in (hub.client.describe, hub.client.logs):
            with pytest.raises(ApiError, match=causes[each.cluster_name]):
                ask("shop", each.id)
    assert not hub.rows(RequestRow)


def test_an_object_that_was_never_placed_is_not_asked_about(hub):
    hub.add_member("east")
    hub.apply("shop", [workload("default")])
    hub.agents["east"].report("shop", failing={"web": "NotTakenOver"})
    with pytest.raises(ApiError, match="has not placed Deployment default/web"):
        hub.client.logs("shop", next(hub.client.resources("shop")).id)


def test_a_viewer_may_describe(hub):
    east, viewer = hub.add_member("east"), hub.client_with("viewer")
    hub.apply("shop", [workload("default")])
    hub.converge()
    with ThreadPoolExecutor() as pool:
        described = pool.submit(viewer.describe, "shop", next(viewer.resources("shop")).id)
        [request] = eventually(lambda: east.sync().requests)
        east.post(f"requests/{request.id}", {"findings": {"status": {"replicas": 1}}})
    assert described.result().status == {"replicas": 1}


def test_evidence_comes_from_three_members_and_its_log_is_encrypted_guarded_and_not_kept_for_ever(database_url):
    with Hub(database_url) as hub:
        agents = [hub.add_member(f"m{number}") for number in range(5)]
        hub.apply("shop", [workload("default")])
        for agent in agents * 2:
            agent.report("shop", extra=CRASHING, run_tasks=False)
        requests = hub.rows(RequestRow)
        assert len(requests) == 3
        for agent, request in zip(agents, sorted(requests), strict=False):
            agent.post(f"requests/{request.id}", FINDINGS)
        [group] = hub.client.failures()
        assert [each.cluster_name for each in group.evidence] == ["m2", "m1", "m0"]
        hub.apply("shop", [workload("default", image="web:2")])
        hub.converge()
        collect(hub.database, 30)

        id = group.evidence[0].id
        assert hub.client.evidence("shop", id).logs[0].lines == ["the last words"]
        for client in (hub.client_with("viewer"), hub.client_with("deployer", namespaces=["other"])):
            found = client.evidence("shop", id)
            assert "last words" not in json.dumps(found.to_json()) and "The log is left out" in found.notes[0]
        assert [each.member for each in hub.client.events(type="LogsRead")] == ["m2"]
        assert "last words" not in str(hub.rows(BlobRow))
        hub.move_clock(31 * 86400)
        collect(hub.database, 30)
        assert not list(hub.client.list_evidence("shop"))
