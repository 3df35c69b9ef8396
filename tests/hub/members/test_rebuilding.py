"""A hub that is rebuilt from git, with simulated agents."""

import secrets

import pytest

from fleet_api import EnrolmentRequest, MemberDeclaration, MemberPatch
from fleet_sources.bundle import read_bundle
from hub.store.schema import ForecastRow
from tests.charts.rendering_hub import Hub as RenderingHub
from tests.support.git import placement, write_files
from tests.support.hub import config_map

pytestmark = pytest.mark.long("postgresql")

PICK_ONE = {"policy": {"placementType": "PickN", "numberOfClusters": 1}}


def enrol(hub, token=None):
    hub.client.add_enrolment(EnrolmentRequest(name="fleet", members=["*"], token=token))
    hub.run_tasks()


def keys(*config_maps):
    return [f"/ConfigMap/default/{each}" for each in config_maps]


def come_back(hub, member, *config_maps):
    hub.add_member(member).post("survey", {"instance": "first", "inherited": keys(*config_maps)})
    hub.run_tasks()


def chosen(hub, name):
    return [each.cluster_name for each in hub.client.bindings(name)]


@pytest.mark.parametrize("has_token", [True, False])
def test_pick_n_waits_for_the_member_that_has_its_objects_until_a_person_ends_the_rebuild(hub, has_token):
    enrol(hub, secrets.token_urlsafe(32) if has_token else None)
    come_back(hub, "early", *([] if has_token else ["other"]))
    for name in ("shop", "new"):
        hub.apply(name, [config_map(name)], PICK_ONE)
    assert chosen(hub, "shop") == [] and "fleethub delivery resume" in hub.status("shop").message
    assert [each.reason for each in hub.client.explain("shop").members] == ["Rebuilding"]

    come_back(hub, "late", "shop")
    assert (chosen(hub, "shop"), chosen(hub, "new"), hub.client.delivery().rebuilding) == (["late"], [], True)

    assert not hub.client.resume_delivery().rebuilding
    hub.run_tasks()
    assert (chosen(hub, "shop"), chosen(hub, "new")) == (["late"], ["early"])


def test_an_object_that_placements_share_is_no_proof_of_a_copy(hub):
    enrol(hub, secrets.token_urlsafe(32))
    for member in ("a", "b", "c"):
        come_back(hub, member, "shared")
    for name in ("job", "grown"):
        hub.apply(name, [config_map("shared"), config_map(name), config_map(f"{name}-more")], PICK_ONE)
    hub.apply("base", [config_map("shared")])
    assert (chosen(hub, "job"), chosen(hub, "grown")) == ([], [])

    # `base` has taken the shared object over there, and git has added an object to `grown`.
    come_back(hub, "late", "job", "job-more", "grown")
    hub.converge()
    hub.agents["late"].post("survey", {"instance": "first", "inherited": keys("job", "job-more", "grown")})
    hub.run_tasks()
    assert (chosen(hub, "job"), chosen(hub, "grown")) == (["late"], [])
    hub.client.resume_delivery(), hub.run_tasks()
    assert chosen(hub, "grown") == ["late"]


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ({"files": "by/${MEMBER-CLUSTER-NAME}"}, {f"by/{m}/own.yaml": config_map(f"own-{m}") for m in "abcd"}),
        ({"files": "own"}, {"own/own.yaml": config_map("own-${MEMBER-CLUSTER-NAME}")}),
        (
            {"helm": {"chart": "./chart", "values": {"site": "${MEMBER-CLUSTER-NAME}"}}},
            {
                "chart/Chart.yaml": {"apiVersion": "v2", "name": "own", "version": "1.0.0"},
                "chart/templates/own.yaml": config_map("own-{{ .Values.site }}"),
            },
        ),
    ],
    ids=["folders", "variables", "chart"],
)
def test_a_copy_is_found_though_members_get_different_objects(sqlite_hub, tmp_path, source, files):
    hub, variables = sqlite_hub, {"variables": {}} if source == {"files": "own"} else {}
    write_files(tmp_path, files | {"placement.yaml": placement("shop", sources=[source], **PICK_ONE, **variables)})
    enrol(hub, secrets.token_urlsafe(32))
    for member in "abcd":
        come_back(hub, member, *(["own-c"] if member == "c" else []))
    bundle = read_bundle(tmp_path / "placement.yaml")
    hub.client.apply("shop", bundle.manifests, bundle.spec, charts=bundle.charts), hub.run_tasks()
    assert chosen(hub, "shop") == ["c"]


def chart_placement(folder, name, template):
    source = {"helm": {"chart": "./chart", "values": {"site": "${MEMBER-CLUSTER-NAME}"}}}
    chart = {"apiVersion": "v2", "name": name, "version": "1.0.0"}
    own = placement(name, sources=[source], **PICK_ONE)
    write_files(folder / name, {"chart/Chart.yaml": chart, "chart/templates/own.yaml": template, "placement.yaml": own})
    bundle = read_bundle(folder / name / "placement.yaml")
    return {"manifests": bundle.manifests, "spec": bundle.spec, "charts": bundle.charts}


def apply_chart(hub, folder, name, template):
    diff = hub.client.diff(name, **(submitted := chart_placement(folder, name, template)))
    hub.client.apply(name, **submitted), hub.run_tasks()
    assert diff.members_gained == chosen(hub, name)


@pytest.mark.parametrize("has_ended", [False, True])
def test_charts_that_name_their_objects_after_the_member_are_told_apart(hub, tmp_path, has_ended):
    enrol(hub, secrets.token_urlsafe(32))
    holders = {"shop": "c", "mail": "a", "wiki": "d", "blog": "b"}
    for name, member in holders.items():
        come_back(hub, member, f"{name}-{member}")
    if has_ended:
        hub.client.resume_delivery()
    for name in holders:
        apply_chart(hub, tmp_path, name, config_map(name + "-{{ .Values.site }}"))
    assert {name: chosen(hub, name) for name in holders} == {name: [member] for name, member in holders.items()}
    assert not hub.rows(ForecastRow) and not list(hub.client.events(type="Unfulfilled"))


def test_a_chart_is_rendered_for_a_member_that_comes_back_later_though_it_fails_for_another(sqlite_hub, tmp_path):
    hub = sqlite_hub
    enrol(hub, secrets.token_urlsafe(32))
    come_back(hub, "other", "mail-other"), come_back(hub, "broken", "mail-broken")
    fails = '{{ if eq .Values.site "broken" }}{{ fail "not here" }}{{ end }}'
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: shop-{{ .Values.site }}\n"
    apply_chart(hub, tmp_path, "shop", head + fails)
    assert (chosen(hub, "shop"), hub.status("shop").phase) == ([], "Unscheduled")
    come_back(hub, "late", "shop-late")
    assert chosen(hub, "shop") == ["late"]


@pytest.mark.parametrize("remedy", ["mended", "cordoned", "unlike"])
def test_a_member_that_may_have_the_copy_and_cannot_be_rendered_for_keeps_the_vacancy_open(tmp_path, remedy):
    needs = (
        "{{ if and (eq .Values.site `old`) (not (lookup `v1` `Secret` `default` `key`)) }}{{ fail `no key` }}{{ end }}"
    )
    with RenderingHub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join("new", "old")
        left = ["/Service/default/other"] if remedy == "unlike" else keys("shop-old")
        hub.agents["old"].post("survey", {"instance": "first", "inherited": left})
        apply_chart(hub, tmp_path, "shop", config_map("shop-{{ .Values.site }}", needs))
        if remedy == "unlike":
            assert len(chosen(hub, "shop")) == 1
            return
        hub.pass_time(40)
        status, explained = hub.status("shop"), hub.client.explain("shop")
        assert (status.phase, "cordon it" in status.message, "no key" in status.message) == ("Unscheduled", True, True)
        assert not explained.fulfilled and "no key" in explained.members[1].message

        if remedy == "mended":
            hub.live["old", "key"] = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
        else:
            hub.client.update_member("old", MemberPatch(cordoned=True))
        hub.pass_time(20)
        assert chosen(hub, "shop") == ["old" if remedy == "mended" else "new"]


def test_a_copy_is_found_of_a_chart_that_fails_as_an_upgrade(sqlite_hub, tmp_path):
    hub = sqlite_hub
    for member in "abcd":
        come_back(hub, member, f"{'shop' if member == 'c' else 'mail'}-{member}")
    fails = "{{ if .Release.IsUpgrade }}{{ fail `no` }}{{ end }}"
    apply_chart(hub, tmp_path, "shop", config_map("shop-{{ .Values.site }}", fails))
    assert chosen(hub, "shop") == ["c"]


def test_what_pick_n_chose_before_the_hub_had_the_token_is_taken_back(hub):
    hub.client.declare_member("blind-choice", MemberDeclaration())
    hub.apply("shop", [config_map("shop")], PICK_ONE)
    assert chosen(hub, "shop") == ["blind-choice"]
    enrol(hub, secrets.token_urlsafe(32))
    come_back(hub, "late", "shop")
    assert chosen(hub, "shop") == ["late"]


def test_a_hub_that_is_in_use_is_not_taken_for_a_rebuilt_one(sqlite_hub):
    hub = sqlite_hub
    hub.add_member("east"), hub.apply("first", [config_map("first")])
    enrol(hub, secrets.token_urlsafe(32)), come_back(hub, "west", "left-over")
    hub.apply("shop", [config_map("shop")], PICK_ONE)
    assert len(chosen(hub, "shop")) == 1 and not hub.client.delivery().rebuilding


def remind(agent, work, intervention):
    about = {"work": work.id, "generation": work.generation, "intervention": intervention}
    agent.post("intervention", {"instance": "first", **about})
    agent.hub.run_tasks()


def test_a_member_puts_back_only_its_own_suspension_and_not_after_a_person_has_ended_it(hub):
    east, west = hub.add_member("east"), hub.add_member("west")
    hub.apply("shop", [config_map("shop")])
    work = east.work("shop")
    remind(west, work, "Suspension")
    assert hub.status("shop").suspensions == []
    remind(east, work, "Suspension")
    assert east.work("shop").suspended and [each.cluster_name for each in hub.status("shop").suspensions] == ["east"]

    hub.client.resume_member("shop", "east"), hub.run_tasks()
    remind(east, work, "Suspension")
    assert not east.work("shop").suspended


def test_an_eviction_that_is_put_back_deletes_nothing_and_can_be_undone(hub):
    east, _ = hub.add_member("east"), hub.add_member("west")
    hub.apply("shop", [config_map("shop")], {"disruptionBudget": {"maxUnavailable": 0}})
    remind(east, east.work("shop"), "Eviction")
    work = east.work("shop")
    assert (work.withdrawn, work.abandon, work.evicted) == (True, True, True)
    hub.converge()
    assert (chosen(hub, "shop"), hub.status("shop").evicted) == (["west"], ["east"])
    hub.client.undo_eviction("shop", "east"), hub.converge()
    assert chosen(hub, "shop") == ["east", "west"]
