"""One agent for each member, one cluster for each token, and how an agent gets its token."""

import base64

import pytest

from fleet_api.context import write_private
from fleet_api.models.members import MemberRequest
from fleet_api.spec.placement import PlacementSpec
from localfleet.process import Process
from localfleet.product import agent_process
from tests.member_agent.harness import FAST_RESYNC, Placement
from tests.member_agent.objects import config_map, manifest
from tests.member_agent.proxy import Proxy
from tests.support.fleet import Fleet
from tests.support.names import unique
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def fleet(request, tmp_path_factory):
    """A busy machine can make an agent lose a short lease, so only a test that waits one out asks for it."""
    with Fleet(tmp_path_factory.mktemp("fleet"), env=getattr(request, "param", {})) as fleet:
        yield fleet


@pytest.fixture
def name(fleet):
    """Of the test's member, which is the only one."""
    yield unique("m")
    while fleet.agents:
        fleet.agents.popitem()[1].kill()
    for member in fleet.client.members():
        fleet.client.remove_member(member.name)


def _second_agent(fleet, name, kubeconfig, hub_url=None):
    token, log = fleet.directory / f"{name}.token", fleet.directory / f"{name}-second.log"
    fleet.agents["second"] = agent_process(name, hub_url or fleet.url, token, kubeconfig, log, FAST_RESYNC)
    fleet.agents["second"].start()
    return fleet.agents["second"]


def _says(agent, text):
    agent.wait_until(lambda: text in agent.output(), 60)


def test_of_two_agents_one_writes_and_the_other_takes_over_when_it_stops(name, placement, fleet, cluster, ns):
    first = fleet.add_member(cluster, name, flags=FAST_RESYNC)
    # The audit log tells them apart by their users.
    second = _second_agent(fleet, name, cluster.kubeconfig)
    _says(second, "The hub refused this agent")
    mark = cluster.audit_mark()

    placement.apply(config_map(ns, a="1"))
    assert [w.user for w in cluster.writes(None, mark) if w.namespace == ns] == ["fleethub-agent"]

    first.stop()
    assert first.exit_status == 0
    mark = cluster.audit_mark()
    placement.submit(config_map(ns, a="2"))
    # The lease lasts 60 s and is renewed within 24 s, so this is met only if the first agent released it.
    placement.wait("applied", timeout=30)
    assert [w.user for w in cluster.writes(None, mark) if w.namespace == ns] == ["admin"]


@pytest.mark.parametrize("fleet", [{"FLEETHUB_LEASE_SECONDS": "4"}], ids=["short-lease"], indirect=True)
def test_an_agent_that_is_cut_off_stops_writing_and_never_brings_back_old_work(name, placement, fleet, cluster, ns):
    with Proxy(fleet.url) as proxy:
        fleet.add_member(cluster, name, hub_url=proxy.url, flags=FAST_RESYNC)
        placement.apply(config_map(ns))
        proxy.dropped |= {"sync", "report", "blobs"}
        second = _second_agent(fleet, name, cluster.kubeconfig)
        _says(second, "Following the hub")
        mark = cluster.audit_mark()
        placement.withdraw()
        second.stop()
        # The first agent still has the old work. It reads its facts each resync, so it has had time to repair this.
        placement.resyncs("nodes", count=1)
        assert cluster.get(config_map(ns)) is None

        proxy.dropped.clear()

        later = Placement(fleet, cluster)
        later.apply(config_map(ns, "later"))
        later.resyncs("configmaps")
        assert [write.name for write in cluster.writes(since=mark) if write.namespace == ns] == ["later"]
        assert cluster.get(config_map(ns)) is None
        later.withdraw()


def test_a_token_is_refused_on_a_second_cluster_until_that_is_rejoined(name, placement, fleet, cluster, fresh_cluster):
    objects = [manifest("v1/Namespace", name), config_map(name, a="1")]
    first, rebuilt = fleet.add_member(cluster, name), fresh_cluster(controllers=False)
    placement.apply(*objects)
    first.stop()

    second = _second_agent(fleet, name, rebuilt.agent_kubeconfig)
    _says(second, "rejoin")
    assert "The hub refused this agent" in second.output() and rebuilt.writes() == []

    fleet.client.rejoin_member(name)
    eventually(lambda: rebuilt.get(objects[1]))
    placement.wait("applied")
    eventually(rebuilt.writes)


def test_a_new_token_is_read_when_the_old_one_is_refused(name, placement, fleet, cluster, ns):
    agent = fleet.add_member(cluster, name)
    fleet.client.remove_member(name)
    _says(agent, "The hub refused this agent")

    write_private(fleet.directory / f"{name}.token", fleet.client.add_member(MemberRequest(name=name)).token + "\r\n")

    placement.apply(config_map(ns))


@pytest.mark.parametrize("store", ["file", "secret"])
@pytest.mark.long
def test_a_join_token_is_traded_for_a_token_that_outlives_it(store, name, placement, fleet, cluster, ns, tmp_path):
    join_token = fleet.client.add_member(MemberRequest(name=name, join_token_seconds=600)).token
    write_private(tmp_path / "join", join_token)
    command = agent_process(name, fleet.url, tmp_path / "token", cluster.agent_kubeconfig, tmp_path / "log").command
    if store == "secret":
        at = command.index("--token-file")
        command[at : at + 2] = "--token-secret", f"{ns}/token"
    agent = Process(name, command, tmp_path / "log", {"FLEETHUB_AGENT_JOIN_TOKEN_FILE": str(tmp_path / "join")})
    fleet.agents[name] = agent
    agent.start()
    fleet.wait_joined(name)

    if store == "secret":
        token = base64.b64decode(cluster.get("Secret", "token", ns)["data"]["token"]).decode()
    else:
        token = (tmp_path / "token").read_text()
        assert (tmp_path / "token").stat().st_mode & 0o077 == 0
    _says(agent, "Joined the hub")
    assert token != join_token and token not in agent.output() and join_token not in agent.output()
    (tmp_path / "join").unlink()
    agent.restart()
    placement.apply(config_map(ns), spec=PlacementSpec())


def test_a_hub_with_a_private_ca_is_trusted_only_with_the_ca_file(name, placement, fleet, cluster, ns):
    pki = cluster.credentials
    with Proxy(fleet.url, certificate=pki.server_certificate, key=pki.server_key) as proxy:
        agent = fleet.add_member(cluster, name, hub_url=proxy.url, wait=False)
        _says(agent, "CERTIFICATE_VERIFY_FAILED")
        assert proxy.calls == []

        agent.command += ["--ca-file", str(pki.ca_certificate)]
        agent.restart()

        placement.apply(config_map(ns))
        assert "sync" in proxy.calls


def test_an_agent_without_a_permission_reports_forbidden_and_places_the_rest(name, placement, fleet, cluster, ns):
    rbac = "rbac.authorization.k8s.io"
    cluster.create(manifest("v1/ServiceAccount", "agent", ns))
    rules = [
        {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]},
    ]
    cluster.create(manifest(f"{rbac}/v1/ClusterRole", ns, rules=rules))
    for namespace in (ns, "kube-system"):
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": ns}
        subjects = [{"kind": "ServiceAccount", "name": "agent", "namespace": ns}]
        cluster.create(manifest(f"{rbac}/v1/RoleBinding", ns, namespace, roleRef=role, subjects=subjects))
    token = cluster.kubectl("create", "token", "agent", "-n", ns).stdout.strip()
    write_private(fleet.directory / ns, cluster.credentials.kubeconfig("limited", cluster.url, token))
    fleet.add_member(cluster, name, kubeconfig=fleet.directory / ns, flags=FAST_RESYNC)
    account = manifest("v1/ServiceAccount", "app", ns)

    placement.submit(config_map(ns), account)

    assert 'resource "serviceaccounts"' in placement.expect(account, "Forbidden").message
    placement.expect(config_map(ns), "Applied")
    cluster.delete(config_map(ns))
    eventually(lambda: cluster.get(config_map(ns)))
