"""Placing, inspecting and controlling rollouts, against a real hub and a real member."""

import json
import signal
import subprocess

import httpx
import pytest
import yaml

from localfleet.process import Process
from localfleet.product import FLEETHUB
from tests.support.names import unique
from tests.support.waiting import eventually

GATED = {"stages": [{"name": "all", "beforeStageTasks": [{"type": "Approval"}]}]}


@pytest.fixture(scope="module", autouse=True)
def member(live_fleet, cluster):
    live_fleet.add_member(cluster, "one", {"env": "test"})


@pytest.fixture(scope="module")
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture
def name():
    return unique("shop")


@pytest.fixture
def shop(name, namespace):
    """The documents of a placement with one ConfigMap, on the real member."""

    def documents(*more, data=None, **spec):
        spec = {"defaultNamespace": namespace, "policy": {"placementType": "PickFixed", "clusterNames": ["one"]}} | spec
        return [
            {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": name}, "spec": spec},
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data or {"size": "1"}},
            *more,
        ]

    return documents


@pytest.fixture
def place(cli):
    return lambda documents, *flags, **options: cli(
        "apply", "-f", "-", "--wait", "available", *flags, input=documents, **options
    )


@pytest.fixture
def background(cli, tmp_path):
    started = []

    def start(*words):
        started.append(Process(words[0], [*FLEETHUB, *map(str, words)], tmp_path / f"{len(started)}.log", cli.env))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()


def test_apply_reports_what_it_did_and_skipped_and_delete_takes_it_away(cli, place, shop, name, namespace, cluster):
    generated = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt"}}

    first = place(shop(generated))

    assert first.stdout.splitlines() == [
        f"{name} created: revision 1, 1 object.",
        f"Revision 1 of {name} is available on 1 member.",
    ]
    assert f"Skipped ConfigMap {namespace}/kube-root-ca.crt" in first.stderr
    assert "one  Available" in first.stderr
    again = json.loads(place(shop(generated), "-o", "json").stdout)
    assert (again["result"], again["status"]["phase"], len(again["skipped"])) == ("Unchanged", "Available", 1)
    eventually(lambda: [name, "Available", "1", "1/1"] in [row.split()[:4] for row in cli("list").stdout.splitlines()])

    assert cli("delete", name, "--wait").stdout == f"{name} deleted.\n"
    assert not cluster.get("ConfigMap", name, namespace)
    assert name in cli("status", name, status=1).stderr


def test_delete_can_leave_the_objects(cli, place, shop, name, namespace, cluster):
    place(shop())
    assert "objects stay" in cli("delete", name, "--abandon", "--wait").stdout
    assert cluster.get("ConfigMap", name, namespace)


def test_json_output_is_the_apis_and_names_complete(cli, place, shop, name, live_fleet):
    place(shop())
    eventually(lambda: f"{name} Available" in " ".join(cli("list").stdout.split()))
    headers = {"Authorization": f"Bearer {live_fleet.token}"}
    for words, path in ((["status", name], ""), (["history", name], "/revisions"), (["resources", name], "/resources")):
        url = f"{live_fleet.url}/api/v1/placements/{name}{path}"
        # A task may still change something between the two reads.
        eventually(lambda w=words, u=url: cli.json(*w) == httpx.get(u, headers=headers, trust_env=False).json())
    for line, expected in ((f"status {name[:-1]}", name), (f"render {name} --member on", "one")):
        env = {"_FLEETHUB_COMPLETE": "complete_bash", "COMP_WORDS": f"fleethub {line}"}
        assert cli(env=env | {"COMP_CWORD": str(len(line.split()))}).stdout.split() == [expected]


def test_a_wait_ends_at_a_permanent_failure_with_its_cause_and_remedy(cli, place, shop, name):
    place(shop())

    failed = place(shop(data={"not a key": "1"}), status=1)

    assert "no retry can fix" in failed.stderr
    view = cli("resource", name, f"configmap/{name}").stdout
    for shown in (failed.stdout, cli("status", name).stdout, cli("failures", name).stdout, view):
        assert all(part in shown for part in ("InvalidManifest", "not a key", "Correct the named field"))
    assert cli("status", name).stdout.count("a valid config key") == 1
    assert '/data/not a key: (absent) -> "1"' in view
    applied = cli("resource", name, f"ConfigMap/{name}", "--show", "last-applied").stdout
    assert yaml.safe_load(applied)["data"] == {"size": "1"}
    assert "InvalidManifest" in cli("resources", name, "--failed").stdout
    assert "Trying again" in cli("retry", name).stdout

    assert "revision 3 restores revision 1" in cli("rollback", name, "--wait", "available").stdout
    assert "Nothing has failed" in cli("failures", name).stderr
    assert "Rollback to revision 1" in cli("history", name).stdout
    assert '/data/size: "1" -> (absent)' in cli("history", name, "--revision", "2").stdout


def test_a_mistyped_filter_is_not_taken_for_good_news(cli):
    assert "no-such" in cli("failures", "no-such", status=1).stderr
    assert "no-such" in cli("failures", "--member", "no-such", status=1).stderr
    assert "did you mean QuotaExceeded" in cli("failures", "--reason", "quotaexceded", status=2).stderr
    assert "--all" in cli("retry", status=2).stderr


def test_a_placement_that_selects_no_member_has_not_succeeded(cli, place, shop, name):
    result = place(shop(policy={}), "-l", "env=nowhere", status=1)
    assert "selects no member" in result.stderr
    assert f"fleethub explain {name}" in result.stdout
    [line] = [line for line in cli("explain", name).stdout.splitlines() if line.startswith("one ")]
    assert line.split()[1] == "no"
    assert "env" in line


def test_diff_exits_as_kubectl_does_and_hides_secrets(cli, place, shop, name):
    def secret(value):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}}

    before = shop(secret("old"), data={"app.conf": "a\nb\nc\n"})
    assert "2 to create" in cli("diff", "-f", "-", input=before, status=1).stdout
    place(before)
    assert cli("diff", "-f", "-", input=before).stdout == ""

    after = shop(secret("new"), data={"app.conf": "a\nB\nc\n"})
    shown = cli("diff", "-f", "-", "--server", input=after, status=1).stdout
    lines = [line.strip() for line in shown.splitlines()]
    assert {"-b", "+B", '/data/key: "(hidden)" -> "(hidden)"', "The dry run passed on one."} <= set(lines)
    assert "InvalidManifest" in cli("diff", "-f", "-", "--server", input=shop(data={"a b": ""}), status=2).stdout
    assert "b2xk" not in cli("render", name, "--member", "one").stdout
    assert "b2xk" in cli("render", name, "--member", "one", "--show-secrets").stdout


def test_a_wait_names_the_approval_or_the_pause_that_holds_it(cli, place, shop, name):
    cli("apply", "-f", "-", input=shop(strategy=GATED))
    eventually(lambda: f"fleethub approve {name} all" in cli("status", name).stdout)
    waited = place(shop(strategy=GATED), "--timeout", "0.1", status=1).stderr
    assert "Timed out after 0.1s. Waiting for approval of stage all" in waited

    cli("pause", name)
    cli("approve", name, "all")
    eventually(lambda: f"fleethub resume {name}" in place(shop(strategy=GATED), "--timeout", "0.1", status=1).stderr)
    cli("resume", name)
    place(shop(strategy=GATED))


def test_waits_and_watches_ride_out_a_restart_of_the_hub(cli, shop, name, background, live_fleet, tmp_path):
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump_all(shop(strategy=GATED)))
    waiter = background("apply", "-f", tmp_path / "shop.yaml", "--wait", "applied")
    eventually(lambda: "Waiting for approval" in waiter.output())
    watcher, follower = background("status", name, "--watch"), background("events", name, "--follow", "-o", "json")
    eventually(lambda: "AwaitingApproval" in watcher.output() and follower.output())

    live_fleet.hubs[0].kill()
    eventually(lambda: "Trying again" in waiter.output())
    live_fleet.hubs[0].start()
    live_fleet.wait_ready()
    cli("approve", name, "all")

    eventually(lambda: f"Revision 1 of {name} is applied on 1 member." in waiter.output())
    eventually(lambda: f"{name}  Available" in watcher.output())

    def followed():
        return [json.loads(line) for line in follower.output().splitlines() if line.endswith("}")]

    eventually(lambda: followed() == cli.json("events", name)["items"][::-1])


def test_ctrl_c_ends_a_wait_quietly(cli, shop, tmp_path):
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump_all(shop(strategy=GATED)))
    command = [*FLEETHUB, "apply", "-f", tmp_path / "shop.yaml", "--wait", "applied", "--timeout", "60"]
    # A shell that runs the tests in the background has them ignore the signal, and children inherit that.
    with subprocess.Popen(
        command,
        env=cli.env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "Waiting for approval" in line)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "The hub carries on" in rest
    assert "Traceback" not in rest


def test_helms_keep_is_honoured_in_a_plain_manifest(cli, place, shop, name, cluster, namespace):
    metadata = {"name": f"{name}-kept", "annotations": {"helm.sh/resource-policy": "keep"}}
    place(shop({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))

    cli("delete", name, "--wait")

    assert cluster.get("ConfigMap", f"{name}-kept", namespace)
    assert cluster.get("ConfigMap", name, namespace) is None
    assert "helm.sh/resource-policy" in cli("events", name, "--type", "Released").stdout
