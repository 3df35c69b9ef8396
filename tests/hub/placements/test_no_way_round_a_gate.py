"""Changes that must not reach production unapproved, or take it down. The agents are simulated."""

import pytest

from fleet_api.models.members import MemberPatch
from fleet_api.spec.placement import PlacementSpec
from hub.store.schema import BindingRow
from tests.support.hub import config_map

pytestmark = pytest.mark.long("postgresql")

APPROVAL = [{"type": "Approval"}]
CANARY = {"name": "canary", "labelSelector": {"matchLabels": {"env": "canary"}}}
GATED = {"strategy": {"stages": [CANARY | {"afterStageTasks": APPROVAL}]}}


@pytest.fixture
def prod(hub):
    hub.add_member("canary", {"env": "canary"})
    return hub.add_member("prod", {"env": "prod"})


def release(hub, manifests, spec=GATED):
    hub.apply("shop", manifests, spec)
    hub.client.approve("shop", "canary")
    hub.converge()


def named(*members):
    return {"policy": {"placementType": "PickFixed", "clusterNames": members}}


def labelled(env):
    required = {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": env}}}]}
    return {"policy": {"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}}


def test_new_weights_reach_a_member_only_with_their_revision(hub, prod):
    def weighted(weight):
        return GATED | {"replicaScheduling": {"weights": [{"clusterNames": ["prod"], "weight": weight}, {"weight": 1}]}}

    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 10}}
    release(hub, [web], weighted(4))
    before = prod.resources("shop")["web"].digest

    hub.apply("shop", [web], weighted(0))
    hub.converge()
    assert prod.resources("shop")["web"].digest == before

    release(hub, [web], weighted(0))
    assert prod.resources("shop")["web"].digest != before


def test_under_new_weights_no_member_gives_up_replicas_until_the_others_run_them(hub, prod):
    def all_on(member):
        return GATED | {"replicaScheduling": {"weights": [{"clusterNames": [member], "weight": 1}]}}

    def shares():
        return [sum(row.replicas.values()) for row in sorted(hub.rows(BindingRow), key=lambda row: row.member_id)]

    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 10}}
    release(hub, [web], all_on("canary"))
    hub.apply("shop", [web], all_on("prod"))
    hub.converge()
    assert shares() == [10, 0]
    assert "waits for prod to take replicas over" in next(hub.client.bindings("shop")).message

    hub.client.approve("shop", "canary")
    for _ in range(2):
        hub.pass_time(1)
        assert shares() == [10, 10]
    hub.converge()
    assert (shares(), hub.status("shop").phase) == ([0, 10], "Available")


@pytest.mark.parametrize("settles_between", [True, False])
def test_rolling_back_twice_does_not_pass_the_gate_that_stopped_a_revision(settles_between, hub, prod):
    release(hub, [config_map("a", "approved")])
    approved = prod.resources("shop")["a"].digest
    hub.apply("shop", [config_map("a", "unapproved")], GATED)
    hub.converge()

    hub.client.rollback("shop")
    hub.converge() if settles_between else hub.run_tasks()
    hub.client.rollback("shop")
    hub.converge()

    assert (prod.resources("shop")["a"].digest, hub.status("shop").phase) == (approved, "AwaitingApproval")


def test_widening_the_policy_meets_the_gates_of_a_stage_that_had_no_members(hub, prod):
    stages = {"strategy": {"stages": [CANARY, {"name": "prod", "beforeStageTasks": APPROVAL}]}}
    hub.apply("shop", [config_map("a")], stages | labelled("canary"))
    hub.converge()

    hub.apply("shop", [config_map("a")], stages)
    hub.converge()
    assert (prod.work("shop"), hub.status("shop").phase) == (None, "AwaitingApproval")

    hub.client.approve("shop", "prod")
    hub.converge()
    assert hub.add_member("late").work("shop").revision == prod.work("shop").revision == 1


@pytest.mark.parametrize("typo", [named("prd"), labelled("prd")])
def test_a_policy_that_selects_no_member_withdraws_from_none(typo, hub, prod):
    release(hub, [config_map("a")])
    assert hub.client.diff("shop", [config_map("a")], PlacementSpec(**GATED | typo)).members_lost == []

    hub.apply("shop", [config_map("a")], GATED | typo)
    hub.converge()
    assert not prod.work("shop").withdrawn
    assert "Keeping the old copy on canary and prod until the policy selects a member" in hub.status("shop").message

    hub.apply("shop", [config_map("a")], {"policy": {"placementType": "PickN", "numberOfClusters": 0}})
    hub.client.confirm("shop"), hub.run_tasks()
    assert prod.work("shop").withdrawn


def test_status_says_what_holds_a_drain_up(hub, prod):
    hub.apply("shop", [config_map("a")], {"disruptionBudget": {"minAvailable": 2}})
    hub.converge()
    hub.client.update_member("prod", MemberPatch(draining=True))
    hub.converge()
    assert hub.status("shop").message.endswith("Keeping the old copy on prod until the disruptionBudget allows.")


def test_a_rule_that_matches_nothing_gets_a_note(hub):
    override = {"resourceSelectors": [{"kind": "configmap"}], "overrideRules": [{"overrideType": "Delete"}]}
    notes = hub.apply("shop", [config_map("a")], {"overrides": [override], "replicaScheduling": {}}).notes
    assert [note.partition(":")[0] for note in notes] == ["overrides[0] does nothing", "replicaScheduling does nothing"]
