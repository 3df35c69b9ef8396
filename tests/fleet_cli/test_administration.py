"""Members, tokens, signing in and delivery, against a real hub."""

import json

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fleet_api.models.operations import Delivery
from localfleet.credentials import Credentials
from tests.support.command_line import run_cli
from tests.support.names import unique


@pytest.fixture
def name():
    return unique("new")


def test_a_member_is_added_changed_and_removed(cli, name):
    [token] = cli("member", "add", name, "--label", "env=spare", "--label", "spot=yes", "--taint", "old").stdout.split()
    assert token != cli.json("member", "token", name)["token"]

    cli("member", "label", name, "spot-", "note=[bold]\x1b[2J")
    cli("member", "taint", name, "gpu=true:NoSchedule", "old-")
    cli("member", "cordon", name)

    _, row = cli("member", "list", "-l", "env=spare,note").stdout.splitlines()
    assert row.split()[:2] == [name, "NotJoined,Cordoned"]
    assert row.split()[-2:] == ["gpu=true:NoSchedule", r"env=spare,note=[bold]\x1b[2J"]
    assert f"{name} is drained" in cli("member", "drain", name, "--wait").stdout
    member = cli.json("member", "uncordon", name)
    assert not (member["cordoned"] or member["draining"])
    assert f"fleethub member token {name}" in cli("member", "show", name).stdout
    assert "takes its place" in cli("member", "rejoin", name).stdout
    cli("member", "remove", name, "--delete-workloads", "--wait")
    assert name in cli("member", "show", name, status=1).stderr


def test_an_install_is_only_yaml_and_carries_no_private_key(cli, name, tmp_path):
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(*encoding)
    (tmp_path / "ca.pem").write_bytes(key + Credentials(tmp_path / "pki", ["localhost"]).ca_certificate.read_bytes())
    flags = ["--hub-url", "https://hub.example.com", "--image", "fleethub:own", "--ca-file", tmp_path / "ca.pem"]

    result = cli("member", "add", name, "--manifest", "--ttl", "10m", *flags)

    objects = {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["args"][0]) == ("fleethub:own", "--hub=https://hub.example.com")
    assert objects["ConfigMap"]["data"]["ca.crt"].startswith("-----BEGIN CERTIFICATE")
    assert "PRIVATE KEY" not in result.stdout
    assert "works once" in result.stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--label", "env"], 2, "such as env=prod"),
        (["--label", "a=b,c=d"], 2, "several labels"),
        (["--taint", "gpu:NoExecute"], 2, "NoSchedule"),
        (["--image", "x"], 2, "need --manifest"),
        (["--manifest", "--hub-url", "hub.example.com"], 2, "not an address"),
        (["--manifest", "--ca-file", __file__], 1, "no PEM certificate"),
        (["--manifest", "--ttl", "0"], 2, "greater than"),
    ],
)
def test_a_refused_add_registers_nothing(flags, status, cause, cli, name):
    assert cause in cli("member", "add", name, *flags, status=status).stderr
    cli("member", "show", name, status=1)


def test_a_token_is_created_rotated_and_revoked(cli, name):
    limits = ["--placement", "shop-*,web", "--namespace", "shop"]
    first = cli("token", "create", name, "--role", "deployer", *limits, "--ttl", "90d").stdout.strip()
    [row] = [line for line in cli("token", "list").stdout.splitlines() if line.startswith(name)]
    assert "placements shop-*,web; namespaces shop" in row
    assert "never" not in row

    second = cli("token", "rotate", name, "--grace", "1h").stdout.strip()
    for token in (first, second):
        cli("list", env={"FLEETHUB_TOKEN": token})
    cli("token", "revoke", name)
    for token in (first, second):
        cli("list", env={"FLEETHUB_TOKEN": token}, status=1)
    assert "only a deployer" in cli("token", "create", name, *limits, status=2).stderr


@pytest.mark.parametrize("saved_as", ["{}\n", "\ufeff{}\r\n"])
def test_login_saves_only_a_token_that_works_and_keeps_the_one_before(saved_as, cli, name, live_fleet, tmp_path):
    viewer = cli("token", "create", name).stdout.strip()
    run_cli("login", live_fleet.url, "--token", "wrong", status=1)
    assert not (tmp_path / "context.json").exists()

    run_cli("login", live_fleet.url, "--token", live_fleet.token)
    assert f"as {name} (viewer)" in run_cli("login", f"{live_fleet.url}/", input=saved_as.format(viewer)).stdout

    run_cli("member", "list")
    run_cli("member", "add", name, status=1)
    assert json.loads((tmp_path / "context.previous.json").read_text())["token"] == live_fleet.token


@pytest.mark.parametrize("words", ["status \udcff", "approve a \udcff", "events \udcff", f"rollback a --to {10**30}"])
def test_an_argument_that_cannot_be_sent_gets_a_message(words, cli):
    assert cli(*words.split(), status=1).stderr.startswith("error: ")


def test_delivery_is_running_on_a_hub_that_was_never_restored(cli):
    assert cli("delivery", "status").stdout.startswith("Delivery is running")
    assert cli("delivery", "resume").stdout.startswith("Delivery is running")


def test_a_paused_delivery_shows_what_resuming_would_do(cli, monkeypatch):
    change = {"placement": "shop", "action": "Prune", "kind": "Service", "namespace": "shop", "name": "web"}
    surveyed = {"surveyedAt": "2030-01-01T00:00:00Z", "changes": [change], "orphans": [{"kind": "Job", "name": "old"}]}
    members = [{"clusterName": "a", **surveyed}, {"clusterName": "b"}]
    reply = Delivery.model_validate({"epoch": 2, "paused": "Restored.", "members": members})
    monkeypatch.setattr("fleet_api.client.Client.delivery", lambda _: reply)

    shown = cli("delivery", "status").stdout

    for part in ("paused", "- Service shop/web (shop)", "Job old", "has not yet said", "fleethub delivery resume"):
        assert part in shown
