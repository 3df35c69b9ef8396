"""The scheduling and override examples, on three real members labelled as the local fleet's are."""

import contextlib
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fleet_api.models.members import MemberPatch
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
LABELS = {
    "member-1": {"env": "canary", "region": "west"},
    "member-2": {"env": "prod", "region": "east"},
    "member-3": {"env": "prod", "region": "north"},
}


@pytest.fixture(scope="module")
def members(clusters):
    return dict(zip(LABELS, clusters(3), strict=True))


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory, members):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        for name, cluster in members.items():
            fleet.add_member(cluster, name, LABELS[name], wait=False)
        fleet.wait_joined()
        yield fleet


@pytest.fixture
def fleet(running_fleet):
    client = running_fleet.client
    eventually(lambda: all(member.state == "Ready" and member.properties for member in client.members()))
    yield running_fleet
    for placement in list(client.placements()):
        client.delete(placement.metadata.name)
    for name, labels in LABELS.items():
        client.update_member(name, MemberPatch(labels=labels, remove_taints=["gpu", "maintenance"], cordoned=False))
    eventually(lambda: not list(client.placements()))


def place(fleet, example):
    fleet.cli("apply", "-f", EXAMPLES / example, "--wait", "available", "--timeout", "90")


def copies(members, example):
    """The example's Deployment on each member that has it."""
    return {name: web for name, cluster in members.items() if (web := cluster.get("Deployment", "web", example))}


def replicas(members, example):
    return {name: web["spec"]["replicas"] for name, web in copies(members, example).items()}


def states(fleet, example):
    return {binding.cluster_name: binding.state for binding in fleet.client.bindings(example)}


def reasons(fleet, example):
    return {each["clusterName"]: each["reason"] for each in fleet.json("explain", example)["members"]}


def wait_until_stuck(fleet, example, heir, *, behind):
    """Until the hub knows that the heir's pods cannot run, and that the old copy is as it was."""
    eventually(lambda: states(fleet, example).items() >= {heir: "Failed", behind: "Available"}.items())
    assert "until a replacement is available" in fleet.client.placement(example).status.rollout.message


@contextlib.contextmanager
def pods_pending(*clusters):
    def set_unschedulable(value):
        for cluster in clusters:
            for node in cluster.list("Node"):
                cluster.patch("Node", node["metadata"]["name"], None, {"spec": {"unschedulable": value}})

    set_unschedulable(True)
    try:
        yield
    finally:
        set_unschedulable(None)


def test_spread_puts_one_copy_in_each_domain(fleet, members):
    place(fleet, "spread")
    holders = copies(members, "spread")
    assert sorted(LABELS[name]["env"] for name in holders) == ["canary", "prod"]
    assert {name for name, reason in reasons(fleet, "spread").items() if reason == "Picked"} == holders.keys()


def test_a_taint_keeps_a_placement_off_until_it_is_removed(fleet, members):
    fleet.cli("member", "taint", "member-2", "gpu=a100")
    fleet.cli("member", "taint", "member-3", "maintenance")
    place(fleet, "taints")
    assert copies(members, "taints").keys() == {"member-1", "member-2"}
    assert reasons(fleet, "taints")["member-3"] == "Taint"

    fleet.cli("member", "taint", "member-3", "maintenance-")
    eventually(lambda: len(copies(members, "taints")) == 3)


def sites(members):
    return {
        name: web["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]
        for name, web in copies(members, "overrides").items()
    }


def test_each_member_gets_its_own_overrides_and_keeps_them_when_a_rule_fails(fleet, members, tmp_path):
    place(fleet, "overrides")
    assert sites(members) == {"member-1": "member-1.west", "member-2": "member-2.east", "member-3": "member-3.north"}
    assert replicas(members, "overrides") == {"member-1": 1, "member-2": 3, "member-3": 3}
    assert [name for name, cluster in members.items() if cluster.get("ConfigMap", "debug", "overrides")] == ["member-1"]
    assert "value: member-2.east" in fleet.cli("render", "overrides", "--member", "member-2").stdout

    # The next revision needs a label that member-3 lacks.
    for name in ("member-1", "member-2"):
        fleet.client.update_member(name, MemberPatch(labels={"rack": "r1"}))
    placement = shutil.copytree(EXAMPLES / "overrides", tmp_path / "overrides") / "placement.yaml"
    placement.write_text(placement.read_text().replace("KEY-region", "KEY-rack"))
    mark = members["member-3"].audit_mark()
    failed = fleet.cli("apply", "-f", placement.parent, "--wait", "applied", "--timeout", "90", status=1)

    assert "the member has no label rack" in failed.stdout + failed.stderr
    overridden = fleet.client.placement("overrides").status.condition("Overridden")
    assert overridden.status == "False"
    for part in ("member-3", "overrides[0].overrideRules[0] (web)", "Deployment overrides/web"):
        assert part in overridden.message
    assert sites(members)["member-3"] == "member-3.north"
    assert not [write for write in members["member-3"].writes(since=mark) if write.namespace == "overrides"]

    fleet.client.update_member("member-3", MemberPatch(labels={"rack": "r2"}))
    eventually(lambda: list(sites(members).values()) == ["member-1.r1", "member-2.r1", "member-3.r2"])


def test_replicas_are_split_by_weight_and_again_when_a_member_leaves(fleet, members):
    place(fleet, "replica-split")
    assert replicas(members, "replica-split") == {"member-1": 2, "member-2": 4, "member-3": 4}

    with pods_pending(members["member-2"], members["member-3"]):
        fleet.client.update_member("member-1", MemberPatch(draining=True))
        eventually(lambda: replicas(members, "replica-split") == {"member-1": 2, "member-2": 5, "member-3": 5})
        wait_until_stuck(fleet, "replica-split", "member-2", behind="member-1")
        assert replicas(members, "replica-split").get("member-1") == 2
    eventually(lambda: replicas(members, "replica-split") == {"member-2": 5, "member-3": 5})


def test_a_drain_removes_the_old_copy_only_when_its_replacement_is_available(fleet, members):
    place(fleet, "pick-n")
    assert copies(members, "pick-n").keys() == {"member-1"}

    with pods_pending(members["member-2"], members["member-3"]):
        fleet.cli("member", "drain", "member-1")
        (heir,) = eventually(lambda: copies(members, "pick-n").keys() - {"member-1"})
        wait_until_stuck(fleet, "pick-n", heir, behind="member-1")
        assert reasons(fleet, "pick-n")["member-1"] == "Draining"
        assert copies(members, "pick-n").keys() == {"member-1", heir}

    fleet.cli("member", "drain", "member-1", "--wait", "--timeout", "90")
    assert copies(members, "pick-n").keys() == {heir}
    assert copies(members, "pick-n")[heir]["status"]["availableReplicas"] == 1


def test_a_silent_member_is_replaced_and_gives_up_its_copy_when_that_is_safe(fleet, members):
    # Only this last test has a short lease, under which a busy machine can make any member silent for a moment.
    fleet.env["FLEETHUB_LEASE_SECONDS"] = "6"
    fleet.hubs[0].restart()
    fleet.wait_ready()
    fleet.wait_joined(since=datetime.now(UTC))
    place(fleet, "failover")
    (lost,) = copies(members, "failover")

    with pods_pending(*(cluster for name, cluster in members.items() if name != lost)):
        fleet.agents[lost].kill()
        try:
            (heir,) = eventually(lambda: copies(members, "failover").keys() - {lost})
            assert reasons(fleet, "failover")[lost] == "Silent"
        finally:
            fleet.agents[lost].start()
        eventually(lambda: fleet.client.member(lost).state == "Ready")
        wait_until_stuck(fleet, "failover", heir, behind=lost)
        assert reasons(fleet, "failover")[lost] == "NotNeeded"
        assert copies(members, "failover").keys() == {lost, heir}

    eventually(lambda: states(fleet, "failover") == {heir: "Available"})
    assert copies(members, "failover").keys() == {heir}
