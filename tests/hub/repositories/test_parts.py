"""A sync that is shared out in parts: with newer commits, a second worker, and workers that die or stall meanwhile."""

from unittest import mock

import pytest
from sqlalchemy import event

from fleet_sources.git.checkout import COMMIT_ID
from fleet_sources.git.running import GitError
from hub.features.repositories import checkouts, parts, saving
from hub.jobs.attempts import attempt
from hub.jobs.slow_tasks import slow_tasks_of
from hub.settings import Settings
from hub.store.schema import PlacementRow, QueueRow, SyncPartRow
from tests.hub.repositories.conftest import Following
from tests.support.git import app, placement
from tests.support.hub import config_map

NAMES = list("abcdef")
NEVER = {"deleteStrategy": {"confirm": "Never"}}


def every(value, names=NAMES):
    return {path: content for name in names for path, content in app(name, value).items()}


class Sharing(Following):
    """Its syncs advance one job at a time."""

    def begin(self, files=None):
        """Commits, and runs the repository's own job."""
        id = files and self.remote.commit(files, "Change")
        self.client.sync_repository("fleet")
        attempt(self.hub.database, "repository", [1], self.hub.slow_tasks)
        return id

    def parts(self):
        return sorted(row.id for row in self.hub.rows(SyncPartRow) if not row.tried)

    def run_parts(self, ids, worker=None):
        attempt(self.hub.database, "sync-part", ids, worker or self.hub.slow_tasks)

    def deliver(self):
        """Everything but the sync goes on."""
        for _ in range(3):
            for task in ("placement", "member"):
                ids = [row.id for row in self.hub.rows(QueueRow) if row.kind == task]
                self.hub.attempt_all(task, ids)
            for name in self.east.unreported():
                self.deleted |= {each.name for each in self.east.work(name).resources if each.digest is None}
                self.east.report(name, run_tasks=False)

    def values(self):
        return "".join(self.value(name) for name in NAMES)


def following(hub, server, files):
    fleet = Sharing(hub, server.new_remote())
    fleet.first = fleet.remote.commit(files, "Start")
    fleet.client.add_repository(fleet.remote.request())
    return fleet


@pytest.fixture
def fleet(sqlite_hub, local_git):
    fleet = following(sqlite_hub, local_git, every("1"))
    fleet.settle()
    return fleet


@pytest.fixture
def other_worker(fleet, tmp_path):
    return slow_tasks_of(fleet.hub.database, Settings(data_dir=tmp_path / "other"))


def test_a_small_commit_gets_past_a_large_one_and_each_is_credited_and_answered_for(hub, local_git):
    fleet = following(hub, local_git, every("1"))
    fleet.settle()
    large = fleet.begin(every("2"))
    fleet.run_parts(fleet.parts()[:1])
    small = fleet.begin(app("a", "3") | app("f", "3"))
    fleet.deliver()

    assert (fleet.values(), fleet.client.repository("fleet").message) == ("311113", "Reading a commit.")
    for id in (large, small):
        status = fleet.client.commit_status("fleet", id)
        assert (status.state, f"It is reading commit {small[:12]}" in status.message) == ("Pending", True)

    assert (fleet.settle().commit.id, fleet.values(), fleet.parts()) == (small, "322223", [])
    assert {fleet.client.commit_status("fleet", id).state for id in (large, small)} == {"Available"}
    credited = {
        name: [[it.id for it in each.commits or [each.commit]] for each in fleet.client.revisions(name)]
        for name in "abf"
    }
    first = [fleet.first]
    assert credited == {"a": [[small], [large], first], "b": [[large], first], "f": [[small, large], first]}


def test_a_first_sync_that_is_overtaken_is_answered_for_too(sqlite_hub, local_git):
    fleet = following(sqlite_hub, local_git, every("1"))
    fleet.begin()
    fleet.begin(app("f", "2"))
    assert fleet.revisions() == {"f": 1}
    fleet.settle()
    assert fleet.client.commit_status("fleet", fleet.first).state == "Available"


@pytest.mark.parametrize(
    "meanwhile",
    ["commit", "pause", *(pytest.param(each, marks=pytest.mark.long) for each in ("revert", "remove", "lapse"))],
)
def test_a_part_that_stalls_writes_nothing_afterwards(fleet, other_worker, meanwhile):
    fleet.begin(every("2"))
    prepare, stalled = saving.prepare, fleet.parts()[:1]

    def stall(*arguments):
        prepared = prepare(*arguments)
        stalling.stop()
        if meanwhile == "commit":
            fleet.begin(app("a", "3"))
        elif meanwhile == "revert":
            fleet.remote.git("reset", "--hard", fleet.first)
            fleet.remote.push()
            fleet.begin()
        elif meanwhile == "lapse":
            fleet.hub.move_clock(11)
            fleet.run_parts(stalled)
        else:
            getattr(fleet.client, f"{meanwhile}_repository")("fleet")
        return prepared

    (stalling := mock.patch.object(saving, "prepare", stall)).start()
    try:
        fleet.run_parts(stalled, other_worker)
    finally:
        stalling.stop()
    fleet.settle(None)

    assert fleet.values() == {"commit": "322222", "lapse": "222222"}.get(meanwhile, "111111")
    assert fleet.revisions()["a"] == (2 if meanwhile in ("commit", "lapse") else 1)


def test_nothing_leaves_before_the_last_part_even_if_its_worker_dies(fleet, other_worker):
    fleet.begin({"a": None} | every("2", "bcdef"))
    *others, last = fleet.parts()
    fleet.run_parts(others)
    fleet.deliver()
    assert (fleet.held(), fleet.client.repository("fleet").state) == (set(), "Pending")

    with mock.patch.object(saving, "withdraw", side_effect=SystemExit), pytest.raises(SystemExit):
        fleet.run_parts([last], other_worker)
    assert (fleet.poll().state, fleet.held(), fleet.value("f")) == ("Held", {"a"}, "2")


def test_an_object_is_not_pruned_while_the_placement_that_it_moves_to_is_unread(fleet):
    fleet.push(app("a", strategy=NEVER) | {"a/moves.yaml": config_map("moves")})
    fleet.begin(every("2", "bcdef") | {"f/moves.yaml": config_map("moves")})
    fleet.begin({"a/moves.yaml": None})
    fleet.begin(app("a", "2", strategy=NEVER))
    fleet.deliver()
    assert (fleet.deleted, fleet.hub.status("a").message) == (set(), "Waiting for the rest of its commit to be read.")

    fleet.hub.move_clock(500)
    fleet.run_parts(fleet.parts()[:1])
    fleet.hub.move_clock(500)
    fleet.deliver()
    assert fleet.hub.status("a").phase == "Pending", "the wait lasts while the sync gets on"
    fleet.settle()
    assert (fleet.values(), set(fleet.east.resources("f"))) == ("222222", {"f", "moves"})


@pytest.mark.parametrize("confirm", [None, "Large"])
@pytest.mark.parametrize("meanwhile", ["refused", "paused", "removed", "accepted"])
def test_an_object_stays_if_the_placement_that_it_moves_to_never_gets_it(fleet, meanwhile, confirm):
    strategy = {"deleteStrategy": {"confirm": confirm}}
    fleet.push(app("a", strategy=strategy) | {f"a/{name}.yaml": config_map(name) for name in ("moves", "x", "y", "z")})
    broken = {"f/broken.yaml": "{"} if meanwhile == "refused" else {}
    fleet.begin(every("2", "bcdef") | {"f/moves.yaml": config_map("moves")} | broken)
    fleet.begin({"a/moves.yaml": None})
    fleet.deliver()
    if meanwhile == "paused":
        fleet.client.pause_repository("fleet")
        fleet.hub.pass_time(601)
    elif meanwhile == "removed":
        fleet.client.remove_repository("fleet")
    else:
        fleet.run_parts(fleet.parts())
    fleet.deliver()
    status = fleet.hub.status("a")
    assert (status.phase == "Pending", bool(status.held_removal)) == (False, meanwhile != "accepted")
    assert meanwhile == "accepted" or (not fleet.deleted and "moves" in fleet.east.resources("a"))


@pytest.mark.parametrize("meanwhile", ["removed", "accepted"])
def test_an_object_that_only_a_members_own_render_drops_stays_too(sqlite_hub, local_git, make_renderable, meanwhile):
    manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . | quote }}}}"
    names = '{{ range list "x" "y" "z" .Values.site }}\n---\n' + manifest
    source = {"helm": {"chart": "./chart", "values": {"site": "of-${MEMBER-CLUSTER-NAME}"}}}
    chart = {"a/chart/Chart.yaml": {"apiVersion": "v2", "name": "a", "version": "1.0.0"}}
    chart |= {"a/placement.yaml": placement("a", sources=[source]), "a/chart/templates/all.yaml": names + "\n{{ end }}"}
    # The trial is for the member whose name comes first.
    sqlite_hub.add_member("central"), sqlite_hub.add_member("east")
    make_renderable(sqlite_hub)
    fleet = following(sqlite_hub, local_git, chart | every("1", "bcdef"))
    fleet.settle(), sqlite_hub.converge()

    def is_placed():
        return any(each.digest for each in fleet.east.work("a").resources if each.name == "of-east")

    assert is_placed()
    dropped = names.replace("}}\n", '}}{{ if ne . "of-east" }}\n', 1) + "\n{{ end }}{{ end }}"
    fleet.begin(every("2", "bcdef") | {"f/moves.yaml": config_map("of-east")})
    fleet.begin({"a/chart/templates/all.yaml": dropped})
    if meanwhile == "removed":
        fleet.client.remove_repository("fleet")
    sqlite_hub.converge()
    assert bool(sqlite_hub.status("a").held_removal) == (meanwhile == "removed")
    assert is_placed() == (meanwhile == "removed")
    if meanwhile == "removed":
        fleet.client.confirm("a"), sqlite_hub.converge()
        assert not is_placed()
    assert not any(row.cut_short_at_revision for row in sqlite_hub.rows(PlacementRow) if row.name == "a")


def test_a_dependent_waits_for_a_change_to_its_dependency_that_is_unread(fleet):
    fleet.begin(every("2", "bcdef"))
    fleet.begin(app("a", "2", dependsOn=["f"]))
    fleet.deliver()
    assert fleet.hub.status("a").phase == "Pending"
    fleet.settle()
    assert fleet.values() == "222222"


def test_dependencies_can_be_turned_round_across_parts(fleet):
    fleet.push(app("f", dependsOn=["a"]))
    fleet.push(every("2") | app("a", "2", dependsOn=["f"]))
    assert (fleet.client.repository("fleet").state, fleet.values()) == ("Synced", "222222")


@pytest.mark.parametrize("by_id", [True, False])
def test_a_worker_that_comes_after_the_ref_has_moved_reads_no_other_commit_for_this_one(fleet, other_worker, by_id):
    check_out = checkouts.check_out

    def as_the_server_allows(git, url, head):
        if not by_id and COMMIT_ID.fullmatch(head.ref):
            raise GitError("Server does not allow request for unadvertised object")
        return check_out(git, url, head)

    shared = fleet.begin(every("2"))
    newer = fleet.remote.commit(every("3"))
    with mock.patch.object(checkouts, "check_out", as_the_server_allows):
        fleet.run_parts(fleet.parts(), other_worker)
    assert (fleet.settle().commit.id, fleet.values()) == ((shared, "222222") if by_id else (newer, "333333"))
    assert not list(fleet.client.events(type="SyncFailed"))


def test_a_worker_that_cannot_fetch_leaves_its_parts_to_the_last(fleet, other_worker):
    fleet.begin(every("2"))
    with mock.patch.object(checkouts, "check_out", side_effect=GitError("no route")):
        fleet.run_parts(fleet.parts()[:2], other_worker)
    assert (fleet.settle().state, fleet.values()) == ("Synced", "222222")

    fleet.begin({"a": None} | every("3", "bcdef"))
    with mock.patch.object(checkouts, "check_out", side_effect=GitError("no route")):
        fleet.run_parts(fleet.parts(), other_worker)
    assert ("no route" in fleet.settle().message, fleet.held(), fleet.values()) == (True, set(), "222222")


def test_commits_cannot_keep_a_sync_from_ending(fleet):
    fleet.begin(every("2"))
    second = fleet.begin(every("3"))
    fleet.hub.move_clock(parts.OVERTAKING_SECONDS + 1)
    third = fleet.begin(every("4"))
    fleet.run_parts(fleet.parts())
    repository = fleet.client.repository("fleet")
    assert (repository.commit.id, repository.syncs_requested - repository.syncs_finished) == (second, 1)
    assert (fleet.settle().commit.id, fleet.client.repository("fleet").syncs_finished) == (third, 3)


def test_a_placement_that_fails_its_batch_is_refused_alone(sqlite_hub, local_git, monkeypatch):
    monkeypatch.setattr(parts, "_PARTS", 1)
    fleet = following(sqlite_hub, local_git, every("1") | {"c/placement.yaml": placement("c", dependsOn=["c"])})
    assert [each.name for each in fleet.settle().placements if each.state == "Refused"] == ["c"]
    assert fleet.revisions() == dict.fromkeys("abdef", 1)
    audited = [each for each in fleet.client.audit() if each.action == "apply_placement"]
    assert sorted(each.detail.count("Revision 1") for each in audited) == [0, 1, 1, 1, 1, 1]


def test_a_new_placement_adds_few_statements_to_its_batch(sqlite_hub, local_git, monkeypatch):
    monkeypatch.setattr(parts, "_PARTS", 1)
    monkeypatch.setattr("hub.features.repositories.reader._BATCH_SECONDS", 600)
    fleet, counts, statements = following(sqlite_hub, local_git, app("first")), [], []
    fleet.settle()
    event.listen(
        sqlite_hub.database.engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2])
    )
    for names in ("abcd", "efghijkl"):
        fleet.begin(every("1", names))
        ids, before = fleet.parts(), len(statements)
        fleet.run_parts(ids)
        counts.append(len(statements) - before)
    assert len(sqlite_hub.rows(PlacementRow)) == 13
    assert counts[1] - counts[0] <= 4 * 14
