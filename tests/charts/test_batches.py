"""The chart task takes members in batches. The members are simulated, and Helm is real."""

from types import SimpleNamespace

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.charts import ReleaseSearch
from hub.features.charts import renderer, task
from hub.features.members import requests
from hub.features.placements.member_task import load
from hub.features.placements.placement_task.task import reconcile_placement
from hub.jobs.attempts import attempt
from hub.store import blobs, schema
from tests.charts.rendering_hub import Hub
from tests.charts.writing import config_map
from tests.hub.jobs.test_costs import statements


def give(hub, chart, placement_id=1, name="app"):
    hub.client.apply(**hub.submitted(chart) | {"name": name})
    hub.database.write(reconcile_placement, placement_id)


def test_more_members_take_no_more_statements(postgres_url, write_chart, monkeypatch):
    monkeypatch.setattr(renderer, "_BATCH_SECONDS", 60)
    counts = []
    with Hub(postgres_url) as hub:
        answer = hub.database.on_commit

        def answer_uncounted(hints):
            before = len(seen)
            answer(hints)
            del seen[before:]

        for number, names in enumerate(("abc", "defghijkl"), 1):
            hub.join(*names, site="same")
            give(hub, write_chart({"map": config_map(f"map-{number}", "1")}), number, f"app-{number}")
            with statements(hub) as seen, monkeypatch.context() as patch:
                patch.setattr(hub.database, "on_commit", answer_uncounted)
                attempt(hub.database, "chart", [number])
            counts.append(len(seen))
            hub.converge()
            assert hub.status(f"app-{number}").member_counts.available == len(hub.agents)

    # Whether the trial's render is read depends on the order of the members.
    assert counts[1] <= counts[0] + 1 < 45


def test_an_error_for_a_whole_turn_is_shown_for_every_member_that_waits(tmp_path, write_chart, monkeypatch):
    monkeypatch.setattr(renderer.Renderer, "_render", lambda *_: 1 / 0)
    monkeypatch.setattr(task, "_MEMBERS_A_TURN", 2)
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join("a", "b", "c", site="same")
        give(hub, write_chart({"map": config_map("map", "1")}))

        with pytest.raises(ZeroDivisionError):
            attempt(hub.database, "chart", [1])

        assert [group.members for group in hub.client.failures()] == [["a", "b", "c"]]


def test_members_that_share_a_large_render_go_together_and_apart_from_others():
    sizes = {"resource_count": 1, "object_count": 1, "size": 3 << 20, "per_member": False}
    bindings = [SimpleNamespace(member_id=id, output=f"render-{id % 3}", **sizes) for id in range(9)]
    assert set(range(9)) - load._beyond_batch(bindings) == {0, 3, 6}


@pytest.mark.parametrize(("value", "left_over"), [("1", 0), ("{{ randAlpha 20 }}", 2)])
def test_the_member_task_counts_each_distinct_render_once(tmp_path, write_chart, monkeypatch, value, left_over):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join("a", "b", "c", "d", site="same")
        give(hub, write_chart({"map": config_map("map", value)}))
        attempt(hub.database, "chart", [1]), hub.database.write(reconcile_placement, 1)
        monkeypatch.setattr(
            "hub.features.placements.member_task.load._MOST_BYTES", 2.5 * hub.rows(schema.RevisionRow)[0].size
        )

        assert len(attempt(hub.database, "member", [1, 2, 3, 4])) == left_over


def test_answers_are_stored_together_and_each_only_for_the_agents_own_request(database_url):
    with Hub(database_url) as hub:
        hub.join("a", "b", "c")
        hub.mute.update("abc")
        body = hub.database.write(blobs.put_value, ReleaseSearch(releases=[]).to_json())
        asked = hub.database.write(requests.ask, "ReleaseSearch", dict.fromkeys("abc", body), 60)
        ids = {name: id for id, name in asked.items()}
        a, b = (hub.agents[name].token for name in "ab")
        calls = [(a, ids["a"]), (b, ids["c"]), ("unknown", ids["c"]), (a, 999), (b, ids["b"])]

        answers = [requests.Answer(token, id, {"releases": []}) for token, id in calls]
        assert hub.database.write(requests.record_answers, answers, alone=False) == [True, None, None, None, True]

        with pytest.raises(ApiError, match="not a member's token"):
            hub.client._transport.request("POST", f"/agent/requests/{ids['c']}", {"releases": []})
        assert [asked[row.id] for row in hub.rows(schema.RequestRow) if not row.answer] == ["c"]
        hub.agents["c"].post(f"requests/{ids['c']}", {"releases": []})
        assert hub.database.write(requests.take_answers, asked) == dict.fromkeys(
            "abc", b'{"reconcilers":[],"releases":[]}'
        )


@pytest.mark.parametrize("step", ["render", "save"])
def test_an_error_for_one_member_fails_only_that_member(tmp_path, write_chart, monkeypatch, step):
    render, save = renderer.Renderer._render, task._save

    def fail_for_b(*members):
        if any(each.name == "b" for each in members):
            raise RuntimeError("a fault in the hub")

    if step == "render":
        monkeypatch.setattr(renderer.Renderer, "_render", lambda *args: fail_for_b(args[1]) or render(*args))
    else:
        monkeypatch.setattr(task, "_save", lambda *args: fail_for_b(*(f.render.member for f in args[2])) or save(*args))
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join("a", "b", "c", "slow", site="same")
        hub.mute = {"slow"}
        monkeypatch.setattr(renderer, "ANSWER_SECONDS", 0.05)
        give(hub, write_chart({"map": config_map("map", "1")}))

        attempt(hub.database, "chart", [1])
        with pytest.raises(task.MembersFailedError, match="1 of the members, among them b"):
            attempt(hub.database, "chart", [1])

        assert [each.cluster_name for each in hub.client.failure_instances("app")] == ["b"]
        hub.database.write(reconcile_placement, 1), attempt(hub.database, "member", [1, 2, 3])
        assert hub.values("map") == {"a": "1", "b": None, "c": "1", "slow": None}
