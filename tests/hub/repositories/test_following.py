"""What happens in a repository, over real HTTP and SSH servers. Nothing is deleted unasked, and no change is lost."""

import hashlib
import hmac
import shutil
import ssl
import subprocess
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from fleet_api.errors import ApiError
from fleet_sources.git import checkout
from fleet_sources.trees.tree_files import TreeFiles
from hub.features.monitoring.gauges import FleetGauges
from hub.features.repositories import runs, saving
from hub.store.claims import ClaimedDatabase, JobStoppedError
from tests.support.git import PASSWORD, HttpServer, app, placement, ssh_key
from tests.support.hub import config_map

TWO = app("shop") | app("blog")


@pytest.fixture
def fleet(follow, sqlite_hub, git_server):
    return follow(sqlite_hub, git_server, TWO, ref="main")


@pytest.fixture
def local(follow, sqlite_hub, local_git):
    return follow(sqlite_hub, local_git, TWO)


@pytest.fixture
def reads():
    with mock.patch.object(TreeFiles, "read_as_stored", autospec=True, side_effect=TreeFiles.read_as_stored) as spy:
        yield lambda: [Path(call.args[1]).parent.name for call in spy.call_args_list]


def test_a_commit_makes_a_revision_only_of_what_it_changes_and_is_recorded(follow, hub, local_git, reads):
    fleet = follow(hub, local_git, TWO)
    before = len(reads())
    id = fleet.push(app("shop", "2"), "Raise the value")

    assert (fleet.revisions(), fleet.value("shop")) == ({"shop": 2, "blog": 1}, "2")
    assert set(reads()[before:]) == {"shop"}
    commit = hub.status("shop").commit
    assert (commit.id, commit.author, commit.subject) == (id, "Zoë Author", "Raise the value")
    assert [each.commit.id for each in hub.client.revisions("shop")] == [id, fleet.first]
    [event] = hub.client.events("shop", type="PlacementChanged")
    assert (event.actor, event.message.endswith(f"{id[:12]} by Zoë Author: Raise the value")) == ("repo/fleet", True)


def test_a_poll_that_finds_nothing_new_reads_no_file_and_fetches_nothing(local, reads):
    local.push({"bad/placement.yaml": "{"})
    before, synced_at = len(reads()), local.client.repository("fleet").synced_at
    with mock.patch("hub.features.repositories.checkouts.check_out") as fetch:
        assert local.poll().synced_at > synced_at
    assert (reads()[before:], fetch.called) == ([], False)


def test_a_moved_folder_changes_nothing(fleet):
    fleet.push({"shop": None} | app("shop", folder="teams/a/store"))
    assert (fleet.revisions(), fleet.held(), fleet.deleted) == ({"shop": 1, "blog": 1}, set(), set())
    assert fleet.hub.status("shop").repository.file == "teams/a/store/placement.yaml"


def test_a_deleted_folder_is_held_until_it_comes_back_or_is_confirmed(fleet):
    fleet.push({"shop": None} | app("blog", "2"))
    assert (fleet.held(), fleet.deleted, fleet.value("blog")) == ({"shop"}, set(), "2")
    assert "fleethub confirm shop" in fleet.client.repository("fleet").placements[0].message
    assert "put it back in the repository" in fleet.hub.status("shop").message

    fleet.push(app("shop"))
    assert (fleet.held(), fleet.deleted, fleet.value("shop")) == (set(), set(), "1")

    fleet.push({"shop": None})
    fleet.client.confirm("shop")
    fleet.poll()
    assert (fleet.deleted, list(fleet.revisions())) == ({"shop"}, ["blog"])


@pytest.mark.parametrize("finish", ["confirm", "delete"])
def test_a_placement_that_leaves_while_on_no_member_keeps_its_history_until_that_is_confirmed(finish, local):
    nowhere = {"placementType": "PickFixed", "clusterNames": ["absent"]}
    for value in "12":
        local.push(app("idle", value, policy=nowhere))
    local.push({"idle": None})
    assert "Taking its history waits for `fleethub confirm idle`" in local.hub.status("idle").message
    assert (local.held(), len(list(local.client.events(type="RemovalHeld")))) == ({"idle"}, 1)

    local.push(app("idle", "2", policy=nowhere))
    assert (local.held(), [each.number for each in local.client.revisions("idle")]) == (set(), [3, 2, 1])

    local.push({"idle": None})
    getattr(local.client, finish)("idle")
    local.settle()
    assert "idle" not in local.revisions()


def test_a_held_placement_keeps_its_history_when_its_repository_and_its_last_member_are_removed(local):
    local.push({"shop": None})
    local.client.remove_repository("fleet")
    local.client.remove_member("east")
    local.hub.agents.clear()
    local.hub.pass_time(10)
    assert local.hub.status("shop").held_removal.message == "its history"


def test_a_placement_that_abandons_its_objects_is_held_too(local):
    local.push(app("shop", strategy={"deleteStrategy": {"propagationPolicy": "Abandon"}}))
    local.push({"shop": None})
    assert local.held() == {"shop"}
    local.client.confirm("shop")
    local.hub.run_tasks()
    assert local.east.work("shop").abandon


def test_a_force_push_is_followed_even_to_another_history(fleet):
    fleet.push(app("shop", "2"))
    fleet.remote.git("reset", "--hard", fleet.first)
    fleet.push(app("blog", "2"))
    assert (fleet.value("shop"), fleet.value("blog")) == ("1", "2")

    fleet.remote.git("checkout", "--orphan", "other")
    fleet.push({"blog": None} | app("shop", "3"))
    assert (fleet.value("shop"), fleet.held(), fleet.deleted) == ("3", {"blog"}, set())


def test_a_deleted_branch_removes_nothing_and_is_followed_when_it_is_back(fleet):
    fleet.remote.git("--git-dir", fleet.remote.bare, "update-ref", "-d", "refs/heads/main")
    assert (fleet.poll().state, fleet.held()) == ("Failed", set())
    [group] = fleet.client.failures("shop")
    assert (group.reason, group.repository) == ("SyncFailed", "fleet") and "no branch or tag main" in group.message
    fleet.hub.pass_time(200)
    assert 140 < overdue_seconds(fleet) < 400

    fleet.push(app("shop", "2"))
    assert (fleet.value("shop"), fleet.deleted, list(fleet.client.failures())) == ("2", set(), [])
    assert overdue_seconds(fleet) == 0


def overdue_seconds(fleet):
    gauges = {each.name: each.samples for each in FleetGauges(fleet.hub.database).collect()}
    return gauges["fleethub_repository_overdue_seconds"][0].value


def test_a_remote_that_hangs_is_given_up_on_and_its_commit_arrives_later(fleet, git_server):
    task = fleet.hub.slow_tasks["repository"].run.__self__._checkouts
    fleet.remote.commit(app("shop", "2"))
    with git_server.hanging(), mock.patch.object(task, "_git_seconds", 1):
        assert "did not finish within 1 s" in fleet.poll().message
    assert (fleet.held(), fleet.value("shop")) == (set(), "1")
    assert (fleet.poll().state, fleet.value("shop"), fleet.deleted) == ("Synced", "2", set())


def test_a_bad_placement_keeps_its_revision_and_holds_no_other(fleet):
    bad = fleet.push({"shop/map.yaml": "kind: ConfigMap\napiVersion: v1\ndata: a: b\n"} | app("blog", "2"))
    fleet.push(app("blog", "3"))
    assert (fleet.value("shop"), fleet.value("blog"), fleet.held()) == ("1", "3", set())
    [group] = fleet.client.failures()
    assert (group.reason, group.placements) == ("CommitRefused", ["shop"])
    assert group.message.startswith("shop/map.yaml:3: ") and bad[:12] in group.message
    assert fleet.hub.status("shop").repository.problem == group.message

    fleet.push(app("shop", "2"))
    assert (fleet.value("shop"), fleet.deleted, list(fleet.client.failures())) == ("2", set(), [])


@pytest.mark.parametrize(
    "files",
    [
        {"shop": None, "blog": None},
        {"shop/placement.yaml": "metadata: [\n"},
        {"shop/placement.yaml": ""},
        {"shop/map.yaml": None},
        {"shop": None, "store/placement.yaml": "metadata: [\n"},
        {"shop/placement.yaml": None, "shop/placement.yml": placement("shop")},
        {"shop": Path("/nowhere")},
        {"copy/placement.yaml": placement("shop"), "copy/map.yaml": config_map("other")},
    ],
    ids=["empty", "broken", "emptied", "no manifest", "moved and broken", "misspelt", "link", "same name twice"],
)
def test_a_tree_that_cannot_be_read_offers_nothing_for_removal(local, files):
    local.push(files)
    assert local.client.repository("fleet").state in ("Failed", "Refused") and list(local.client.failures())
    assert (local.value("shop"), local.revisions(), local.held()) == ("1", {"shop": 1, "blog": 1}, set())
    local.remote.git("revert", "--no-edit", "HEAD")
    local.remote.push()
    assert (local.poll().state, local.revisions()) == ("Synced", {"shop": 1, "blog": 1})


def test_a_missing_path_or_remote_offers_nothing_for_removal(local):
    assert "prod is not a folder" in local.add(path="prod").message
    assert "does not appear to be a git repository" in local.add(url=f"{local.remote.url}-gone").message
    assert (local.held(), local.value("shop"), local.add().state) == (set(), "1", "Synced")


def test_a_large_removal_within_a_placement_is_held_by_default_and_stays_held_without_the_repository(local):
    local.push({"shop/map.yaml": config_map("shop", namespace="shpo"), "blog": None} | app("wiki"))
    assert (local.held(), local.deleted) == ({"shop", "blog"}, set())
    local.client.remove_repository("fleet")
    local.client.pause("shop"), local.client.resume("shop"), local.hub.add_member("west")
    local.settle(None)
    assert (local.held(), local.deleted, local.hub.status("wiki").repository) == ({"shop", "blog"}, set(), None)
    assert not list(local.hub.data_dir.glob("checkouts/*/*/git"))


def test_a_sync_that_dies_halfway_is_undone_when_the_ref_goes_back(local):
    local.remote.commit({"blog/placement.yaml": placement("wiki")} | app("blog", "2", folder="a-blog"))
    submit = saving.save_alone

    def die_after_one(*args):
        submit(*args)
        raise SystemExit

    with mock.patch.object(saving, "save_alone", die_after_one), pytest.raises(SystemExit):
        local.poll()
    assert local.revisions()["blog"] == 2
    local.remote.git("reset", "--hard", local.first)
    local.remote.push()
    assert (local.poll().state, local.value("blog"), local.held()) == ("Synced", "1", set())


def test_a_placement_that_needs_no_confirmation_is_never_said_to_wait_for_one(local):
    local.push(app("idle", strategy={"deleteStrategy": {"confirm": "Never"}}))
    local.push({"idle": None})
    assert "idle" not in local.revisions() and not list(local.client.events(type="RemovalNoLongerHeld"))


def test_files_that_vanish_from_a_workers_checkout_have_not_left_the_tree(local):
    [tree] = local.hub.data_dir.glob("checkouts/*/*/tree")
    shutil.rmtree(tree / "blog")
    local.push(app("shop", "2"))
    assert (local.value("shop"), local.held()) == ("2", set())
    shutil.rmtree(local.hub.data_dir / "checkouts")
    local.push(app("shop", "3"))
    assert (local.value("shop"), local.held(), local.revisions()["blog"]) == ("3", set(), 1)


def test_a_worker_that_was_overtaken_writes_nothing(follow, hub, local_git):
    fleet = follow(hub, local_git, TWO)
    fleet.client.sync_repository("fleet")
    [row] = hub.rows(saving.RepositoryRow)
    stalled = ClaimedDatabase(hub.database, claim := hub.take_claim("repository", row.id))
    slow = stalled.write(runs.begin, claim)
    fleet.push(app("shop", "2"))
    for late in (saving.start_commit, lambda txn, run: saving.withdraw(txn, run, "shop", row.commit)):
        with pytest.raises(JobStoppedError):
            stalled.write(late, slow)
    assert (fleet.client.repository("fleet").state, fleet.value("shop")) == ("Synced", "2")


def test_a_shared_file_changes_every_placement_that_reads_it(local):
    uses = {f"{name}/placement.yaml": placement(name, sources=[{"files": "../links/now"}]) for name in ("shop", "blog")}
    versions = {f"shared/{value}/map.yaml": config_map("shared", value) for value in "ab"}
    local.push(uses | versions | {"links/now": Path("../shared/a")})
    local.push({"links/now": Path("../shared/b")})
    local.push({"shared/b/map.yaml": config_map("shared", "c")})
    assert local.revisions() == {"shop": 4, "blog": 4}


def test_dependencies_can_be_turned_round_in_one_commit(local):
    local.push(app("shop", dependsOn=["blog"]))
    local.push(app("shop") | app("blog", dependsOn=["shop"]))
    assert local.client.repository("fleet").state == "Synced"


def test_a_tag_or_a_commit_can_be_followed(local):
    local.remote.git("tag", "--annotate", "-m", "One", "v1")
    second = local.remote.commit(app("shop", "2"))
    for ref, id in (("v1", local.first), (second, second), (local.first, local.first), ("refs/heads/main", second)):
        assert local.add(ref=ref).commit.id == id
    assert "all 40 digits" in local.add(ref=second[:8]).message
    local.remote.git("tag", "main")
    local.remote.push()
    assert "both a branch and a tag" in local.add(ref="main").message


def test_submodules_and_lfs_files_are_refused_by_name(local):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
    local.remote.commit({"shop/map.yaml": pointer, "blog": None})
    local.remote.git("update-index", "--add", "--cacheinfo", f"160000,{local.first},blog")
    local.remote.git("commit", "-m", "Make it a submodule")
    local.remote.push()
    local.poll()
    messages = sorted(each.message for each in local.client.failures())
    assert messages[0].startswith("blog is a submodule") and messages[1].startswith("shop/map.yaml is kept in Git LFS")
    assert (local.held(), local.revisions()) == (set(), {"shop": 1, "blog": 1})


@pytest.mark.parametrize(
    ("limit", "value", "files", "cause"),
    [
        ("MAX_FILES", 5, {"a": "", "b": ""}, "5 files"),
        ("MAX_BYTES", 2**20, {"zeros": bytes(2**21)}, "the files of commit"),
        ("MAX_BYTES", 2**20, {"noise": hashlib.shake_128().digest(2**21)}, "the download"),
    ],
    ids=["files", "unpacked", "download"],
)
def test_a_commit_over_a_limit_is_not_checked_out(local, monkeypatch, limit, value, files, cause):
    monkeypatch.setattr(checkout, limit, value)
    local.push(files | app("shop", "2"))
    assert cause in local.client.repository("fleet").message and local.value("shop") == "1"
    assert not list(local.hub.data_dir.glob("checkouts/*/*/tree"))


def test_a_wrong_password_key_or_host_key_is_named(follow, sqlite_hub, http_git, ssh_git):
    http = follow(sqlite_hub, http_git, TWO, credentials={"password": "mistyped"})
    assert "Authentication failed" in http.client.repository("fleet").message
    assert "--password-file" in http.add(credentials={"password": None}).message
    in_address = http.add(url=http.remote.url.replace("://", f"://hub:{PASSWORD}@"), credentials={"password": None})
    assert in_address.state == "Synced" and PASSWORD not in str([in_address, *http.client.events()])

    private, public = ssh_key()
    ssh = follow(sqlite_hub, ssh_git, TWO, credentials={"sshKey": private})
    assert "Permission denied" in ssh.client.repository("fleet").message
    other_host = {"knownHosts": f"[127.0.0.1]:{ssh_git.port} {public}"}
    assert "Host key verification failed" in ssh.add(credentials=other_host).message
    from_windows = {name: text.strip().replace("\n", "\r\n") for name, text in ssh_git.credentials.items()}
    assert ssh.add(credentials=from_windows).state == "Synced"


def test_https_needs_a_trusted_certificate_and_a_redirect_gets_no_password(follow, sqlite_hub, http_git, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=git",
        "-out",
        cert,
        "-keyout",
        key,
    ]
    subprocess.run([*request, "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with closing(HttpServer(tmp_path, tls)) as https:
        fleet = follow(sqlite_hub, https, TWO)
        assert "certificate" in fleet.client.repository("fleet").message
        assert fleet.add(credentials={"ca": cert.read_text()}).state == "Synced"

    with closing(HttpServer(tmp_path)) as first, closing(HttpServer(tmp_path)) as second:
        first.redirect_to = second.address
        assert fleet.add(url=first.url_of(fleet.remote.bare)).state == "Failed"
        assert second.requests and not any(password for _, password in second.requests)


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "--upload-pack=x"},
        {"url": "ext::sh -c x"},
        {"url": "relative/path"},
        {"url": "ssh://-oProxyCommand=x/path"},
        {"url": "git@example.com:fleet.git"},
        {"ref": "--all"},
        {"ref": "main:other"},
        {"path": "a/../.."},
        {"credentials": {"sopsAgeKey": "age1public"}},
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(sqlite_hub, settings):
    reply = sqlite_hub.http.post(
        "/repositories",
        json={"name": "fleet", "url": "/srv/fleet", **settings},
        headers={"Authorization": sqlite_hub.client._transport._authorization},
    )
    assert reply.status_code == 422


def test_only_a_signed_hook_starts_a_sync(local):
    body, secret = b'{"ref": "refs/heads/main"}', "hook-secret"
    signed = {"X-Hub-Signature-256": f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"}

    def call(value, headers, name="fleet", content=body):
        local.remote.commit(app("shop", value))
        status = local.hub.http.post(f"/repositories/{name}/hook", content=content, headers=headers).status_code
        local.settle()
        return status, local.value("shop")

    assert call("2", {"X-Gitlab-Token": ""}) == (401, "1")
    local.add(credentials={"hookSecret": secret})
    assert call("3", {}) == call("3", {"X-Gitlab-Token": "wrong"}) == call("3", signed, "other") == (401, "2")
    assert call("3", signed, content=body + b" ") == (401, "2")
    assert (call("3", signed), call("4", {"X-Gitlab-Token": secret})) == ((204, "3"), (204, "4"))


def test_failures_of_repositories_and_of_members_page_as_one_list(local):
    local.push(app("shop", "2") | {f"bad-{n}/placement.yaml": placement(f"bad-{n}", **{f"x{n}": 1}) for n in range(3)})
    local.east.report("shop", failing={"shop": "Forbidden"})
    for limit in (1, 3, 50):
        groups = local.client._pages(type(next(local.client.failures())), "/failures", limit=limit)
        assert [each.reason for each in groups] == [*["CommitRefused"] * 3, "Forbidden"]
        listed = local.client._pages(type(next(local.client.failure_instances())), "/failures/instances", limit=limit)
        assert [each.placement for each in listed] == ["bad-0", "bad-1", "bad-2", "shop"]
    assert len(list(local.client.failures("bad-1"))) == len(list(local.client.failures(member="east"))) == 1
    with pytest.raises(ApiError, match="no placement named bad-9"):
        list(local.client.failures("bad-9"))
