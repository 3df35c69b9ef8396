"""An agent that keeps no state of its own: killing it, and what its work costs in requests."""

import random
from collections import Counter

import httpx
import pytest

from localfleet.ports import reserve_port
from tests.member_agent.harness import FAST_RESYNC, MEMBER
from tests.member_agent.objects import config_map, service, workload
from tests.member_agent.proxy import Proxy
from tests.support.fleet import Fleet
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet, Proxy(fleet.url) as proxy:
        fleet.proxy, fleet.metrics_port = proxy, reserve_port()
        flags = [*FAST_RESYNC, "--metrics-port", str(fleet.metrics_port)]
        fleet.add_member(cluster, MEMBER, hub_url=proxy.url, flags=flags)
        yield fleet


@pytest.fixture
def agent(fleet):
    yield fleet.agents[MEMBER]
    fleet.proxy.dropped.clear()
    fleet.agents[MEMBER].start()


def _own_requests(cluster, mark, ns):
    """Those about single objects."""
    return Counter((r.verb, r.dry_run) for r in cluster.requests(since=mark) if r.namespace == ns and r.verb != "list")


def test_a_new_object_costs_one_request_a_changed_one_two_and_an_unchanged_one_none(placement, fleet, cluster, ns):
    objects = [config_map(ns, f"c{n}", a="x" * 20_000, n=str(n)) for n in range(50)]
    mark, calls = cluster.audit_mark(), len(fleet.proxy.calls)
    placement.apply(*objects)
    placement.resyncs("configmaps")
    assert _own_requests(cluster, mark, ns) == {("patch", False): 50}
    assert fleet.proxy.calls[calls:].count("blobs") == 1

    mark, calls = cluster.audit_mark(), len(fleet.proxy.calls)
    placement.apply(config_map(ns, "c0", a="changed"), *objects[1:])
    placement.resyncs("configmaps")
    assert _own_requests(cluster, mark, ns) == {("get", False): 1, ("patch", False): 1}
    assert fleet.proxy.calls[calls:].count("blobs") == 1

    mark, calls = cluster.audit_mark(), len(fleet.proxy.calls)
    placement.resyncs("configmaps")
    assert _own_requests(cluster, mark, ns) == {} and "report" not in fleet.proxy.calls[calls:]


def test_a_change_to_status_alone_costs_no_dry_run(placement, cluster, ns):
    mark = cluster.audit_mark()
    placement.apply(workload(ns, replicas=3))
    placement.wait("available")

    assert _own_requests(cluster, mark, ns).keys() == {("patch", False), ("get", False)}


def test_a_restarted_agent_fetches_and_writes_nothing_for_unchanged_objects(placement, agent, fleet, cluster, ns):
    placement.apply(config_map(ns, a="1"), workload(ns), service(ns))
    placement.wait("available")
    agent.kill()
    mark, calls = cluster.audit_mark(), len(fleet.proxy.calls)

    agent.start()

    eventually(lambda: _own_requests(cluster, mark, ns))
    placement.resyncs("configmaps")
    # The two that have a health are read; the ConfigMap's line in a list is enough.
    assert _own_requests(cluster, mark, ns) == {("get", False): 2}
    assert "blobs" not in fleet.proxy.calls[calls:]
    placement.wait("available")


def test_a_restarted_agent_finds_what_was_removed_while_it_was_down(placement, agent, cluster, ns):
    placement.apply(config_map(ns, a="1", b="2"), config_map(ns, "deleted"))
    agent.kill()
    cluster.patch(config_map(ns), {"data": {"b": None}}, manager="kubectl-edit")
    cluster.delete(config_map(ns, "deleted"))

    agent.start()

    eventually(lambda: len(placement.events("Repaired")) == 2)
    assert cluster.get(config_map(ns))["data"] == {"a": "1", "b": "2"} and cluster.get(config_map(ns, "deleted"))


def test_an_object_that_was_created_again_after_a_reply_was_lost_is_pruned(placement, agent, fleet, cluster, ns):
    def lose_the_reply(body):
        if not fleet.proxy.dropped:
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            httpx.post(f"{fleet.url}/api/v1/agent/report", content=body, headers=headers, trust_env=False)
        return 502, b""

    settings, token = config_map(ns), (fleet.directory / f"{MEMBER}.token").read_text()
    fleet.proxy.answers["report"] = lose_the_reply
    try:
        placement.apply(settings)
        fleet.proxy.dropped.add("report")
        for _ in range(2):
            cluster.delete(settings)
            eventually(lambda: cluster.get(settings))
        agent.kill()
    finally:
        fleet.proxy.answers.clear(), fleet.proxy.dropped.clear()
    placement.submit(config_map(ns, "next"))
    eventually(lambda: placement.resource(settings).withdrawing)

    agent.start()

    placement.wait("applied")
    assert cluster.get(settings) is None


def test_objects_that_were_written_but_never_reported_are_pruned(placement, agent, fleet, cluster, ns):
    new, recreated = config_map(ns, "new"), config_map(ns, "recreated")
    placement.apply(recreated)
    fleet.proxy.dropped.add("report")
    cluster.delete(recreated)
    placement.submit(new, recreated)
    eventually(lambda: cluster.get(new) and cluster.get(recreated))
    agent.kill()
    fleet.proxy.dropped.clear()
    placement.submit(config_map(ns, "next"))
    eventually(lambda: placement.resource(new).withdrawing)

    agent.start()

    placement.wait("applied")
    assert cluster.get(new) is None and cluster.get(recreated) is None


@pytest.mark.long
def test_an_agent_killed_at_random_points_always_ends_at_the_last_revision(placement, agent, cluster, ns):
    chance = random.Random(30)

    def submit():
        names = chance.sample(range(40), chance.randint(10, 30))
        wanted = {f"c{n}": {f"k{chance.randrange(3)}": str(chance.randrange(2))} for n in names}
        placement.submit(*(config_map(ns, name, **data) for name, data in wanted.items()))
        return wanted

    for _ in range(30):
        mark, writes = cluster.audit_mark(), chance.randint(0, 10)
        wanted = submit()
        eventually(lambda mark=mark, writes=writes: len(cluster.writes(since=mark)) >= writes, interval=0.002)
        agent.kill()
        if chance.random() < 0.5:
            wanted = submit()

        agent.start()

        placement.wait("applied")
        live = {each["metadata"]["name"]: each["data"] for each in cluster.list("ConfigMap", ns)}
        del live["kube-root-ca.crt"]
        assert live == wanted
    assert placement.events("Released") == [] and placement.client.delivery().members == []


def test_metrics_count_failures_by_reason(placement, fleet, ns):
    placement.submit(config_map(ns), config_map("nowhere"))

    def published():
        text = httpx.get(f"http://127.0.0.1:{fleet.metrics_port}/metrics", trust_env=False).text
        return 'fleethub_agent_failures{reason="NamespaceMissing"} 1.0' in text and text

    text = eventually(published)
    assert "fleethub_agent_may_write 1.0" in text and "fleethub_agent_apply_seconds_count" in text


def test_the_hub_learns_the_members_version_nodes_and_free_capacity(placement, fleet, cluster, ns):
    def free_cpu():
        text = fleet.client.member(MEMBER).properties.get("resources.kubernetes-fleet.io/available-cpu")
        return text and (float(text[:-1]) / 1000 if text.endswith("m") else float(text))

    before = eventually(free_cpu)
    placement.apply(workload(ns, replicas=2, container={"resources": {"requests": {"cpu": "250m"}}}))

    eventually(lambda: free_cpu() == before - 0.5)
    member = fleet.client.member(MEMBER)
    assert member.kubernetes_version == cluster.http.get("/version").json()["gitVersion"]
    assert member.properties["kubernetes-fleet.io/node-count"] == "1"
