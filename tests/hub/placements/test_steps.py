"""What the hub makes of steps and hooks, with simulated agents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_api.errors import ApiError
from fleet_api.identity import Identity
from fleet_api.steps import HOOK_EVENTS, events_in, object_key, scoped_key, step_of
from tests.member_agent.test_steps import annotated, hook, step
from tests.support.hub import config_map

pytestmark = pytest.mark.long("postgresql")


def chart(value="1"):
    return [config_map("app", value), hook(config_map("migrate"), "pre-install,pre-upgrade", -3)]


@given(st.sets(st.sampled_from(sorted(HOOK_EVENTS))), st.sampled_from([",", " , "]), st.booleans())
def test_a_key_gives_back_the_identity_and_the_events_however_they_were_written(events, comma, capitals):
    written = comma.join(each.title() if capitals else each for each in events)
    key = object_key(hook(config_map("a"), written))
    assert (Identity.parse(key), events_in(key)) == (Identity.of(config_map("a")), sorted(events))
    assert events_in(scoped_key(key, {"/ConfigMap"})) == sorted(events)


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"fleethub/step": " -1 ", "argocd.argoproj.io/sync-wave": "5"}, -1),
        ({"argocd.argoproj.io/sync-wave": "+05"}, 5),
        ({"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "first", "argocd.argoproj.io/sync-wave": "5"}, 0),
    ],
)
def test_our_step_wins_over_a_sync_wave_and_a_hook_has_only_its_weight(annotations, expected):
    assert step_of(annotated(config_map("a"), annotations)) == expected


@pytest.mark.parametrize("value", ["first", "1.5", "", "9" * 19])
def test_a_step_that_is_no_whole_number_is_refused(hub, value):
    with pytest.raises(ApiError, match=r"ConfigMap a: fleethub/step is .* Give a whole number"):
        hub.apply("shop", [step(config_map("a"), value)])


def test_each_member_has_its_own_operation_which_lasts_as_long_as_the_revision(hub):
    def operation(agent):
        work = agent.work("shop")
        return work.operation, work.run

    east = hub.add_member("east")
    hub.apply("shop", chart("0"))
    east.report("shop", failing={"migrate": "HookFailed", "app": "AwaitingStep"})
    hub.apply("shop", chart())
    install = operation(east)
    east.report("shop", failing={"migrate": "HookFailed"})
    hub.client.retry("shop")
    hub.converge()
    assert operation(east) == install and install[0] == "Install"

    hub.apply("shop", chart("2"))
    hub.converge()
    west = hub.add_member("west")
    assert (operation(east)[0], operation(west)[0]) == ("Upgrade", "Install")
    hub.converge()

    hub.apply("shop", chart("3"))
    assert (east.work("shop").revision, west.work("shop").revision) == (4, 3)
    untouched = operation(west)
    hub.client.rollback("shop")
    hub.converge()
    assert (operation(east)[0], operation(west), west.work("shop").revision) == ("Rollback", untouched, 5)

    hub.client.rejoin_member("east")
    hub.run_tasks()
    assert operation(east)[0] == "Install"


@pytest.mark.parametrize("upgraded", [{"features": ["Steps"]}, {"protocolVersion": 2}])
def test_the_member_of_an_agent_without_steps_is_held_until_that_is_upgraded(hub, upgraded):
    def become(version):
        east.version, east.works, east.held, east._reported = version, {}, type(east.held)(), {}
        reply = east.sync()
        hub.run_tasks()
        return reply

    east = hub.add_member("east")
    hub.apply("shop", [step(config_map("a"), 1), config_map("b")])
    assert "Upgrade the agent" in become({}).hold
    assert not east.report("shop").accepted
    assert [each.state for each in hub.client.members()] == ["Held"]
    assert [(each.cluster_name, "too old" in each.held) for each in hub.client.resume_delivery().members] == [
        ("east", True)
    ]
    assert [each.member for each in hub.client.events(type="MemberHeld")] == ["east"]

    assert become(upgraded).hold is None
    hub.converge()
    assert hub.status("shop").phase == "Available" and not list(hub.client.failures())


def test_a_restore_is_noticed_in_the_poll_that_ends_the_hold_for_an_old_agent(hub):
    east = hub.add_member("east")
    east.version = {}
    east.sync()
    east.version, east.seen = {"protocolVersion": 2}, east.held.model_copy(update={"cursor": east.held.cursor + 1000})
    assert "restored" in east.sync().hold


def test_hooks_are_no_removal_and_two_placements_do_not_contest_one(hub):
    east, held = hub.add_member("east"), {"strategy": {"deleteStrategy": {"confirm": "Always"}}}
    hub.apply("shop", [config_map("app"), config_map("migrate")], held)
    hub.converge()
    assert hub.apply("shop", chart(), held).removal is None
    hub.apply("other", [hook(config_map("migrate", "other"), "pre-install")])
    assert [(each.name, each.step, each.hook) for each in east.work("shop").resources] == [
        ("app", 0, None),
        ("migrate", -3, ["pre-install", "pre-upgrade"]),
    ]
    assert east.resources("other")["migrate"].blocked_by is None
    hub.converge()
    assert hub.apply("shop", [config_map("app")], held).removal is None


def test_an_override_may_change_a_step_but_not_what_is_a_hook(hub):
    def override(name, annotations):
        rule = {"mergePatch": {"metadata": {"annotations": annotations}}}
        return {"overrides": [{"resourceSelectors": [{"name": name}], "overrideRules": [rule]}]}

    east = hub.add_member("east")
    hub.apply("shop", chart(), override("app", {"fleethub/step": "7"}))
    assert east.resources("shop")["app"].step == 7
    hub.apply("shop", chart(), override("migrate", {"helm.sh/hook": None}))
    assert "an override cannot change helm.sh/hook" in hub.status("shop").members[0].message


def test_status_names_the_step_only_while_the_report_is_of_the_current_work(hub):
    east = hub.add_member("east")
    hub.apply("shop", chart())
    east.report("shop", failing={"app": "AwaitingStep", "migrate": "HookRunning"}, step="the pre-install hooks")
    (member,) = hub.status("shop").members
    assert (member.state, member.step) == ("Applying", "the pre-install hooks")
    assert member.message.startswith("At the pre-install hooks. ConfigMap default/migrate")
    hub.apply("shop", chart("2"))
    assert hub.status("shop").members[0].step is None


@pytest.mark.parametrize("on_failure", ["Halt", "Rollback"])
def test_a_failed_hook_fails_the_revision_without_waiting_for_the_deadline(hub, on_failure):
    spec = {"strategy": {"onFailure": on_failure, "rollingUpdate": {"maxUnavailable": 2}}}
    a, b, c = map(hub.add_member, "abc")
    hub.apply("shop", chart(), spec)
    hub.converge()
    hub.apply("shop", chart("2"), spec)
    a.report("shop", failing={"migrate": "HookFailed", "app": "AwaitingStep"})
    if on_failure == "Rollback":
        assert (a.work("shop").revision, a.work("shop").operation) == (3, "Rollback")
        return
    b.report("shop")
    rollout = hub.status("shop").rollout
    assert (rollout.state, c.work("shop").revision) == ("Halted", 1)
    assert rollout.message.startswith("A hook of revision 2 failed on a")

    hub.client.retry("shop")
    hub.converge()
    assert hub.status("shop").phase == "Available"
