"""Drift and health by watch. The resync period is an hour, so no periodic list can explain what these see."""

import contextlib
import re
import socket
import sys
import time
from collections import Counter

import pytest

from fleet_api.context import write_private
from fleet_api.models.members import MemberRequest
from localfleet.process import Process
from tests.member_agent.harness import MEMBER
from tests.member_agent.objects import config_map, definition, job, manifest, secret, widget, workload
from tests.member_agent.watch_proxy import WatchProxy
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io"
_GROUP = "watched.example.com"
_UNWATCHED = ["get", "list", "create", "patch", "update", "delete"]
# The real agent, with its longest waits cut short.
_AGENT = """
from member_agent import main
from member_agent.cluster import watch
from member_agent.reconcile import contest, watches
watch._REQUEST_SECONDS, watch._GRACE_SECONDS, watches._WORKING_SECONDS, contest._QUIET_SECONDS = (1, 1), 1, 0, 1.5
main.main()
"""


def _grant(cluster, account, rules, namespace=None):
    kind = "Role" if namespace else "ClusterRole"
    cluster.create(manifest(f"{_RBAC}/v1/{kind}", account, namespace, rules=rules))
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": account}]
    role = {"apiGroup": _RBAC, "kind": kind, "name": account}
    cluster.create(manifest(f"{_RBAC}/v1/{kind}Binding", account, namespace, roleRef=role, subjects=subjects))


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    """Its agent may not watch Secrets, ServiceAccounts or LimitRanges."""
    folder, account = tmp_path_factory.mktemp("fleet"), cluster.namespace()
    rules = [
        {"apiGroups": ["apps", "batch", _GROUP], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["configmaps", "namespaces", "pods", "podtemplates"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["secrets", "serviceaccounts", "limitranges"], "verbs": _UNWATCHED},
    ]
    _grant(cluster, account, rules)
    token = cluster.kubectl("create", "token", "default", "-n", account).stdout.strip()
    with Fleet(folder) as fleet, WatchProxy(cluster, token) as proxy:
        fleet.proxy, fleet.account = proxy, account
        write_private(folder / "config", cluster.credentials.kubeconfig("proxied", proxy.url, "unused"))
        write_private(folder / "token", fleet.client.add_member(MemberRequest(name=MEMBER)).token)
        flags = [f"--hub={fleet.url}", f"--token-file={folder}/token", f"--kubeconfig={folder}/config", "--resync=3600"]
        fleet.agents[MEMBER] = Process("agent", [sys.executable, "-P", "-c", _AGENT, *flags], folder / "agent.log")
        fleet.agents[MEMBER].start()
        fleet.wait_joined()
        yield fleet
        assert not re.search("Traceback|unexpected", fleet.agents[MEMBER].output())


def _edit(cluster, target, manager="kubectl-edit"):
    cluster.patch(target, {"metadata": {"annotations": {"a": "edited"}}}, manager=manager)


def _marked(target):
    return {**target, "metadata": {**target["metadata"], "annotations": {"a": "ours"}}}


def _expect_put_back(cluster, target):
    __tracebackhide__ = True

    def annotations():
        return (cluster.get(target) or {}).get("metadata", {}).get("annotations", {})

    eventually(lambda: annotations().get("a") == "ours", 20, 0.02)


def _next_watch(fleet, plural):
    """The connection of a watch request that has just begun."""
    count = len(fleet.proxy.open[plural])
    return eventually(lambda: fleet.proxy.open[plural][count:], 20, 0.01)[0]


def _requests(fleet, cluster, mark, ns):
    found = cluster.requests(f"system:serviceaccount:{fleet.account}:default", since=mark)
    return Counter(each.verb for each in found if each.namespace == ns and each.name)


def test_edits_and_deletions_are_put_back_and_the_agents_own_writes_cost_nothing(placement, fleet, cluster, ns):
    wanted, others = _marked(config_map(ns)), [config_map(ns, f"c{n}", a="1") for n in range(20)]
    placement.apply(wanted)
    _next_watch(fleet, "configmaps")
    mark = cluster.audit_mark()

    placement.apply(wanted, *others)
    cluster.patch(others[0], {"data": {"theirs": "1"}}, manager="tuner")
    cluster.delete(wanted)
    _expect_put_back(cluster, wanted)
    eventually(lambda: placement.events("Repaired"))
    assert _requests(fleet, cluster, mark, ns) == {"patch": 21, "get": 1}

    _edit(cluster, wanted)
    _expect_put_back(cluster, wanted)
    cluster.patch(wanted, {"metadata": {"labels": None, "annotations": None}}, manager="kubectl-edit")
    _expect_put_back(cluster, wanted)


def test_no_edit_is_lost_as_a_watch_starts_breaks_expires_or_hangs(placement, fleet, cluster, ns):
    template = workload(ns)["spec"]["template"]
    wanted, proxy = _marked(manifest("v1/PodTemplate", "web", ns, template=template)), fleet.proxy

    def edit_first(path):
        _edit(cluster, wanted)
        return path

    def expect_repairs(count):
        eventually(lambda: len(placement.events("Repaired")) == count, 20, 0.05)
        _expect_put_back(cluster, wanted)

    proxy.before["podtemplates", "watch"] = edit_first
    placement.apply(wanted)
    expect_repairs(1)

    proxy.before["podtemplates", "list"] = edit_first
    with contextlib.suppress(OSError):
        proxy.open["podtemplates"][-1].shutdown(socket.SHUT_RDWR)
    expect_repairs(2)

    # The server itself answers 410 to so old a resourceVersion.
    proxy.before["podtemplates", "watch"] = lambda path: re.sub(r"Version=\d+", "Version=1", edit_first(path))
    expect_repairs(3)

    proxy.hung.add(_next_watch(fleet, "podtemplates"))
    cluster.delete(wanted)
    expect_repairs(4)


def test_a_workload_that_becomes_unready_and_ready_is_noticed_with_no_list(placement, fleet, cluster, ns):
    placement.apply(workload(ns, replicas=1))
    placement.wait("available")
    eventually(lambda: fleet.proxy.open["deployments"])
    lists = fleet.proxy.calls["deployments", "list"]
    (pod,) = cluster.list("Pod", ns)

    for ready, reason in (("False", "Progressing"), ("True", "Available")):
        conditions = [{"type": "Ready", "status": ready}]
        cluster.patch("Pod", pod["metadata"]["name"], ns, {"status": {"conditions": conditions}}, subresource="status")
        placement.expect(workload(ns), reason, "Available")

    assert fleet.proxy.calls["deployments", "list"] <= lists + 1


def test_a_busy_status_costs_few_reads_and_a_kind_may_go_and_come_back(placement, fleet, cluster, ns):
    crd = definition(_GROUP)
    cluster.create(crd)
    cluster.path(wanted := _marked(widget(crd, ns)))
    placement.apply(wanted)
    eventually(lambda: fleet.proxy.open["widgets"])
    mark, began = cluster.audit_mark(), time.monotonic()

    for n in range(60):
        cluster.patch(wanted, {"status": {"beat": n}}, subresource="status")
        time.sleep(0.02)
    requests = _requests(fleet, cluster, mark, ns)
    assert requests.keys() == {"get"} and requests["get"] <= 5 + time.monotonic() - began

    cluster.delete(crd)
    placement.expect(wanted, "KindNotServed")
    cluster.create(crd)
    placement.expect(wanted, "Applied")
    _next_watch(fleet, "widgets")
    _edit(cluster, wanted)
    _expect_put_back(cluster, wanted)
    placement.withdraw()
    cluster.delete(crd)


def test_a_controller_that_fights_back_is_named_until_it_stops(placement, fleet, cluster, ns):
    wanted = _marked(config_map(ns))
    placement.apply(wanted, serverSideApplyConfig={"force": True})

    def fight():
        _edit(cluster, wanted, manager="tuner")
        return list(fleet.client.failures(placement=placement.name))

    (failure,) = eventually(fight, interval=0.05)

    assert failure.reason == "Contested"
    assert '"tuner" changes it again' in failure.message and "ignoreFields" in failure.remedy
    placement.expect(wanted, "Applied")
    _expect_put_back(cluster, wanted)
    assert len(placement.events("Repaired")) <= 7
    assert fleet.agents[MEMBER].output().count("Repairs are slowed") == 1


def test_without_the_right_to_watch_it_lists_or_watches_a_namespace_and_says_so_once(placement, fleet, cluster, ns):
    _grant(cluster, fleet.account, [{"apiGroups": [""], "resources": ["limitranges"], "verbs": ["watch"]}], ns)
    unwatched = [_marked(secret(ns)), _marked(manifest("v1/ServiceAccount", "app", ns))]
    limits = _marked(manifest("v1/LimitRange", "limits", ns, spec={"limits": [{"type": "Container"}]}))
    placement.apply(*unwatched, limits)
    eventually(lambda: fleet.proxy.open["limitranges"] and fleet.proxy.calls["secrets", "watch"] >= 2)

    for each in (*unwatched, limits):
        _edit(cluster, each)
    for each in (*unwatched, limits):
        _expect_put_back(cluster, each)

    assert fleet.agents[MEMBER].output().count("The agent may not watch") == 1


def test_an_object_is_not_put_back_over_a_running_hook_that_has_its_name(placement, cluster, ns):
    def hook(weight):
        return {"helm.sh/hook": "post-upgrade", "helm.sh/hook-weight": weight}

    plain, slow = config_map(ns, a="plain"), job(ns, annotations=hook("1"), parallelism=0)
    placement.apply(plain, sentinel := _marked(config_map(ns, "sentinel")))
    placement.submit(plain, sentinel, config_map(ns, annotations=hook("0"), a="hook"), slow)
    eventually(lambda: cluster.get(slow))

    # The second repair is a later pass than any that the hook's own write set off.
    for _ in range(2):
        cluster.delete(sentinel)
        _expect_put_back(cluster, sentinel)

    assert cluster.get(plain)["data"] == {"a": "hook"}
    cluster.patch(slow, {"spec": {"parallelism": 1}})
    eventually(lambda: cluster.get(plain)["data"] == {"a": "plain"})
    placement.wait("applied")
