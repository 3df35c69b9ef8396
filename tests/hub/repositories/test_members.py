"""Members that a followed repository declares."""

import pytest

from fleet_api import MemberDeclaration, MemberPatch
from fleet_api.errors import ApiError
from fleet_api.waiting import check_wait
from hub.features.repositories import saving
from hub.store.schema import MemberRow, PlacementRow
from tests.support.git import app, members_file

PROD, DEV = {"env": "prod"}, {"env": "dev"}
START = members_file(east=PROD, west=PROD) | app("shop", policy={"selector": "env=prod"})


@pytest.fixture
def fleet(follow, sqlite_hub, local_git):
    return follow(sqlite_hub, local_git, START, allow_members=True)


def labels(fleet):
    return {each.name: each.labels for each in fleet.client.members()}


def test_a_relabel_by_commit_is_held_and_a_member_that_leaves_the_file_stays(follow, hub, local_git):
    hub.add_member("west")
    fleet = follow(hub, local_git, START, allow_members=True)
    hub.converge()
    assert (labels(fleet), fleet.value("shop")) == ({"east": PROD, "west": PROD}, "1")

    fleet.push(members_file(east=DEV, west=PROD))
    assert (fleet.held(), fleet.deleted) == ({"shop"}, set())
    fleet.client.confirm("shop")
    fleet.settle()
    assert fleet.deleted == {"shop"}

    fleet.push({"members.yaml": None})
    assert fleet.client.repository("fleet").undeclared_members == ["east", "west"]
    assert fleet.client.member("west").declaration.startswith("No longer")
    assert hub.agents["west"].work("shop")
    fleet.client.remove_member("east")


def test_a_change_by_hand_needs_a_pause_and_is_undone_but_a_drain_is_not(fleet):
    client = fleet.client
    relabel = lambda: client.update_member("east", MemberPatch(labels={"a": "b"}))  # noqa: E731
    taint = lambda: client.update_member("east", MemberPatch(add_taints=[{"key": "a"}]))  # noqa: E731
    declare = lambda: client.declare_member("east", MemberDeclaration())  # noqa: E731
    for change in (relabel, taint, declare, lambda: client.remove_member("east")):
        with pytest.raises(ApiError, match="declared by the repository fleet"):
            change()
    assert client.declare_member("east", MemberDeclaration(labels=PROD)).repository == "fleet"
    client.update_member("east", MemberPatch(draining=True))

    client.pause_repository("fleet")
    assert relabel().labels == PROD | {"a": "b"}
    client.resume_repository("fleet")
    fleet.settle()

    east = client.member("east")
    assert (east.labels, east.draining, east.cordoned) == (PROD, True, True)
    client.remove_repository("fleet")
    assert relabel().repository is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "--allow-members"), ({"allow_members": True, "scope": {"members": ["east"]}}, "may not use the member west")],
)
def test_only_an_allowed_repository_declares_and_within_its_limits(settings, cause, follow, sqlite_hub, local_git):
    fleet = follow(sqlite_hub, local_git, START, **settings)

    repository = fleet.client.repository("fleet")
    assert (repository.state, labels(fleet), fleet.revisions()) == ("Refused", {"east": {}}, {"shop": 1})
    assert cause in repository.members_error
    assert fleet.add(allow_members=True).state == "Synced"


def test_a_broken_file_changes_no_member_and_fails_the_commit(fleet):
    broken = fleet.push({"members.yaml": members_file(east=DEV)["members.yaml"] + "\n  a: b: c"})

    assert fleet.client.repository("fleet").members_error.startswith("members.yaml:")
    assert fleet.client.commit_status("fleet", broken).state == "Failed"
    assert [(each.labels, each.declared_by) for each in fleet.client.members()] == [(PROD, "Tree")] * 2
    fleet.push(START)
    assert fleet.client.repository("fleet").state == "Synced"


def test_a_rebuilt_hub_places_nothing_until_its_members_have_their_labels(follow, hub, local_git):
    hub.add_member("east").post("survey", {"instance": "first", "inherited": ["/ConfigMap/default/shop"]})
    fleet = follow(hub, local_git, members_file(east=PROD) | app("shop"))

    repository = fleet.poll()
    assert (repository.state, fleet.revisions()) == ("Failed", {})
    assert "--allow-members" in repository.message

    assert (fleet.add(allow_members=True).state, fleet.revisions()) == ("Synced", {"shop": 1})
    fleet.push({"members.yaml": members_file(east=DEV)["members.yaml"] + "\n  a: b: c"} | app("tools"))
    assert fleet.revisions() == {"shop": 1, "tools": 1}


def test_a_mistyped_kind_is_refused_and_not_taken_for_another_projects_file(fleet):
    for mistake in ("kind: Memebr", "kind: Cluster", "knid: Member"):
        fleet.push({"members.yaml": f"apiVersion: fleethub/v1\n{mistake}\nmetadata: {{name: east}}\n"})

        repository = fleet.client.repository("fleet")
        assert (repository.state, repository.undeclared_members) == ("Refused", []), mistake


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("apiVersion: v1\nkind: Member\nmetadata: {name: east}\n", "apiVersion"),
        ("apiVersion: fleethb/v1\r\nkind: Member\r\nmetadata: {name: east}\r\n", "apiVersion"),
        ("apiVersion: fleethub/v1\nkind: Member\nmetadata: {name: east, labels: {env: a, env: b}}", "members.yaml:3"),
    ],
)
def test_a_mistyped_api_version_and_a_repeated_key_are_refused(fleet, text, said):
    fleet.push({"members.yaml": text})
    assert said in fleet.client.repository("fleet").members_error


def test_a_member_moves_to_another_repository_only_once_it_has_left_the_first(fleet, local_git):
    other = local_git.new_remote()
    other.commit(members_file(west=DEV))
    fleet.client.add_repository(other.request("other", allow_members=True))
    assert "declared by the repository fleet" in fleet.settle("other").members_error

    fleet.push(members_file(east=PROD))
    fleet.poll()
    assert (fleet.client.member("west").repository, labels(fleet)["west"]) == ("other", DEV)


def test_a_commit_that_changes_a_label_and_its_selector_takes_no_copy_away(fleet, monkeypatch):
    hub, never = fleet.hub, {"deleteStrategy": {"confirm": "Never"}}
    hub.add_member("north", PROD)
    fleet.push(app("shop", policy={"selector": "env=prod"}, strategy=never))
    hub.converge()
    submit = saving.save_alone

    def submit_after_a_worker_has_run(*arguments):
        for task, table in (("member", MemberRow), ("placement", PlacementRow)):
            hub.attempt_all(task, [row.id for row in hub.rows(table)])
        submit(*arguments)

    monkeypatch.setattr(saving, "save_alone", submit_after_a_worker_has_run)
    fleet.push(members_file(east=DEV, west=PROD) | app("shop", policy={"selector": "env"}, strategy=never))

    assert labels(fleet)["east"] == DEV
    assert not [each for each in fleet.client.events() if "Deselected" in each.message]


@pytest.mark.parametrize("broken", ["members.yaml", "shop/map.yaml"])
def test_half_of_such_a_commit_takes_no_copy_away_however_few_members_it_concerns(
    follow, sqlite_hub, local_git, broken
):
    others = dict.fromkeys(("north", "south", "west", "centre"), PROD)
    for name in ("east", *others):
        if name not in sqlite_hub.agents:
            sqlite_hub.add_member(name)
    start = members_file(east=DEV, **others) | app("shop", policy={"selector": "env in (prod,dev)"})
    fleet = follow(sqlite_hub, local_git, start, allow_members=True)
    sqlite_hub.converge()

    renamed = members_file(east={"env": "test"}, **others) | app("shop", policy={"selector": "env in (prod,test)"})
    fleet.push(renamed | {broken: "apiVersion: fleethub/v1\nkind: Member\n  a: b: c"})
    assert (fleet.held(), fleet.deleted) == ({"shop"}, set())
    fleet.push(renamed)
    assert (fleet.held(), fleet.deleted) == (set(), set())


def test_a_members_yaml_for_another_purpose_is_what_it_was(follow, sqlite_hub, local_git):
    manifest = "apiVersion: gitlab.crossplane.io/v1\nkind: Member\nmetadata: {name: ann, namespace: default}\n"
    files = app("shop") | {"members.yaml": "- ann\n- {{ broken", "shop/members.yaml": manifest}
    fleet = follow(sqlite_hub, local_git, files)

    assert fleet.client.repository("fleet").state == "Synced"
    assert set(fleet.east.resources("shop")) == {"shop", "ann"}


@pytest.mark.parametrize(
    ("spec", "phase"),
    [
        ({}, "Available"),
        ({"strategy": {"stages": [{"name": "all", "labelSelector": {}}]}}, "Available"),
        ({"strategy": {"stages": [{"name": env, "selector": f"env={env}"} for env in ("dev", "prod")]}}, "Unknown"),
        ({"policy": {"selector": "env=prod"}}, "Unknown"),
    ],
)
def test_the_phase_the_wait_and_the_commit_agree_on_a_member_that_has_never_joined(
    follow, sqlite_hub, local_git, spec, phase
):
    hub = sqlite_hub
    follow(hub, local_git, members_file(east=DEV, west=PROD) | app("shop", **spec), allow_members=True)
    hub.converge()

    shop = hub.client.placement("shop")
    waited, commit = check_wait(shop, shop, "available"), hub.client.commit_status("fleet")
    assert (shop.status.phase, next(iter(hub.client.placements())).status.phase) == (phase, phase)
    if phase == "Available":
        assert (waited.state, commit.state, shop.status.condition("Available").status) == ("Succeeded", phase, "True")
        assert "available on 1 member. Not joined yet: west." in shop.status.message
        assert "available on 1 member. 1 more has not joined yet." in waited.message
    else:
        assert (waited.state, commit.state) == ("Waiting", "Pending")
