"""What a relabel changes in overrides is new content, and goes through the rollout. The agents are simulated."""

import pytest

from fleet_api.models.members import MemberPatch
from tests.support.hub import config_map

pytestmark = pytest.mark.long("postgresql")

PATCH = {"mergePatch": {"data": {"zone": "${MEMBER-CLUSTER-LABEL-KEY-zone}"}}}
ZONED = {"overrides": [{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [PATCH]}]}
CANARY = {"name": "canary", "labelSelector": {"matchLabels": {"env": "canary"}}}
GATED = ZONED | {"strategy": {"stages": [CANARY | {"afterStageTasks": [{"type": "Approval"}]}]}}


@pytest.fixture
def hub(hub):
    for name, env in (("canary", "canary"), ("east", "prod"), ("west", "prod")):
        hub.add_member(name, {"env": env, "zone": "a"})
    return hub


def relabel(hub, *members, **labels):
    for member in members:
        hub.client.update_member(member, MemberPatch(labels=labels))
    hub.run_tasks()


def zones(hub):
    details = (hub.client.resource("shop", each.id) for each in hub.client.resources("shop"))
    return "".join(each.desired["data"]["zone"] for each in sorted(details, key=lambda each: each.cluster_name))


def release(hub, spec):
    hub.apply("shop", [config_map("a")], spec)
    if spec is GATED:
        hub.client.approve("shop", "canary")
    hub.converge()


def test_pause_holds_a_relabel_even_through_a_render_for_another_cause(hub):
    release(hub, ZONED)
    hub.client.pause("shop")
    relabel(hub, "east", zone="b")
    hub.client.rejoin_member("east")
    hub.converge()
    status = hub.status("shop")
    assert (zones(hub), status.member_counts.updated) == ("aaa", 2)
    assert "New labels, APIs or values on east change what it places there" in status.message

    hub.client.resume("shop")
    hub.converge()
    assert (zones(hub), hub.status("shop").phase) == ("aba", "Available")


def test_relabels_keep_within_max_unavailable(hub):
    release(hub, ZONED)
    relabel(hub, "canary", "east", "west", zone="b")
    assert zones(hub) == "baa"
    hub.agents["canary"].report("shop")
    assert zones(hub) == "bba"


def test_a_relabel_needs_the_approvals_on_the_way_to_its_member_again(hub):
    release(hub, GATED)
    relabel(hub, "canary", zone="b")
    hub.converge()
    assert (zones(hub), hub.status("shop").phase) == ("baa", "Available")

    relabel(hub, "east", zone="b")
    hub.converge()
    status = hub.status("shop")
    assert (zones(hub), status.phase, status.rollout.approvals) == ("baa", "AwaitingApproval", [])
    hub.client.approve("shop", "canary")
    hub.converge()
    assert (zones(hub), hub.status("shop").phase) == ("bba", "Available")


def test_undoing_a_relabel_or_one_that_no_override_reads_needs_nothing(hub):
    release(hub, GATED)
    generation = hub.agents["east"].work("shop").generation
    relabel(hub, "east", zone="b")
    relabel(hub, "east", zone="a", team="payments")
    assert (hub.status("shop").phase, hub.agents["east"].work("shop").generation) == ("Available", generation)


def test_a_rollback_is_no_way_round_the_approval_of_a_relabel(hub):
    release(hub, GATED)
    relabel(hub, "east", zone="b")
    hub.apply("shop", [config_map("a", "2")], GATED)
    hub.converge()
    hub.client.rollback("shop")
    hub.converge()
    assert (zones(hub), hub.status("shop").phase) == ("aaa", "AwaitingApproval")
    hub.client.approve("shop", "canary")
    hub.converge()
    assert zones(hub) == "aba"
