"""What a change says that it takes away, and what the hub holds until it is confirmed. The agents are simulated."""

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.members import MemberPatch
from fleet_api.models.removals import MemberPreviewRequest
from fleet_api.spec.placement import PlacementSpec
from hub.store import placements
from tests.support.hub import config_map

pytestmark = [pytest.mark.slow, pytest.mark.long("postgresql")]

LARGE = {"strategy": {"deleteStrategy": {"confirm": "Large"}}}
EIGHT = [config_map(name) for name in "abcdefgh"]
DATABASE = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "namespace": "default"}}
EVERYTHING = {(member, name) for member in ("canary", "east", "west") for name in "abcdefgh"}


@pytest.fixture
def hub(hub):
    for name, env in (("canary", "canary"), ("east", "prod"), ("west", "prod")):
        hub.add_member(name, {"env": env})
    return hub


def where(env):
    return {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": env}}}]}


def labelled(env, **policy):
    affinity = {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": where(env)}}
    return {"policy": {"affinity": affinity, **policy}}


WITHHELD_FROM_EDGE = {
    "overrides": [
        {
            "resourceSelectors": [{"kind": "ConfigMap"}],
            "overrideRules": [{"clusterSelector": where("edge"), "overrideType": "Delete"}],
        }
    ]
}


def settle(hub, manifests=EIGHT, spec=LARGE):
    result = hub.apply("shop", manifests, spec)
    hub.converge()
    return result


def relabel(hub, member, env):
    hub.client.update_member(member, MemberPatch(labels={"env": env}))
    hub.converge()


def confirm(hub):
    hub.client.confirm("shop")
    hub.converge()


def uids(hub):
    """An object that was deleted and made again has another."""
    return {(each.cluster_name, each.name): each.uid for each in hub.client.resources("shop")}


def held(hub):
    removal = hub.status("shop").held_removal
    return {
        (m, each.name) for group in (removal.groups if removal else []) for m in group.members for each in group.objects
    }


SLIPS = {
    "a truncated input": (lambda hub: settle(hub, EIGHT[:2], LARGE | WITHHELD_FROM_EDGE), 18),
    "a truncated input that lost its Placement too": (lambda hub: settle(hub, EIGHT[:2], {}), 18),
    "a mistyped selector": (lambda hub: settle(hub, EIGHT, LARGE | WITHHELD_FROM_EDGE | labelled("canary")), 16),
    "a relabel": (lambda hub: relabel(hub, "east", "edge"), 8),
    "a drain": (lambda hub: (hub.client.update_member("east", MemberPatch(draining=True)), hub.converge()), 8),
    "a deletion": (lambda hub: (hub.client.delete("shop"), hub.converge()), 24),
}


@pytest.mark.parametrize(("slip", "count"), SLIPS.values(), ids=SLIPS)
def test_a_slip_deletes_nothing_and_undoing_it_cancels_the_removal(slip, count, hub):
    settle(hub, spec=LARGE | WITHHELD_FROM_EDGE)
    before = uids(hub)

    slip(hub)
    assert (uids(hub), len(held(hub))) == (before, count)
    assert "waits for `fleethub confirm shop`" in hub.status("shop").message
    assert [each.status.held_removal.object_count for each in hub.client.placements()] == [count]

    hub.client.update_member("east", MemberPatch(labels={"env": "prod"}, cordoned=False))
    settle(hub, spec=LARGE | WITHHELD_FROM_EDGE)
    assert (uids(hub), held(hub), hub.status("shop").phase) == (before, set(), "Available")
    assert list(hub.client.events(type="Deleted")) == []


@pytest.mark.parametrize("slip", [name for name in SLIPS if name != "a deletion"])
def test_confirming_removes_exactly_what_was_listed(slip, hub):
    settle(hub, spec=LARGE | WITHHELD_FROM_EDGE)
    SLIPS[slip][0](hub)
    listed = held(hub)
    confirm(hub)
    assert (uids(hub).keys(), held(hub)) == (EVERYTHING - listed, set())


def test_a_deletion_goes_ahead_once_confirmed_or_abandoned(hub):
    for finish in (lambda: hub.client.confirm("shop"), lambda: hub.client.delete("shop", abandon=True)):
        settle(hub)
        assert hub.client.delete("shop").removal.needs_confirmation
        hub.converge()
        finish()
        hub.converge()
        assert list(hub.client.placements()) == []


def test_a_member_is_not_removed_with_its_workloads_until_that_is_confirmed(hub):
    settle(hub)
    hub.client.remove_member("east", delete_workloads=True)
    hub.converge()
    assert uids(hub).keys() == EVERYTHING
    del hub.agents["west"], hub.agents["canary"]
    hub.client.confirm("shop")
    hub.run_tasks()
    hub.agents["east"].report("shop")
    assert [each.name for each in hub.client.members()] == ["canary", "west"]


@pytest.mark.parametrize(
    ("setting", "manifests", "is_held"),
    [
        ("Large", [*EIGHT[:5], DATABASE], False),
        ("Large", [*EIGHT[:4], DATABASE], True),
        ("Large", EIGHT[:7], True),
        ("Always", [*EIGHT[:6], DATABASE], True),
        ("Never", EIGHT[:1], False),
    ],
)
def test_large_is_more_than_a_quarter_or_any_stateful_set(setting, manifests, is_held, hub):
    spec = {"strategy": {"deleteStrategy": {"confirm": setting}}}
    settle(hub, [*EIGHT[:7], DATABASE], spec)
    result = settle(hub, manifests, spec)
    assert (result.removal.needs_confirmation, bool(held(hub))) == (is_held, is_held)
    assert result.removal.object_count == 3 * (8 - len(manifests))
    assert len(uids(hub)) == (24 if is_held else 3 * len(manifests))


def test_the_hubs_setting_is_the_default(hub):
    placements.default_confirm = "Large"
    settle(hub, spec={})
    settle(hub, EIGHT[:1], {})
    assert len(held(hub)) == 21


def test_applies_go_on_while_a_removal_is_held(hub):
    settle(hub, spec=LARGE | labelled("prod"))
    settle(hub, [config_map("a", "2"), *EIGHT[1:]], LARGE | labelled("canary"))
    assert hub.status("shop").member_counts.available == 1
    assert {member for member, _ in held(hub)} == {"east", "west"}


def test_the_members_that_a_slip_gains_do_not_make_its_removal_small(hub):
    for number in range(4):
        hub.add_member(f"prod-{number}", {"env": "prod"})
    settle(hub, spec=LARGE | labelled("canary"))
    settle(hub, spec=LARGE | labelled("prod"))
    assert (len(uids(hub)), len(held(hub))) == (56, 8)


def test_a_confirmation_covers_only_what_was_reviewed(hub):
    settle(hub)
    settle(hub, EIGHT[:4])
    reviewed = hub.status("shop").held_removal.id
    hub.client.apply("shop", EIGHT[:1], PlacementSpec(**LARGE))
    with pytest.raises(ApiError, match="has yet to act on the latest change"):
        hub.client.confirm("shop")
    hub.converge()
    with pytest.raises(ApiError, match="has changed, and now takes 21 of"):
        hub.client.confirm("shop", id=reviewed)

    settle(hub, EIGHT[:4])
    hub.client.confirm("shop", id=reviewed)
    settle(hub, EIGHT[:1])
    assert {name for _, name in held(hub)} == set("bcd")
    assert {name for _, name in uids(hub)} == set("abcd")


def test_an_object_that_is_wanted_again_stays_until_the_revision_that_wants_it_arrives(hub):
    settle(hub)
    before = uids(hub)
    settle(hub, EIGHT[:1])
    hub.client.pause("shop")
    settle(hub)
    hub.client.rejoin_member("east")
    hub.converge()
    assert (uids(hub), held(hub)) == (before, set())


def test_pause_holds_a_confirmed_removal(hub):
    settle(hub)
    settle(hub, EIGHT[:1])
    hub.client.pause("shop")
    confirm(hub)
    assert len(uids(hub)) == 24
    hub.client.resume("shop")
    hub.converge()
    assert len(uids(hub)) == 3


def test_a_token_cannot_release_objects_beyond_its_namespaces(hub):
    settle(hub, [config_map("a"), config_map("b", namespace="billing")])
    settle(hub, [config_map("a")])
    limited = hub.client_with("deployer", namespaces=["default"])
    for attempt in (lambda: limited.confirm("shop"), lambda: limited.apply("shop", [config_map("a")])):
        with pytest.raises(ApiError, match="may not use the namespace billing"):
            attempt()


def test_undoing_a_lowered_number_chooses_the_members_that_kept_their_copies(hub):
    def pick(number):
        return LARGE | {"policy": {"placementType": "PickN", "numberOfClusters": number}}

    settle(hub, spec=pick(2))
    before = uids(hub)
    settle(hub, spec=pick(0))
    for number in range(2):
        hub.apply(
            f"load-{number}",
            [config_map(f"load-{number}")],
            {"policy": {"placementType": "PickFixed", "clusterNames": sorted({m for m, _ in before})}},
        )
    settle(hub, spec=pick(2))
    assert (uids(hub), held(hub)) == (before, set())


def test_a_change_says_what_it_does_to_the_choice_of_members(hub):
    assert settle(hub, spec=labelled("canary")).selection is None
    widened = settle(hub, spec={})
    assert (widened.selection.message, widened.removal) == ("now selects 3 members, was 1: it gains east, west", None)
    preview = hub.client.diff("shop", EIGHT, PlacementSpec(**labelled("prod")))
    narrowed = settle(hub, spec=labelled("prod"))
    assert (preview.selection, preview.removal) == (narrowed.selection, narrowed.removal)
    assert (narrowed.removal.message, narrowed.removal.large) == ("8 of its 24 objects from canary", True)
    typo = settle(hub, spec=labelled("prd"))
    assert (typo.selection.message.endswith("its copies stay until the policy finds one"), typo.removal) == (True, None)


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"labels": {"env": "edge"}}, [8]),
        ({"labels": {"env": "dev"}}, []),
        ({"draining": True}, [8]),
        ({"deleteWorkloads": True}, [8]),
    ],
)
def test_a_change_to_a_member_can_be_previewed(change, lost, hub):
    settle(hub, spec=WITHHELD_FROM_EDGE)
    preview = hub.client.preview_member("east", MemberPreviewRequest(**change))
    assert [each.object_count for each in preview.removals] == lost
    assert uids(hub).keys() == EVERYTHING


def selected(hub):
    hub.converge()
    return [each.cluster_name for each in hub.client.bindings("shop") if each.selected]


def test_rollback_with_policy_undoes_a_forgotten_selector(hub):
    settle(hub, spec=labelled("canary"))
    settle(hub, spec={})
    with pytest.raises(ApiError, match="add --with-policy"):
        hub.client.rollback("shop")
    assert hub.client.rollback("shop", with_policy=True, confirm=True).removal.object_count == 16
    assert (selected(hub), hub.status("shop").revision) == (["canary"], 1)

    settle(hub, EIGHT[:7], {})
    hub.client.rollback("shop", with_policy=True, confirm=True)
    assert (selected(hub), len(uids(hub)), hub.status("shop").revision) == (["canary"], 8, 3)

    history = [
        (each.number, each.revision, str(each.policy), len(each.selected)) for each in hub.client.policies("shop")
    ]
    canary = "PickAll where env=canary"
    assert history == [
        (5, 3, canary, 1),
        (4, 2, "PickAll", 3),
        (3, 1, canary, 1),
        (2, 1, "PickAll", 3),
        (1, 1, canary, 1),
    ]
    hub.client.rollback("shop", policy=2)
    assert (selected(hub), hub.status("shop").revision) == (["canary", "east", "west"], 3)


def test_a_policy_is_kept_while_a_revision_that_ran_under_it_is(hub):
    limit = {"revisionHistoryLimit": 2}
    settle(hub, spec=limit | labelled("canary"))
    for number in range(6):
        settle(hub, EIGHT[:7], limit | labelled("prod", placementType="PickN", numberOfClusters=1 + number % 2))
    assert [each.number for each in hub.client.policies("shop")] == [7, 6, 5, 1]
    hub.client.rollback("shop", to=1, with_policy=True)
    assert selected(hub) == ["canary"]


def test_a_policy_comes_back_only_within_the_callers_members(hub):
    settle(hub, spec={"policy": {"placementType": "PickFixed", "clusterNames": ["east"]}})
    settle(hub, spec=labelled("canary"))
    with pytest.raises(ApiError, match="may not use the member east"):
        hub.client_with("deployer", members=["canary"]).rollback("shop", with_policy=True)


def test_a_rollback_is_refused_once_what_was_reviewed_has_changed(hub):
    settle(hub)
    settle(hub, EIGHT[:7])
    preview = hub.client.preview_rollback("shop")
    settle(hub, EIGHT[:7], labelled("prod"))
    with pytest.raises(ApiError, match="has changed since you looked"):
        hub.client.rollback("shop", to=preview.to, if_generation=preview.generation)
    settle(hub, EIGHT[:6])
    with pytest.raises(ApiError, match="is at revision 3, not 2"):
        hub.client.rollback("shop", revision=preview.revision)


def test_a_selector_that_finds_no_member_does_not_release_a_held_drain(hub):
    settle(hub)
    hub.client.update_member("east", MemberPatch(draining=True))
    hub.converge()
    settle(hub, spec=LARGE | labelled("prdo"))
    assert (uids(hub).keys(), {member for member, _ in held(hub)}) == (EVERYTHING, {"east"})


def test_confirm_lapses_only_with_a_harmless_change_and_says_so(hub):
    placements.default_confirm = "Never"
    settle(hub)
    for _ in range(2):
        assert "which was Large. That still applies" in settle(hub, EIGHT[:2], {}).notes[-1]
        assert uids(hub).keys() == EVERYTHING
        hub.client.rollback("shop")
        hub.converge()
    settle(hub, spec=labelled("prdo"))
    settle(hub, spec=labelled("canary"))
    assert uids(hub).keys() == EVERYTHING

    settle(hub, spec={})
    assert "That no longer applies" in settle(hub, [*EIGHT, config_map("i")], {}).notes[-1]
    assert not settle(hub, EIGHT[:1], {}).removal.needs_confirmation


def test_objects_that_were_never_rendered_do_not_make_a_removal_small(hub):
    settle(hub)
    more = [config_map(f"new-{number}") for number in range(30)]
    rule = {"jsonPatchOverrides": [{"op": "remove", "path": "/absent"}]}
    at_once = {"strategy": LARGE["strategy"] | {"rollingUpdate": {"maxUnavailable": "100%"}}}
    settle(
        hub, EIGHT + more, at_once | {"overrides": [{"resourceSelectors": [{"name": "a"}], "overrideRules": [rule]}]}
    )
    settle(hub, more, at_once)
    assert held(hub) == EVERYTHING <= uids(hub).keys()


def test_an_automatic_rollback_waits_for_its_held_removal_without_failing(hub):
    del hub.agents["east"], hub.agents["west"]
    spec = labelled("canary") | {
        "strategy": LARGE["strategy"] | {"onFailure": "Rollback", "progressDeadlineSeconds": 30}
    }
    settle(hub, EIGHT[:2], spec)
    hub.apply("shop", EIGHT[:3], spec)
    for _ in range(3):
        hub.agents["canary"].report("shop", failing={"c": "Forbidden"})
        hub.pass_time(31)
    assert (held(hub), hub.status("shop").rollout.state) == ({("canary", "c")}, "Progressing")
    confirm(hub)
    assert [each.outcome for each in hub.client.revisions("shop")] == ["Available", "Failed", "Available"]


def test_uncordoning_a_member_cancels_its_held_removal(hub):
    settle(hub)
    before = uids(hub)
    hub.client.remove_member("east", delete_workloads=True)
    hub.converge()
    hub.client.update_member("east", MemberPatch(cordoned=False))
    hub.converge()
    assert (uids(hub), held(hub), hub.status("shop").member_counts.selected) == (before, set(), 3)


def test_draining_the_last_member_of_a_pick_all_is_not_said_to_take_anything(hub):
    settle(hub, spec=LARGE | labelled("canary"))
    assert hub.client.preview_member("canary", MemberPreviewRequest(draining=True)).removals == []
