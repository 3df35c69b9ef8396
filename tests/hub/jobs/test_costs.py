"""The counts that make the hub fast: SQL statements and bytes for each operation. The agents are simulated."""

import contextlib
import gc

from sqlalchemy import event

from hub.features.placements.member_task.releases import Releases
from hub.features.placements.member_task.resources import PlacedResources
from hub.features.placements.member_task.task import reconcile_members
from hub.features.placements.placement_task.task import reconcile_placement
from hub.http.body_reading import BodyReader
from hub.store import schema
from tests.support.hub import config_map

BUDGET = {
    "submit": 17,
    "placement task": 22,
    "member task": 11,
    "sync": 6,
    "report": 10,
    "heartbeat": 2,
    "status": 3,
    "submit again": 13,
}


@contextlib.contextmanager
def statements(hub):
    seen = []

    def note(connection, cursor, statement, *_):
        if not statement.startswith(("BEGIN", "SET")):
            seen.append(statement)

    event.listen(hub.database.engine, "before_cursor_execute", note)
    yield seen
    event.remove(hub.database.engine, "before_cursor_execute", note)


def costs(hub, name, objects):
    """The statements of each step in placing `objects` new ConfigMaps, counted for one member."""
    agent, counts = hub.agents["m0"], {}
    manifests = [config_map(f"{name}-{number}") for number in range(objects)]
    placement_id = len(hub.rows(schema.PlacementRow)) + 1
    steps = {
        "submit": lambda: hub.client.apply(name, manifests),
        "placement task": lambda: hub.database.write(reconcile_placement, placement_id),
        "member task": lambda: reconcile_members(hub.database, [1]),
        "sync": agent.sync,
        "report": lambda: agent.report(name, work=agent.works[name], run_tasks=False),
        "heartbeat": agent.sync,
        "status": lambda: hub.client.placement(name),
        "submit again": lambda: hub.client.apply(name, manifests),
    }
    for step, run in steps.items():
        with statements(hub) as seen:
            run()
        counts[step] = len(seen)
    applied = next(each for each in hub.client.bindings(name) if each.cluster_name == "m0").applied_count
    assert applied == objects, "a step that did nothing would cost little"
    hub.converge()
    return counts


def test_no_step_takes_more_statements_for_more_members_or_objects(hub, monkeypatch):
    # The small placement too asks which manifests the hub holds.
    monkeypatch.setattr("fleet_api.client.submissions._SENT_WHOLE_BYTES", 0)
    # Two from the start: the report that completes a revision also records that.
    hub.add_member("m0"), hub.add_member("m1")
    costs(hub, "warm-up", 1)
    small = costs(hub, "small", 2)
    for number in range(2, 10):
        hub.add_member(f"m{number}")
    hub.converge()
    assert costs(hub, "large", 200) == small
    # PostgreSQL also takes locks before it writes events, or several bindings.
    assert {step: count for step, count in small.items() if not BUDGET[step] - 2 <= count <= BUDGET[step]} == {}


def test_a_manifest_is_stored_once_and_sent_only_when_it_is_new(hub):
    agents = [hub.add_member(f"m{number}") for number in range(5)]
    at_once = {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}
    manifests = [config_map(f"c{number}") for number in range(20)]
    hub.apply("shop", manifests, at_once)
    hub.converge()
    stored = len(hub.rows(schema.BlobRow))
    assert stored == 20 + 2, "the manifests, the spec and the revision's options"

    changed = config_map("c0", "2")
    hub.apply("shop", [changed, *manifests[1:]], at_once)
    assert len(hub.rows(schema.BlobRow)) == stored + 1
    for agent in agents:
        reply = agent.sync()
        assert list(reply.blobs.values()) == [changed]
        assert [each.name for each in reply.works[0].resources if each.pending] == ["c0"]
        assert len(agent.sync().model_dump_json(exclude_defaults=True)) < 200


def test_a_request_and_a_batch_of_work_are_freed_without_the_garbage_collector(sqlite_hub):
    """A busy hub collects seldom, so whatever waits for that is most of its memory."""
    hub, large = sqlite_hub, (BodyReader, PlacedResources, Releases)
    hub.add_member("east")
    gc.collect()
    before = {id(each) for each in gc.get_objects() if type(each) in large}
    gc.disable()
    try:
        hub.apply("shop", [config_map("a")]), hub.converge()
        assert [each for each in gc.get_objects() if type(each) in large and id(each) not in before] == []
    finally:
        gc.enable()
    assert hub.status("shop").phase == "Available"
