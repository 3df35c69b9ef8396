"""Windows and freezes hold every change of content, and say so. The agents are simulated."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.gates import FreezeRequest
from fleet_api.models.members import MemberPatch
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.selectors import LabelSelector
from fleet_api.waiting import check_wait
from hub.features.placements.placement_task.task import reconcile_placement
from hub.store import schema
from tests.support.hub import Hub, config_map

pytestmark = [pytest.mark.slow, pytest.mark.long("postgresql")]

NOON = datetime(2040, 1, 2, 12, tzinfo=UTC)
NIGHT = {"start": "22:00", "end": "04:00"}
AT_ONCE = {"rollingUpdate": {"maxUnavailable": "100%"}}
A, A2, B = config_map("a"), config_map("a", "2"), config_map("b")


def prepare(hub):
    hub.move_clock(NOON.timestamp() - time.time())
    hub.add_member("dev", {"env": "dev", "tz": "Asia.Tokyo"}), hub.add_member("prod", {"env": "prod"})
    hub.apply("shop", [A, B])
    hub.converge()
    return hub


@pytest.fixture
def on_postgres(postgres_url):
    with Hub(postgres_url) as hub:
        yield prepare(hub)


@pytest.fixture
def hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        yield prepare(hub)


def submit(hub, manifests, spec=None, **strategy):
    submitted = hub.apply("shop", manifests, {**(spec or {}), "strategy": AT_ONCE | strategy})
    hub.converge()
    return submitted


def freeze(hub, selector="env=prod", **fields):
    request = FreezeRequest(name="sale", reason="Winter sale", selector=LabelSelector.parse(selector), **fields)
    hub.client.add_freeze(request)
    hub.run_tasks()


def lift(hub):
    hub.client.remove_freeze("sale")
    hub.converge()


def skip(hub, hours):
    """Only a stored timer has the placement planned again."""
    hub.move_clock(hours * 3600)
    for agent in hub.agents.values():
        agent.sync()
    hub.sweep()
    hub.converge()


def revisions(hub):
    return [each.revision for each in hub.client.bindings("shop")]


def objects(hub, member):
    return sorted(each.name for each in hub.client.resources("shop", member=member))


def test_a_freeze_holds_a_revision_until_it_ends_and_says_who_can_release_it(on_postgres):
    freeze(hub := on_postgres, until=NOON + timedelta(hours=5))
    submitted = submit(hub, [A2], progressDeadlineSeconds=10)
    skip(hub, 4)
    status = hub.status("shop")
    assert (revisions(hub), objects(hub, "prod"), status.rollout.state) == ([2, 1], ["a", "b"], "Waiting")
    for message in (status.message, check_wait(submitted, hub.client.placement("shop"), "available").message):
        assert "prod wait for the freeze sale (Winter sale; by admin), which ends at 2040-01-02T17:00:00Z" in message
        assert "An admin can run `fleethub freeze allow sale shop" in message
    assert "freeze sale" in status.members[1].message

    skip(hub, 1)
    status = hub.status("shop")
    assert (revisions(hub), objects(hub, "prod"), status.rollout.holds) == ([2, 2], ["a"], [])
    assert not status.members[1].message and not list(hub.client.freezes())


def test_an_admin_lets_one_revision_through_and_nothing_after_it(on_postgres):
    freeze(hub := on_postgres)
    submit(hub, [A2, B])
    with pytest.raises(ApiError, match="at revision 2, not 1"):
        hub.client.allow_through_freeze("sale", "shop", "Stale", revision=1)
    hub.client.allow_through_freeze("sale", "shop", "Fixes the checkout", revision=2)
    hub.converge()
    assert revisions(hub) == [2, 2]
    (event,), (listed,) = hub.client.events("shop", type="FreezeAllowed"), hub.client.freezes()
    assert (event.actor, listed.allowances[0].reason) == ("admin", "Fixes the checkout")

    hub.add_member("second", {"env": "prod"})
    hub.converge()
    assert revisions(hub) == [2, 2, None]
    submit(hub, [A, B])
    assert revisions(hub) == [3, 2, None]


@pytest.mark.parametrize("removal", ["policy", "drain", "delete", "member"])
def test_a_freeze_holds_every_kind_of_withdrawal(hub, removal):
    freeze(hub)
    {
        "policy": lambda: submit(hub, [A, B], {"policy": {"placementType": "PickFixed", "clusterNames": ["dev"]}}),
        "drain": lambda: hub.client.update_member("prod", MemberPatch(draining=True)),
        "delete": lambda: hub.client.delete("shop"),
        "member": lambda: hub.client.remove_member("prod", delete_workloads=True),
    }[removal]()
    if removal == "policy":
        hub.client.confirm("shop")
    hub.converge()
    assert objects(hub, "prod") == ["a", "b"]
    assert "prod wait for the freeze sale" in hub.status("shop").message

    hub.client.remove_freeze("sale")
    hub.run_tasks()
    assert hub.agents["prod"].work("shop").withdrawn


def test_a_deletion_goes_ahead_when_the_freeze_ends(hub):
    freeze(hub, until=NOON + timedelta(hours=1))
    hub.client.delete("shop")
    hub.converge()
    skip(hub, 1)
    assert not list(hub.client.placements())


def test_a_removal_that_is_confirmed_under_a_freeze_waits_for_it(hub):
    submit(hub, [A], deleteStrategy={"confirm": "Always"})
    freeze(hub)
    hub.client.confirm("shop")
    hub.converge()
    assert (objects(hub, "dev"), objects(hub, "prod")) == (["a"], ["a", "b"])
    assert "prod wait for the freeze sale" in hub.status("shop").message
    lift(hub)
    assert objects(hub, "prod") == ["a"]


def test_a_rollback_to_known_good_content_passes_a_freeze_but_prunes_nothing_and_reaches_no_new_member(hub):
    submit(hub, [A2, B, config_map("c")])
    freeze(hub)
    hub.add_member("second", {"env": "prod"})
    hub.client.rollback("shop")
    hub.converge()
    assert (revisions(hub), objects(hub, "dev"), objects(hub, "prod")) == ([3, 3, None], ["a", "b"], ["a", "b", "c"])
    assert hub.status("shop").rollout.holds[0].members == ["prod", "second"]
    lift(hub)
    assert (revisions(hub), objects(hub, "prod")) == ([3, 3, 3], ["a", "b"])


def test_a_rollback_to_content_that_was_never_good_is_no_way_round_a_freeze(hub):
    freeze(hub)
    submit(hub, [A2]), submit(hub, [B])
    hub.client.rollback("shop", to=2)
    hub.converge()
    assert revisions(hub) == [4, 1]


@pytest.mark.parametrize("frozen", ["env=prod", "env=new"])
def test_a_closed_member_keeps_its_replicas_and_the_fleet_never_runs_too_few(hub, frozen):
    def shares():
        return [
            sum(row.replicas.values())
            for row in sorted(hub.rows(schema.BindingRow), key=lambda r: r.member_id)
            if row.revision
        ]

    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "default"}}
    web["spec"] = {"replicas": 12, "selector": {"matchLabels": {"a": "b"}}, "template": pod}
    for manifests in ([web], [web, A]):
        submit(hub, manifests, {"replicaScheduling": {"weights": [{"weight": 1}]}})
    freeze(hub, frozen)
    hub.add_member("third", {"env": "new"})
    hub.converge()
    expected = [4, 6, 4] if frozen == "env=prod" else [6, 6]
    assert shares() == expected and "wait for the freeze sale" in hub.status("shop").message
    hub.client.rollback("shop")
    hub.converge()
    assert (shares(), revisions(hub)[:2]) == (expected, [4, 4]), "a rollback brings no resize with it"
    lift(hub)
    assert shares() == [4, 4, 4]


def test_each_member_waits_for_the_window_in_its_own_zone_and_a_missing_zone_is_closed(hub):
    submit(hub, [A2, B], windows=[NIGHT | {"timeZoneLabel": "tz"}], progressDeadlineSeconds=10)
    tokyo, unknown = hub.status("shop").rollout.holds
    assert (tokyo.members, tokyo.until) == (["dev"], NOON + timedelta(hours=1))
    assert (unknown.members, unknown.until) == (["prod"], None) and "the label tz" in unknown.message

    skip(hub, 1)
    hub.client.update_member("prod", MemberPatch(labels={"tz": "America.Argentina.Buenos_Aires"}))
    skip(hub, 11.9)
    assert revisions(hub) == [2, 1]
    skip(hub, 0.1)
    assert (revisions(hub), hub.status("shop").phase) == ([2, 2], "Available")


def test_a_member_that_has_begun_finishes_after_its_window_closes_and_a_rollback_needs_no_window(hub):
    strategy = {"windows": [{"start": "12:00", "end": "12:05"}], "onFailure": "Rollback"}
    hub.apply("shop", [A2], {"strategy": strategy})
    hub.pass_time(320)
    assert hub.status("shop").rollout.holds[0].members == ["prod"], "status notices the window closing"
    hub.converge()
    assert (revisions(hub), objects(hub, "dev")) == ([2, 1], ["a"])

    hub.agents["dev"].report("shop", failing={"a": "Forbidden"})
    hub.pass_time(620)
    hub.converge()
    assert (revisions(hub), objects(hub, "dev")) == ([3, 3], ["a", "b"])


def test_a_silent_member_is_given_nothing_that_it_would_take_after_its_window(hub):
    hub.pass_time(200, silent=["prod"])
    hub.apply("shop", [A2], {"strategy": AT_ONCE | {"windows": [{"start": "12:00", "end": "13:00"}]}})
    skip(hub, 2)
    assert hub.agents["prod"].work("shop").revision == 1


def test_diff_says_when_a_change_would_arrive(hub):
    canary = {"name": "canary", "labelSelector": {"matchLabels": {"env": "dev"}}}
    canary["afterStageTasks"] = [{"type": "TimedWait", "waitTime": "17h"}]

    def arrivals():
        spec = PlacementSpec.model_validate({"strategy": {"stages": [canary, {"name": "rest", "windows": [NIGHT]}]}})
        return hub.client.diff("shop", [A2], spec).arrivals

    (prod,) = arrivals()
    assert (prod.members, prod.not_before) == (["prod"], NOON + timedelta(hours=34)), "the first night is missed"
    freeze(hub, "env=dev")
    dev, prod = arrivals()
    assert (dev.not_before, prod.not_before) == (None, None) and "the freeze sale" in dev.message
    assert not hub.client.diff("shop", [A, B]).arrivals


def test_adding_a_freeze_waits_for_a_plan_that_began_without_it(postgres_url):
    with Hub(postgres_url) as hub, ThreadPoolExecutor() as pool:
        prepare(hub).client.apply("shop", [A2])
        planned, may_commit = Event(), Event()
        pool.submit(hub.database.write, lambda txn: (reconcile_placement(txn, 1), planned.set(), may_commit.wait(30)))
        assert planned.wait(30)
        adding = pool.submit(hub.client.add_freeze, FreezeRequest(name="sale", reason="Sale"))
        returned_early = wait([adding], 0.5).done
        may_commit.set()
        assert adding.result(30).name == "sale" and not returned_early
