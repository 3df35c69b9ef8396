"""From a submitted placement to an agent's work, and from its reports to status. The agents are simulated."""

import orjson
import pytest

from fleet_api.errors import ApiError
from fleet_api.models.members import MemberPatch
from hub.store import schema
from tests.support.hub import SimulatedAgent, config_map

A, B = config_map("a"), config_map("b")
AT_ONCE = {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}


def refusal(call, *args, **options):
    with pytest.raises(ApiError) as caught:
        call(*args, **options)
    return caught.value.status, caught.value.detail


def test_a_placement_is_delivered_reported_pruned_and_withdrawn(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    assert hub.apply("shop", [A, B], AT_ONCE).result == "Created"
    reply = east.sync()
    assert sorted(reply.blobs.values(), key=str) == [A, B]
    assert hub.status("shop").condition("Applied").status == "Unknown"

    hub.converge()
    status = hub.status("shop")
    assert (status.phase, {each.status for each in status.conditions}) == ("Available", {"True"})
    assert [each.status.phase for each in hub.client.placements()] == ["Available"]

    assert hub.apply("shop", [B, A], AT_ONCE).result == "Unchanged"
    assert east.sync().works == []

    hub.apply("shop", [A], AT_ONCE)
    kept, dropped = west.resources("shop").values()
    assert (kept.pending, dropped.digest, dropped.uid) == (False, None, f"uid-{dropped.id}")
    hub.converge()
    assert {each.name for each in hub.client.resources("shop")} == {"a"}

    hub.client.delete("shop")
    hub.run_tasks()
    assert east.report("shop").finished
    assert hub.status("shop").phase == "Deleting"
    hub.converge()
    assert refusal(hub.client.placement, "shop")[0] == 404
    assert hub.rows(schema.ResourceRow) == []


def test_a_manifest_that_was_sent_but_never_reported_is_still_pruned(hub):
    east = hub.add_member("east")
    hub.apply("shop", [A, B])
    sent = east.resources("shop")["b"].digest
    hub.apply("shop", [A])
    tombstone = east.resources("shop")["b"]
    assert (tombstone.digest, tombstone.unconfirmed) == (None, sent)
    assert orjson.loads(east.post("blobs", {"digests": [sent]})) == {sent: B}


def test_old_news_never_wins(hub):
    east = hub.add_member("east")
    hub.apply("shop", [A])
    old = east.work("shop")
    hub.apply("shop", [config_map("a", "2")])
    assert not east.report("shop", work=old).accepted
    assert not east.report("shop", epoch=1).accepted
    assert east.report("shop", failing={"a": "Forbidden"}, sequence=50).accepted
    assert not east.report("shop", sequence=50).accepted
    assert hub.status("shop").failed_placement_count == 1


def test_status_is_stuck_only_when_no_retry_can_help(hub):
    east = hub.add_member("east")
    hub.apply("shop", [A, B])
    east.report("shop", failing={"a": "InvalidManifest", "b": "NamespaceMissing"})
    assert not hub.status("shop").stuck
    east.report("shop", failing={"a": "InvalidManifest"})
    status = hub.status("shop")
    assert (status.stuck, status.phase, [each.name for each in status.failed_placements]) == (True, "Failed", ["a"])

    assert hub.client.retry("shop").binding_count == 1
    assert not hub.status("shop").stuck
    hub.run_tasks()
    assert (east.resources("shop")["a"].retry, east.resources("shop")["a"].pending) == (1, True)
    hub.converge()
    assert {"Failed", "Retried", "Recovered"} <= {event.type for event in hub.client.events("shop")}
    history = hub.client.resource("shop", east.resources("shop")["a"].id).history
    assert [each.reason for each in history] == ["InvalidManifest", "Applied", "Available"]


def test_a_silent_member_is_unknown_until_it_returns(hub):
    hub.add_member("east")
    hub.apply("shop", [A])
    hub.converge()
    hub.pass_time(120, silent=["east"])
    assert hub.client.member("east").state == "Silent"
    assert hub.status("shop").condition("Available").status == "Unknown"
    assert [each.status.phase for each in hub.client.placements()] == ["Unknown"]
    assert {each.status for each in next(hub.client.resources("shop")).conditions} == {"Unknown"}
    hub.pass_time(1)
    assert [each.status.phase for each in hub.client.placements()] == ["Available"]


def test_one_agent_holds_the_lease_and_one_cluster_the_token(hub):
    east = hub.add_member("east")
    hub.apply("shop", [A])
    work = east.work("shop")
    second = SimulatedAgent(hub, east.token, cluster_uid=east.cluster_uid, instance="second")
    assert refusal(second.sync)[0] == 409
    hub.pass_time(61, silent=["east"])
    assert second.sync().full
    assert refusal(east.report, "shop", work=work)[0] == 409
    second.report("shop")

    rebuilt = SimulatedAgent(hub, east.token, cluster_uid="another", instance="third")
    status, detail = refusal(rebuilt.sync)
    assert status == 403 and "fleethub member rejoin east" in detail
    hub.client.rejoin_member("east")
    hub.run_tasks()
    resource = rebuilt.resources("shop")["a"]
    assert (resource.pending, resource.uid, resource.last_applied) == (True, None, None)


def test_an_agent_reads_only_the_blobs_of_its_own_work(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    for name, manifest in (("east", A), ("west", B)):
        hub.apply(name, [manifest], {"policy": {"placementType": "PickFixed", "clusterNames": [name]}})
    theirs = west.resources("west")["b"].digest
    east.report("east", extra={"lastApplied": theirs})
    assert orjson.loads(east.post("blobs", {"digests": [theirs]})) == {}
    assert east.report("east", work=west.work("west")).accepted is False
    assert hub.status("west").member_counts.applied == 0


def test_identical_objects_are_shared_and_others_wait_for_the_owner(hub):
    east = hub.add_member("east")
    for name, manifest in (("first", A), ("same", A), ("other", config_map("a", "2"))):
        hub.apply(name, [manifest])
        hub.converge()
    owned = east.resources("first")["a"]
    assert [east.resources(name)["a"].blocked_by for name in ("same", "other")] == [None, "first"]

    for name, then in (("first", "same"), ("same", None)):
        hub.client.delete(name)
        hub.run_tasks()
        assert east.work(name).resources == []
        assert east.resources("other")["a"].blocked_by == then
        east.report(name)
    assert east.resources("other")["a"].last_applied == owned.digest


def test_a_kind_found_to_be_cluster_scoped_is_one_object_whatever_its_namespace(hub):
    east = hub.add_member("east")
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    hub.apply("shop", [widget], {"defaultNamespace": "one"})
    east.report("shop", extra={"clusterScoped": True})
    before = east.resources("shop")["w"]
    hub.apply("shop", [widget], {"defaultNamespace": "two"})
    [after] = east.work("shop").resources
    assert (after.id, after.namespace, after.digest is None) == (before.id, "", False)


def test_a_failed_override_keeps_the_previous_work_until_a_label_mends_it(hub):
    east = hub.add_member("east")
    hub.apply("shop", [A])
    hub.converge()
    patch = {"op": "replace", "path": "/data/value", "value": "${MEMBER-CLUSTER-LABEL-KEY-region}"}
    override = {"resourceSelectors": [{"name": "a"}], "overrideRules": [{"jsonPatchOverrides": [patch]}]}
    hub.apply("shop", [A], {"overrides": [override]})
    status = hub.status("shop")
    assert (east.work("shop").revision, status.condition("Overridden").status, status.stuck) == (1, "False", True)
    assert [group.reason for group in hub.client.failures()] == ["OverrideFailed"]

    hub.client.update_member("east", MemberPatch(labels={"region": "eu"}))
    hub.run_tasks()
    assert list(east.sync().blobs.values()) == hub.client.render("shop", "east").manifests == [config_map("a", "eu")]
    assert list(hub.client.failures()) == []


def test_removing_a_member_withdraws_its_workloads_only_when_asked(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    hub.apply("shop", [A])
    hub.converge()
    hub.client.remove_member("east")
    assert refusal(east.sync)[0] == 401
    hub.client.remove_member("west", delete_workloads=True)
    hub.run_tasks()
    assert west.work("shop").withdrawn
    west.report("shop")
    assert list(hub.client.members()) == []
    assert hub.status("shop").phase == "Unscheduled"


def test_a_member_that_never_joined_does_not_hold_up_a_deletion(hub):
    hub.http.post("/members", json={"name": "later"}, headers={"Authorization": "Bearer the-first-admin-token"})
    hub.apply("shop", [A])
    assert hub.status("shop").members[0].state == "Unknown"
    hub.client.delete("shop")
    hub.run_tasks()
    assert list(hub.client.placements()) == []


def test_applying_again_revives_a_placement_that_is_being_deleted(hub):
    east = hub.add_member("east")
    hub.apply("shop", [A])
    hub.converge()
    hub.client.delete("shop")
    hub.run_tasks()
    withdrawal = east.work("shop")
    hub.apply("shop", [A])
    assert not east.report("shop", work=withdrawal).accepted
    hub.converge()
    assert hub.status("shop").phase == "Available"


def test_a_drifted_value_that_holds_a_nul_does_not_stop_the_members_syncs(hub):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a")])
    drift = [{"path": "/data/value", "hubValue": "\\u0000", "memberValue": "a\x00b"}]
    east.report("shop", failing={"a": "Drifted"}, extra={"drift": drift})

    hub.apply("shop", [config_map("a"), config_map("b")])

    assert set(east.resources("shop")) == {"a", "b"}
    [stored] = hub.rows(schema.ResourceRow)[0].state["drift"]
    assert (stored["hubValue"], stored["memberValue"]) == ("\\u0000", "a\N{REPLACEMENT CHARACTER}b")
