"""The latest release's agent, command line and Python client against this version's hub, on a real member."""

import json

import pytest

import fleet_api
from tests.compatibility.released_hub import GATED, MEMBER, OVERRIDDEN, placement, shop, start_released_agent
from tests.support.fleet import Fleet
from tests.support.hub import config_map
from tests.support.waiting import eventually

# Every command and flag, as one line each.
LIST_FLAGS = """
import typer.main
from fleet_cli.main import app
from member_agent.main import app as agent
def show(name, command):
    print(name)
    for parameter in command.params:
        for flag in parameter.opts + parameter.secondary_opts:
            if flag.startswith("-"):
                print(name, flag)
    context = typer.Context(command)
    for each in getattr(command, "commands", []):
        show(f"{name} {each}", command.resolve_command(context, [each])[1])
show("fleethub", typer.main.get_command(app))
show("fleethub-agent", typer.main.get_command(agent))
"""
USE_THE_CLIENT = """
import json, os, fleet_api
with fleet_api.Client.from_context() as hub:
    manifests = json.loads(os.environ["MANIFESTS"])
    assert hub.diff("api", manifests, server=True).dry_runs[0].answered
    assert hub.apply("api", manifests, fleet_api.PlacementSpec()).status.revision == 1
    assert hub.apply("api", manifests, hub.placement("api").spec).result == "Unchanged"
    assert "api" in [each.metadata.name for each in hub.placements()]
    assert [each.number for each in hub.revisions("api")] == [1]
    assert hub.update_member("east", fleet_api.MemberPatch(labels={"zone": "a"})).labels["zone"] == "a"
    issued = hub.create_token(fleet_api.TokenRequest(name="reader"))
    try:
        fleet_api.Client(hub.url, issued.token).pause("api")
    except fleet_api.ApiError as error:
        print(error.status)
"""


@pytest.fixture(scope="module")
def release(latest_release):
    return latest_release


@pytest.fixture(scope="module")
def fleet(release, cluster, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        start_released_agent(release, fleet, cluster)
        yield fleet
        assert "Traceback" not in fleet.logs()


def test_the_released_command_line_takes_a_placement_through_its_life(release, fleet, cluster):
    def cli(*args, **options):
        return fleet.cli(*args, env=release.env, **options).stdout

    namespace = cluster.namespace()
    first, second = ([placement("shop", OVERRIDDEN | GATED), *shop(namespace, value)] for value in "12")
    cli("apply", "-f", "-", input=first)
    cli("approve", "shop", "all")
    cli("apply", "-f", "-", "--wait", "available", input=first)
    assert cluster.get("ConfigMap", "settings", namespace)["data"]["site"] == "east.prod"
    assert "The dry run passed" in cli("diff", "-f", "-", "--server", input=second, status=1)

    cli("apply", "-f", "-", input=[*second, config_map("broken", "1", namespace) | {"data": {"not a key": ""}}])
    fleet.client.approve("shop", "all")
    eventually(lambda: list(fleet.client.failures("shop")))
    assert "InvalidManifest" in cli("failures")
    assert "ConfigMap" in cli("status", "shop")
    cli("rollback", "shop", "--wait", "available")
    assert cluster.get("ConfigMap", "settings", namespace)["data"]["value"] == "1 é☃"
    for command, shown in [
        (["list"], "shop"),
        (["history", "shop"], "Available"),
        (["explain", "shop"], MEMBER),
        (["events", "shop"], "Approved"),
        (["member", "list"], "Ready"),
    ]:
        assert shown in cli(*command)

    cli("delete", "shop", "--wait")
    assert cluster.get("ConfigMap", "settings", namespace) is None


def test_the_released_python_client_places_and_the_released_agent_repairs_drift(release, fleet, cluster):
    placed = config_map("by-api", "1", cluster.namespace())
    env = {"FLEETHUB_URL": fleet.url, "FLEETHUB_TOKEN": fleet.token, "MANIFESTS": json.dumps([placed])}
    assert release.python(USE_THE_CLIENT, env) == "403\n"

    eventually(lambda: fleet.client.placement("api").status.phase == "Available")
    cluster.delete(placed)
    eventually(lambda: cluster.get(placed))


def test_no_released_command_flag_or_public_name_is_gone(release, capsys):
    released = set(release.python(LIST_FLAGS).splitlines())
    exec(LIST_FLAGS, {})
    assert "fleethub member add --manifest" in released
    assert released - set(capsys.readouterr().out.splitlines()) == set()
    for name in release.python("import fleet_api; print(*fleet_api.__all__)").split():
        assert name in fleet_api.__all__ and getattr(fleet_api, name)
