"""What goes through the environment's proxy, and what does not. Only the proxy knows the name hub.test."""

import os

import pytest
import yaml

from fleet_api.client import Client
from localfleet.credentials import Credentials
from localfleet.product import token_works
from member_agent.cluster.api import KubeApi
from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet
from tests.support.forward_proxy import forward_proxy
from tests.support.hub import config_map


@pytest.fixture
def proxy(cluster, monkeypatch):
    """It comes after the cluster, whose programs may have to be fetched through the machine's own proxy."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with forward_proxy() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "10.0.0.0/8,fd00::/8,.svc")
        yield proxy


def test_the_agent_and_the_cli_reach_the_hub_through_the_proxy_and_the_member_directly(proxy, cluster, tmp_path):
    pki = Credentials(tmp_path / "pki", ["127.0.0.1", "hub.test"])
    tls = {"FLEETHUB_TLS_CERT_FILE": str(pki.server_certificate), "FLEETHUB_TLS_KEY_FILE": str(pki.server_key)}
    fleet, ca = Fleet(tmp_path, env=tls), str(pki.ca_certificate)
    fleet.urls = [fleet.url.replace("http:", "https:")]
    fleet.url = fleet.urls[0].replace("127.0.0.1", "hub.test")
    fleet.client = Client(fleet.url, fleet.token, ca_file=ca)
    with fleet:
        placed = config_map("proxied", namespace=cluster.namespace())
        fleet.add_member(cluster, "east", flags=["--ca-file", ca])
        CommandLine(fleet)(
            "apply", "shop", "-f", "-", "--wait", "applied", input=[placed], env={"FLEETHUB_CA_FILE": ca}
        )
    assert cluster.get(placed)
    assert set(proxy.asked) == {fleet.url.removeprefix("https://")}


def test_only_a_kubeconfigs_own_proxy_is_used_for_the_member(proxy, cluster, tmp_path, monkeypatch):
    assert KubeApi(str(cluster.agent_kubeconfig)).get("/version")["major"] == "1"
    config = yaml.safe_load(cluster.agent_kubeconfig.read_text())
    with forward_proxy() as own:
        config["clusters"][0]["cluster"]["proxy-url"] = own.url
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        assert KubeApi(str(tmp_path / "kubeconfig")).get("/version")["major"] == "1"
    assert (own.asked, proxy.asked) == ([f"127.0.0.1:{cluster.port}"], [])


def test_a_hub_on_this_machine_is_called_directly(proxy, make_fleet):
    fleet = make_fleet()
    assert token_works(fleet.url, fleet.token)
    CommandLine(fleet)("list")
    assert proxy.asked == []
