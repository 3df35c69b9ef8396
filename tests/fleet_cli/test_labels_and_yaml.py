"""kubectl's habits: -o yaml, -l, and several names to delete."""

import pytest
import yaml

from tests.support.endpoint import Endpoint
from tests.support.hub import config_map
from tests.support.waiting import eventually


def place(cli, name, **labels):
    placement = {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": name, "labels": labels}}
    return cli.json("apply", "-f", "-", input=[placement, config_map(name)])


def test_labels_select_placements_and_changing_them_makes_no_revision(cli):
    place(cli, "one", team="web", tier=1), place(cli, "two", team="data")
    listed = cli.json("list", "-l", "team=web", "-l", "tier=1")["items"]
    assert [each["metadata"]["labels"] for each in listed] == [{"team": "web", "tier": "1"}]
    assert {each["placement"] for each in cli.json("events", "-l", "team=data")["items"]} == {"two"}
    assert "No failure matches" in cli("failures", "-l", "team=web").stderr
    assert place(cli, "two", team="web")["status"]["revision"] == 1
    assert len(cli.json("list", "-l", "team=web")["items"]) == 2

    result = cli("delete", "one", "missing", "two", "--wait", status=1)
    assert result.stdout == "one deleted.\ntwo deleted.\n" and "no placement named missing" in result.stderr


@pytest.mark.parametrize("words", [["history", "yes"], ["token", "list"], ["find"], ["evidence", "yes"]])
def test_yaml_holds_what_json_does(cli, words):
    place(cli, "yes")
    eventually(lambda: yaml.safe_load(cli(*words, "-o", "yaml").stdout) == cli.json(*words))


def test_the_hubs_own_worker_tells_a_channel(cli):
    with Endpoint() as chat:
        cli("notify", "add", "ops", "--slack", f"{chat.url}/token", "--placement", "told")
        for value in "12":
            cli("apply", "told", "-f", "-", input=[config_map("told", value)])
        cli("rollback", "told")
        assert "told was rolled back" in eventually(lambda: chat.calls)[0]["text"]
        assert "token" not in cli("notify", "list").output
        cli("notify", "remove", "ops")
