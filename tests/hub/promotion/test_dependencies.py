"""What `dependsOn` waits for, and the order in which placements leave and return. The members are simulated."""

from contextlib import nullcontext

import pytest

from fleet_api import ApiError, MemberPatch, PlacementSpec
from tests.hub.promotion.pipeline import APPROVAL, Pipeline, stage
from tests.support.command_line import run_cli
from tests.support.hub import SimulatedAgent, config_map

pytestmark = pytest.mark.long("postgresql")
ON_PROD = {"policy": {"selector": "env=prod"}, "strategy": {"deleteStrategy": {"confirm": "Never"}}}


def test_status_says_which_revision_a_dependent_waits_for_and_any_revision_may_do(hub):
    infra = Pipeline(hub, "dev-1 prod-1", stage("dev"), stage("prod", [APPROVAL]), name="infra")
    infra.commit("a"), infra.settle(), hub.client.approve("infra", "prod"), infra.settle()
    infra.commit("b")
    hub.apply("strict", [config_map("strict")], {"dependsOn": ["infra"]})
    hub.apply("easy", [config_map("easy")], {"dependsOn": [{"name": "infra", "revision": "Any"}]})
    hub.apply("lost", [config_map("lost")], {"dependsOn": [{"name": "typo", "revision": "Any"}]})
    hub.converge()

    assert hub.status("easy").phase == "Available"
    strict = hub.status("strict")
    assert "infra to be available on prod-1: its revision 2 waits for an approval" in strict.rollout.message
    assert strict.members[0].message == "Waiting until infra is available here: its revision 2 waits for an approval."
    assert hub.status("lost").rollout.message.endswith("there is no such placement.")
    assert hub.client.placement("strict").spec.depends_on == ["infra"]


@pytest.mark.parametrize(
    ("entry", "place"), [("Not A Name", (0,)), ({"name": "a", "revision": "any"}, (0, "revision"))]
)
def test_a_bad_entry_gets_one_error(entry, place):
    with pytest.raises(ValueError, match="1 validation error") as refused:
        PlacementSpec.model_validate({"dependsOn": [entry]})
    assert refused.value.errors()[0]["loc"] == ("dependsOn", *place)


@pytest.fixture
def east(hub):
    east = hub.add_member("east", {"env": "prod"})
    hub.add_member("west", {"env": "prod"})
    hub.apply("operator", [config_map("operator")], ON_PROD)
    hub.apply("app", [config_map("app")], ON_PROD | {"dependsOn": ["operator"]})
    hub.converge()
    return east


@pytest.mark.parametrize("how", ["remove", "drain", "relabel", "delete"])
def test_a_dependent_leaves_a_member_before_what_it_depends_on(hub, east, how, monkeypatch):
    if how == "remove":
        hub.client.remove_member("east", delete_workloads=True)
    elif how == "delete":
        monkeypatch.setattr("fleet_cli.commands.delete.connect", lambda: nullcontext(hub.client))
        assert run_cli("delete", "operator", "app").stdout.startswith("app is being deleted")
    else:
        hub.client.update_member(
            "east", MemberPatch(draining=True) if how == "drain" else MemberPatch(labels={"env": None})
        )
    hub.run_tasks()
    assert (east.work("app").withdrawn, east.work("operator").withdrawn) == (True, False)
    binding = next(each for each in hub.client.bindings("operator") if each.cluster_name == "east")
    assert "the placements that depend on it to leave first" in binding.message

    east.report("app")
    assert east.work("operator").withdrawn


def test_a_dependent_that_stays_holds_no_deletion_back(hub, east):
    hub.client.delete("operator"), hub.run_tasks()
    assert (east.work("app").withdrawn, east.work("operator").withdrawn) == (False, True)


def test_a_rebuilt_member_gets_its_placements_back_in_order(hub, east):
    hub.client.pause("operator"), hub.apply("operator", [config_map("operator", "2")], ON_PROD)
    hub.client.rejoin_member("east")
    rebuilt = SimulatedAgent(hub, east.token, cluster_uid="a-new-cluster", instance="second")
    rebuilt.sync(), hub.run_tasks()
    assert rebuilt.unreported() == ["operator"]
    binding = next(each for each in hub.client.bindings("app") if each.cluster_name == "east")
    assert "Waiting until operator is available here" in binding.message

    rebuilt.report("operator")
    assert rebuilt.unreported() == ["app"]
    rebuilt.report("app")
    assert hub.status("app").phase == "Available"


def test_one_confirmation_covers_all_that_is_held_on_a_member_and_nothing_elsewhere(hub, east, monkeypatch):
    held = {"policy": ON_PROD["policy"], "strategy": {"deleteStrategy": {"confirm": "Always"}}}
    hub.apply("operator", [config_map("operator")], held)
    hub.apply("app", [config_map("app")], held | {"dependsOn": ["operator"]})
    hub.client.remove_member("east", delete_workloads=True)
    with pytest.raises(ApiError, match="yet to act"):
        hub.client.confirm_member("east")
    hub.run_tasks()
    hub.client.delete("app"), hub.run_tasks()
    with pytest.raises(ApiError, match="has changed"):
        hub.client.confirm_member("east", id="another")

    for module in ("commands.delete", "waiting"):
        monkeypatch.setattr(f"fleet_cli.{module}.connect", lambda **_: nullcontext(hub.client))
    said = run_cli("confirm", "--member", "east").stdout
    assert "app will lose" in said and "operator will lose" in said and "west" not in said
    for name in ("app", "operator"):
        hub.run_tasks(), east.report(name)
    assert [each.name for each in hub.client.members()] == ["west"]
    assert not hub.agents["west"].work("app").withdrawn and hub.status("app").held_removal.member_count == 1
