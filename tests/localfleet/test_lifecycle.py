"""The guards of `up` and `down`. A whole fleet goes up and down in tests/e2e/test_packaging.py."""

import sys

import pytest

from localfleet import LocalFleetError
from localfleet.home import Home, Layout, Run
from localfleet.lifecycle import start, stop
from localfleet.process import Process

pytestmark = pytest.mark.long


@pytest.fixture
def home(tmp_path):
    home = Home.at(tmp_path / "fleet")
    home.create()
    return home


@pytest.fixture
def sleeper(tmp_path):
    started = []

    def make(run_id):
        command = [sys.executable, "-uc", "import time; print('up'); time.sleep(120)"]
        process = Process(run_id, command, tmp_path / f"{run_id}.log", {"LOCALFLEET_RUN": run_id})
        started.append(process)
        process.start()
        process.wait_until(process.output)
        return process

    yield make
    for process in started:
        process.kill()


def test_down_ends_the_orphans_of_a_killed_supervisor_and_spares_a_reused_pid(home, sleeper):
    stranger, orphan = sleeper("another-run"), sleeper("this-run")
    home.save_run(Run(id="this-run", pids=[stranger.pid, orphan.pid]))

    assert stop(home, purge=False)

    orphan.wait_until(lambda: not orphan.running)
    assert stranger.running
    assert not stop(home, purge=False)


def test_a_folder_of_other_files_is_neither_taken_nor_purged(tmp_path):
    (tmp_path / "hub").mkdir()

    with pytest.raises(LocalFleetError, match="holds other files"):
        start(Home.at(tmp_path), 1, print)
    stop(Home.at(tmp_path), purge=True)

    assert [path.name for path in tmp_path.iterdir()] == ["hub"]


def test_purge_leaves_what_the_fleet_did_not_make(home):
    home.save_layout(Layout(member_ports={"member-1": None}))
    home.member_dir("member-1").mkdir()
    (home.path / "notes.txt").touch()

    stop(home, purge=True)

    assert [path.name for path in home.path.iterdir()] == ["notes.txt"]


def test_up_never_discards_a_member(home):
    home.save_layout(Layout(member_ports={"member-1": None, "member-2": None}))

    with pytest.raises(LocalFleetError, match=r"has 2 members.*down --purge"):
        start(home, 1, print)


def test_a_damaged_record_is_named(home):
    (home.path / "fleet.json").write_text("{")

    with pytest.raises(LocalFleetError, match=r"fleet\.json is damaged"):
        start(home, None, print)


def test_a_start_that_fails_names_the_program_and_leaves_nothing_running(home, tmp_path, monkeypatch):
    broken = tmp_path / "etcd"
    broken.write_text("#!/bin/sh\necho 'unsupported processor'\nexit 3\n")
    broken.chmod(0o755)
    monkeypatch.setenv("FLEETHUB_BIN_DIR", str(tmp_path))

    with pytest.raises(LocalFleetError, match=r"(?s)member-1 etcd exited with status 3.*unsupported processor"):
        start(home, 1, print)

    assert not stop(home, purge=False)
