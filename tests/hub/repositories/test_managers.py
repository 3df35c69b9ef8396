"""One manager at a time, a repository's limits, and its keys."""

import base64
import io

import pytest

from fleet_api.errors import ApiError
from hub.features.recovery import backups
from hub.store import blobs
from hub.store.database import Database
from hub.store.keyring import Keyring, new_key
from tests.support.git import PASSWORD, app, placement
from tests.support.hub import Hub, config_map, secret

TWO = app("shop") | app("blog")


@pytest.fixture
def fleet(follow, sqlite_hub, local_git):
    return follow(sqlite_hub, local_git, TWO)


def test_a_direct_change_is_refused_unless_the_repository_is_paused_and_is_undone_when_it_resumes(fleet):
    hub, client = fleet.hub, fleet.client
    for change in (lambda: hub.apply("shop", [config_map("shop", "direct")]), lambda: client.delete("blog")):
        with pytest.raises(ApiError, match="managed by the repository fleet"):
            change()
    assert client.diff("shop", [config_map("shop", "direct")]).changed

    client.pause_repository("fleet")
    hub.apply("shop", [config_map("shop", "direct")])
    client.delete("blog")
    assert (fleet.poll().state, fleet.value("shop"), fleet.deleted) == ("Paused", "direct", {"blog"})

    client.resume_repository("fleet")
    fleet.settle()
    assert (fleet.value("shop"), fleet.value("blog"), fleet.deleted) == ("1", "1", {"blog"})


def test_what_was_just_submitted_is_no_difference_although_no_worker_has_seen_it(sqlite_hub):
    sqlite_hub.add_member("east")
    sqlite_hub.client.apply("shop", [config_map("a")])
    assert not sqlite_hub.client.diff("shop", [config_map("a")]).changed


def test_adopting_a_placement_sends_its_member_nothing(follow, hub, local_git):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("shop")])
    hub.converge()
    before = east.work("shop")
    follow(hub, local_git, TWO)
    assert (east.work("shop"), hub.status("shop").repository.name) == (before, "fleet")


def test_a_name_belongs_to_one_repository_until_it_leaves_that_one(fleet, follow, local_git):
    other = follow(fleet.hub, local_git, app("shop", "2") | app("wiki"), name="other")
    [group] = fleet.client.failures()
    assert group.repository == "other" and "managed by the repository fleet" in group.message
    assert (fleet.value("shop"), fleet.value("wiki")) == ("1", "1")

    fleet.push({"shop": None})
    other.poll()
    assert (fleet.hub.status("shop").repository.name, fleet.value("shop")) == ("other", "2")
    assert (fleet.deleted, other.deleted, list(fleet.client.failures())) == (set(), set(), [])


def test_a_rollback_stays_until_a_commit_changes_that_placement(fleet):
    fleet.push(app("shop", "2"))
    fleet.client.rollback("shop")
    fleet.push({"shop": None, "store/notes.txt": "Moved."} | app("shop", "2", folder="store") | app("blog", "2"))
    fleet.client.pause_repository("fleet"), fleet.client.resume_repository("fleet")
    fleet.client.sync_repository("fleet")
    fleet.add()
    assert (fleet.value("shop"), fleet.hub.status("shop").commit.id) == ("1", fleet.first)

    fleet.client.pause("shop")
    fleet.push(app("shop", "3", folder="store"))
    assert fleet.hub.status("shop").phase == "Paused"
    fleet.client.resume("shop")
    fleet.settle()
    assert fleet.value("shop") == "3"


def test_an_automatic_rollback_stays_and_its_content_is_not_submitted_again(fleet):
    strategy = {"onFailure": "Rollback", "progressDeadlineSeconds": 20}
    fleet.remote.commit(app("shop", "bad", strategy=strategy))
    fleet.hub.pass_time(61)
    fleet.east.report("shop", failing={"shop": "InvalidManifest"})
    fleet.hub.pass_time(30)
    assert (fleet.poll().state, fleet.value("shop")) == ("Synced", "1")
    fleet.push(app("shop", "bad", strategy=strategy, revisionHistoryLimit=5))
    assert "fleethub rollback shop --to" in fleet.hub.status("shop").repository.problem and fleet.value("shop") == "1"


def test_a_repository_is_held_to_its_limits(follow, sqlite_hub, local_git):
    hub, west = sqlite_hub, sqlite_hub.add_member("west")
    hub.apply("team-taken", [secret("login", "x", namespace="other")])
    files = app("team-web") | app("other") | app("team-taken")
    files |= {"team-far/placement.yaml": placement("team-far"), "team-far/a.yaml": config_map("a", namespace="other")}
    scope = {"placements": ["team-*"], "members": ["east"], "namespaces": ["default"]}
    fleet = follow(hub, local_git, files, scope=scope)

    refused = {each.name for each in hub.client.repository("fleet").placements if each.state == "Refused"}
    assert (refused, hub.status("team-taken").repository) == ({"other", "team-far", "team-taken"}, None)
    assert (fleet.east.work("team-web").namespaced_only, west.work("team-web")) == (True, None)
    assert not hub.client.diff("team-web", [config_map("team-web")]).changed


def test_encrypting_the_same_value_again_makes_no_revision(follow, sqlite_hub, local_git, age):
    def encrypted(value):
        return {"shop/secret.yaml": age.encrypt_secret(secret("login", value))}

    fleet = follow(sqlite_hub, local_git, TWO | encrypted("first"))
    [group] = fleet.client.failures()
    assert group.message.startswith("shop/secret.yaml: ") and "--sops-age-key-file" in group.message

    fleet.add(credentials={"sopsAgeKey": age.key})
    fleet.push(encrypted("first"))
    assert fleet.revisions()["shop"] == 1
    fleet.push(encrypted("second"))
    placed = fleet.client.render("shop", "east", show_secrets=True).manifests[1]
    assert (fleet.revisions()["shop"], base64.b64decode(placed["data"]["password"])) == (2, b"second")


def test_credentials_are_never_shown_and_survive_a_rotation_and_a_restore(follow, sqlite_hub, http_git, age, tmp_path):
    fleet = follow(sqlite_hub, http_git, TWO, credentials={"sopsAgeKey": age.key})
    shown = fleet.client.repository("fleet")
    assert shown.credentials == ["password", "sopsAgeKey", "username"]
    stored = b"".join(each.read_bytes() for each in (*tmp_path.glob("hub.db*"), *sqlite_hub.data_dir.rglob("config")))
    assert not any(text in f"{stored}{shown}" for text in (PASSWORD, "AGE-SECRET-KEY"))

    key, backup = new_key(), io.BytesIO()
    blobs.rotate(Database(sqlite_hub.database.engine, Keyring(f"{key},{sqlite_hub.keys}")))
    backups.back_up(sqlite_hub.database.engine, backup)
    backup.seek(0)
    url = f"sqlite:///{tmp_path / 'restored.db'}"
    with Hub(url, keys=key) as empty:
        backups.restore(empty.database.engine, Keyring(key), backup, replace=True)
    id = fleet.remote.commit(app("shop", "2"))
    with Hub(url, keys=key) as restored:
        restored.pass_time(61)
        assert restored.status("shop").commit.id == id
