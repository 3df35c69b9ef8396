"""A member's API server stops under a running agent."""

import httpx

from tests.support.command_line import CommandLine
from tests.support.hub import config_map
from tests.support.names import unique
from tests.support.waiting import eventually


def test_the_member_goes_unknown_with_the_cause_fails_over_and_recovers(make_fleet, fresh_cluster, cluster):
    fleet = make_fleet(env={"FLEETHUB_LEASE_SECONDS": "9"})
    cli, doomed = CommandLine(fleet), fresh_cluster(controllers=False)
    fleet.add_member(doomed, "east")
    fixed, movable = unique("fixed"), unique("movable")
    spec = {"policy": {"placementType": "PickN", "numberOfClusters": 1}, "failover": {"afterSeconds": 0}}
    placement = {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": movable}, "spec": spec}
    cli("apply", fixed, "-f", "-", "--member", "east", "--wait", "available", input=[config_map(fixed)])
    cli("apply", "-f", "-", "--wait", "available", input=[placement, config_map(movable)])
    fleet.add_member(cluster, "west")

    doomed.stop_api_server()
    member = eventually(lambda: (found := fleet.client.member("east")).api_server_down and found, timeout=90)
    cause = "its agent cannot use the API server"
    status = fleet.client.placement(fixed).status
    assert (member.conditions[0].status, status.phase, status.condition("Available").status) == ("Unknown",) * 3
    pages = [
        httpx.get(f"{fleet.url}{path}", headers={"Authorization": f"Bearer {fleet.token}"}).text
        for path in ("/members/east", f"/placements/{fixed}")
    ]
    printed = [cli(*words).stdout for words in (("member", "list"), ("member", "show", "east"), ("status", fixed))]
    for text in (*pages, *printed):
        assert "Unknown" in text
        assert cause in text
    eventually(lambda: cluster.get("ConfigMap", movable, "default"))

    doomed.start_api_server()
    eventually(lambda: fleet.client.placement(fixed).status.phase == "Available")
    eventually(lambda: [each.cluster_name for each in fleet.client.bindings(movable)] == ["west"])
    assert doomed.get("ConfigMap", movable, "default") is None
    assert doomed.get("ConfigMap", fixed, "default")
