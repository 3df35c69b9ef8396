from datetime import UTC, datetime, timedelta

import pytest

from fleet_api.models.members import MemberRequest
from tests.support.hub import config_map
from tests.support.names import unique
from tests.support.waiting import eventually


def test_diff_status_and_wait_explain_a_freeze_and_an_admin_lets_a_revision_through(cli, live_fleet):
    name = unique("frozen")
    live_fleet.client.add_member(MemberRequest(name=name, labels={name: "yes"}))
    added = cli("freeze", "add", name, "-l", name, "--until", "2090-01-06T09:00+01:00", "--reason", "Winter sale")
    assert "freezes 1 member until 2090-01-06T08:00:00Z" in added.stdout

    words, given = [name, "-f", "-", "--member", name], [config_map(name)]
    assert f"reach {name} at 2090-01-06T08:00:00Z at the earliest" in cli("diff", *words, input=given, status=1).stdout
    cli("apply", *words, input=given)
    eventually(lambda: f"fleethub freeze allow {name} {name}" in cli("status", name).stdout)
    waited = cli("apply", *words, "--wait", "applied", "--timeout", "0.1", input=given, status=1)
    assert "Waiting for a freeze" in waited.stderr and f"held by the freeze {name}" in cli("list").stdout

    cli("freeze", "allow", name, name, "--revision", "1", "--reason", "Fixes the basket")
    eventually(lambda: cli.json("status", name)["status"]["members"][0]["revision"] == 1)
    assert "Fixes the basket" in cli("freeze", "list").stdout
    cli("freeze", "remove", name), cli("delete", name), cli("member", "remove", name)


def test_the_end_of_a_freeze_is_a_time_or_a_duration_in_the_future(cli):
    words = "freeze", "add", unique("freeze"), "-l", "no=member", "--reason", "A test", "--until"
    assert "not a time such as" in cli(*words, "01/02/2090", status=2).stderr
    assert "must be in the future" in cli(*words, "2020-01-01", status=1).stderr
    until = datetime.fromisoformat(cli.json(*words, "36h")["until"])
    assert timedelta(hours=35) < until - datetime.now(UTC) <= timedelta(hours=36)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xef\xbb\xbfhunter2\r\n", None),
        (b"", "token alone"),
        (b"Bearer hunter2", "token alone"),
        ("hunter2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_token_file_is_read_as_people_save_it_and_never_shown(cli, tmp_path, content, cause):
    (file := tmp_path / "token").write_bytes(content)
    words = "endpoint", "add", unique("endpoint"), "--webhook", "https://judge.invalid/hunter2", "--token-file", file
    shown = cli(*words, status=1 if cause else 0).output
    assert (cause or "at https://judge.invalid.") in shown
    assert "hunter2" not in shown + cli("endpoint", "list", "-o", "json").stdout
