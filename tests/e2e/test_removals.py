"""Slips, and what keeps them from deleting anything, through the command line and on real members."""

import json
import os
import pty
import subprocess

import pytest

from localfleet.product import FLEETHUB
from tests.member_agent.objects import job
from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet
from tests.support.hub import config_map
from tests.support.names import unique
from tests.support.waiting import eventually

ENVS = {"member-1": "canary", "member-2": "prod"}
EDGE = {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"tier": "edge"}}}]}
OVERRIDE = {
    "resourceSelectors": [{"kind": "ConfigMap"}],
    "overrideRules": [{"clusterSelector": EDGE, "overrideType": "Delete"}],
}


@pytest.fixture(scope="module")
def members(clusters):
    return dict(zip(ENVS, clusters(2), strict=True))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, members):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        for name, cluster in members.items():
            fleet.add_member(cluster, name, {"env": ENVS[name]}, wait=False)
        fleet.wait_joined()
        yield fleet


def documents(name, confirm):
    spec = {"overrides": [OVERRIDE], "strategy": {"deleteStrategy": {"confirm": confirm}}}
    placement = {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": name}, "spec": spec}
    return [placement, *(config_map(f"{name}-{number}") for number in range(4))]


def uids(members, name):
    return {
        (member, each["metadata"]["name"]): each["metadata"]["uid"]
        for member, cluster in members.items()
        for each in cluster.list("ConfigMap", "default")
        if each["metadata"]["name"].startswith(name)
    }


def test_no_slip_deletes_anything_until_it_is_confirmed(fleet, members):
    cli, name = CommandLine(fleet), unique("shop")
    whole = documents(name, "Large")

    def apply(input, *flags):
        return cli("apply", "-f", "-", "--wait", "available", *flags, input=input).stdout

    def settled(held_count):
        status = fleet.client.placement(name).status
        return (
            status.phase == "Available"
            and (status.held_removal.object_count if status.held_removal else 0) == held_count
        )

    apply(whole)
    before = uids(members, name)
    slips = (
        (lambda: apply(whole, "-l", "env=canary"), 4, "now selects 1 member, was 2: it loses member-2"),
        (lambda: cli("member", "label", "member-2", "tier=edge").stdout, 4, "4 of its 8 objects from member-2"),
        (lambda: apply(whole[:2]), 6, "6 of its 8 objects from member-1, member-2"),
    )
    for slip, count, said in slips:
        output = slip()
        assert said in output
        assert f"once you run: fleethub confirm {name}" in output
        eventually(lambda count=count: settled(count))
        assert f"- ConfigMap default/{name}-3" in cli("status", name).stdout
        assert uids(members, name) == before
        cli("member", "label", "member-2", "tier-")
        apply(whole)
        eventually(lambda: settled(0))
        assert uids(members, name) == before

    cli("apply", "-f", "-", input=whole[:2])
    assert "will lose 6 of its 8 objects" in cli("confirm", name).stdout
    kept = {key: uid for key, uid in before.items() if key[1] == f"{name}-0"}
    eventually(lambda: uids(members, name) == kept)
    assert "No removal" in cli("confirm", name, status=1).stderr


def on_a_terminal(fleet, *args, typed):
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    env = os.environ | CommandLine(fleet).env | {"NO_COLOR": "1"}
    try:
        status = subprocess.run([*FLEETHUB, *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env, timeout=60)
        os.write(theirs, b".")
        return status.returncode, os.read(ours, 65536).decode()
    finally:
        os.close(ours), os.close(theirs)


def test_a_terminal_is_asked_before_a_large_removal_and_a_pipeline_never(fleet, members, tmp_path):
    cli, name = CommandLine(fleet), unique("shop")
    whole = documents(name, "Never")
    cli("apply", "-f", "-", input=whole[:2])
    cli("apply", "-f", "-", "--wait", "applied", input=whole)
    (short := tmp_path / "short.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": whole[:2]}))

    for command in (("apply", "-f", short), ("rollback", name), ("member", "label", "member-2", "tier=edge")):
        status, output = on_a_terminal(fleet, *command, typed="n\n")
        assert (status, "Go on? [y/N]" in output, "Nothing was changed" in output) == (1, True, True), output
    assert (fleet.client.placement(name).status.revision, fleet.client.member("member-2").labels) == (
        2,
        {"env": "prod"},
    )

    assert on_a_terminal(fleet, "apply", "-f", short, typed="y\n")[0] == 0
    eventually(lambda: len(uids(members, name)) == 2)
    cli("rollback", name, "--wait", "applied")
    status, output = on_a_terminal(fleet, "rollback", name, "--yes", typed="")
    assert (status, "Go on?" in output, "will lose 6 of its 8 objects" in output) == (0, False, True), output


def test_the_choice_of_members_has_history_and_comes_back(fleet, members):
    cli, name = CommandLine(fleet), unique("shop")
    cli("apply", "-f", "-", "-l", "env=canary", "--wait", "applied", input=documents(name, "Never"))
    forgot = cli("apply", "-f", "-", "--wait", "applied", input=documents(name, "Never"))
    assert f"{name} now selects 2 members, was 1" in forgot.stdout
    assert "PickAll where env in (canary)  1 member: member-1" in cli("history", name).stdout
    assert "is at revision 1, not 7" in cli("rollback", name, "--with-policy", "--revision", 7, status=1).stderr
    assert "will lose 4 of its 8 objects from member-2" in cli("rollback", name, "--with-policy").stdout
    eventually(lambda: {member for member, _ in uids(members, name)} == {"member-1"})


def test_with_no_setting_a_pipeline_loses_nothing_to_a_slip_and_routine_changes_wait_for_nobody(
    fleet, members, tmp_path
):
    cli, name = CommandLine(fleet), unique("shop")
    cli("member", "label", "member-2", "tier-")
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}

    def objects(*names):
        return [namespace, *({**config_map(""), "metadata": {"name": f"{name}-{each}"}} for each in names)]

    def apply(input, *flags):
        return cli("apply", name, "-f", "-", "--wait", "available", *flags, input=input).stdout

    def placed():
        listed = ((member, cluster.list("ConfigMap", name)) for member, cluster in members.items())
        found = ((member, each["metadata"]) for member, maps in listed for each in maps)
        return {(member, each["name"][-1]): each["uid"] for member, each in found if each["name"].startswith(name)}

    apply(objects(*"abcde"), "-n", name)
    before = placed()
    for flags in (["-n", name, "-l", "env=canary"], []):
        assert f"once you run: fleethub confirm {name}" in apply(objects(*"abcde"), *flags)
        assert fleet.client.placement(name).status.held_removal and placed() == before
    # Going back takes the strays out of the default namespace, which is large too.
    assert f"- ConfigMap default/{name}-a" in apply(objects(*"abcde"), "-n", name, "--yes")
    eventually(lambda: not uids(members, name))
    assert placed() == before

    for names in ("awxyz", "awxy"):
        assert "fleethub confirm" not in apply(objects(*names), "-n", name)
        eventually(lambda names=names: {each for _, each in placed()} == set(names))

    (short := tmp_path / "short.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects("a")})
    )
    status, output = on_a_terminal(fleet, "apply", name, "-f", short, "-n", name, typed="y\n")
    assert (status, f"- ConfigMap {name}/{name}-w" in output, "fleethub confirm" in output) == (0, True, False), output
    eventually(lambda: {each for _, each in placed()} == {"a"})

    cli("delete", name, "--wait")
    assert placed() == {}


def test_yes_confirms_the_removal_that_a_relabel_causes(fleet, members):
    cli, name = CommandLine(fleet), unique("shop")
    cli("member", "label", "member-2", "tier-")
    cli("apply", "-f", "-", "--wait", "applied", input=documents(name, None))
    assert f"- ConfigMap default/{name}-3" in cli("member", "label", "member-2", "tier=edge", "--yes").stdout
    eventually(lambda: {member for member, _ in uids(members, name)} == {"member-1"})
    cli("member", "label", "member-2", "tier-")


def test_a_terminal_is_asked_before_a_failed_job_runs_again(fleet, members):
    name = unique("job")
    fleet.client.apply(name, [job("default", name, image="fleethub.invalid/crash", backoffLimit=0)])
    eventually(lambda: len(list(fleet.client.failure_instances(name, reason="JobFailed"))) == len(members))

    status, output = on_a_terminal(fleet, "retry", name, "--skip-delete-hooks", typed="n\n")
    assert (status, f"default/{name}" in output, "Nothing was changed" in output) == (1, True, True), output
    status, output = on_a_terminal(fleet, "retry", name, "--member", "member-1", typed="y\n")
    assert (status, "including 1 failed Job" in output) == (0, True), output
