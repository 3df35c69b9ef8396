"""One kind that cannot be listed, a CRD that is never served, and a great many pods hold up nothing else."""

import contextlib
import dataclasses
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from fleet_api.context import write_private
from fleet_api.protocol import AVAILABLE_CPU
from localfleet.credentials import AGENT_USER
from member_agent.cluster.api import KubeApi
from member_agent.cluster.facts import PodRequests
from member_agent.cluster.member import Cluster as Member
from member_agent.cluster.member import Disclosure
from member_agent.reconcile.scan import scan_markers
from tests.member_agent.harness import FAST_RESYNC, MEMBER, Placement
from tests.member_agent.objects import config_map, definition, manifest, pod_spec, webhook, webhooks, widget
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Bare, and for this file alone, since a kind that cannot be listed would slow every other agent's start."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), controllers=False).start()
    yield cluster
    cluster.close()


@pytest.fixture
def fleet(make_fleet, cluster):
    fleet = make_fleet(env={"FLEETHUB_LEASE_SECONDS": "10"})
    fleet.add_member(cluster, MEMBER, flags=FAST_RESYNC)
    return fleet


def _pod(ns, name):
    return manifest("v1/Pod", name, ns, spec={**pod_spec(resources={"requests": {"cpu": "1"}}), "nodeName": "node"})


def _reasons(placement, kind):
    conditions = (each for found in placement.client.resources(placement.name, kind=kind) for each in found.conditions)
    return {condition.reason for condition in conditions if condition.type == "Applied"}


def _namespace_for_pods(cluster):
    ns = cluster.namespace()
    cluster.create(manifest("v1/ServiceAccount", "default", ns))
    return ns


def test_pods_are_listed_once_and_their_changes_still_reach_the_hub(fleet, cluster):
    def expect(cpu):
        eventually(lambda: fleet.client.member(MEMBER).properties.get(AVAILABLE_CPU) == cpu)

    ns = _namespace_for_pods(cluster)
    cluster.create(manifest("v1/Node", "node", status={"capacity": {"cpu": "100"}}))
    expect("100")
    mark = cluster.audit_mark()

    for n in range(30):
        cluster.create(_pod(ns, f"p{n}"))
    expect("70")
    cluster.patch(_pod(ns, "p0"), {"status": {"phase": "Succeeded"}}, subresource="status")
    expect("71")
    cluster.http.delete(cluster.path("Pod", None, ns), params={"gracePeriodSeconds": 0})
    expect("100")

    assert {request.verb for request in cluster.requests(since=mark) if request.resource == "pods"} == {"watch"}


def test_an_agent_that_may_not_watch_pods_lists_them_again(cluster, tmp_path):
    ns, rbac = _namespace_for_pods(cluster), "rbac.authorization.k8s.io"
    rules = [{"apiGroups": [""], "resources": ["namespaces", "pods"], "verbs": ["get", "list"]}]
    cluster.create(manifest(f"{rbac}/v1/ClusterRole", ns, rules=rules))
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": ns}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": ns}]
    cluster.create(manifest(f"{rbac}/v1/ClusterRoleBinding", ns, roleRef=role, subjects=subjects))
    token = cluster.kubectl("create", "token", "default", "-n", ns).stdout.strip()
    write_private(tmp_path / "config", cluster.credentials.kubeconfig("limited", cluster.url, token))
    requests = PodRequests(Member(KubeApi(str(tmp_path / "config")), Disclosure()))
    before = requests.totals()["cpu"]

    cluster.create(_pod(ns, "new"))

    eventually(lambda: requests.totals()["cpu"] == before + 1)
    cluster.http.delete(cluster.path("Pod", None, ns), params={"gracePeriodSeconds": 0})


def test_resources_that_wait_for_a_crd_hold_no_thread(new_placement, cluster, ns):
    taken = cluster.create(definition())
    # Its kind is taken, so it is never established.
    clashing = definition(taken["spec"]["group"])
    clashing["metadata"]["name"] = f"gadgets.{taken['spec']['group']}"
    clashing["spec"]["names"] = {"kind": "Gadget", "plural": "gadgets", "listKind": "WidgetList"}
    gadgets = [{**widget(clashing, ns, f"g{n}"), "kind": "Gadget"} for n in range(30)]
    hooks, placement = webhooks(ns, [webhook("later")]), new_placement()
    placement.apply(config_map(ns), config_map(ns, "dropped"))

    placement.submit(clashing, *gadgets, config_map(ns), hooks)

    eventually(lambda: _reasons(placement, "Gadget") == {"AwaitingCRD"}, 20)
    new_placement().apply(config_map(ns, "other"))
    cluster.delete(config_map(ns))
    eventually(lambda: cluster.get(config_map(ns)), 20)
    placement.expect(clashing, "WorkloadFailed", "Available")
    placement.expect(gadgets[-1], "AwaitingCRD")
    assert cluster.get(hooks) is None and cluster.get(config_map(ns, "dropped"))


def _convert_at(cluster, crd, port, **versions):
    """Objects are stored as v1. Reading them as v2, which is then the preferred version, needs the webhook."""
    stored = crd["spec"]["versions"][0]
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{port}/convert"}}
    both = [{**stored, **versions}, {**stored, "name": "v2", "storage": False}]
    cluster.patch(crd, {"spec": {"versions": both, "conversion": {"strategy": "Webhook", "webhook": hook}}})
    eventually(lambda: "v2" in cluster.http.get(f"/apis/{crd['spec']['group']}").text)


def _end_conversion(cluster, crd):
    cluster.patch(crd, {"spec": {"versions": crd["spec"]["versions"], "conversion": None}})


def test_markers_behind_a_dead_conversion_webhook_are_read_in_the_stored_version(placement, cluster, ns):
    crd = definition()
    placement.apply(crd, widget(crd, ns))
    placement.fleet.agents[MEMBER].kill()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        _convert_at(cluster, crd, refusing.getsockname()[1])

        scanned = scan_markers(Member(KubeApi(str(cluster.agent_kubeconfig)), Disclosure()))

    _end_conversion(cluster, crd)
    assert ("Widget", ns) in {(each.kind, each.namespace) for each in scanned.found} and not scanned.unlisted


def test_markers_of_a_kind_whose_version_has_been_withdrawn_are_read_in_another(placement, cluster, ns):
    crd = definition()
    placement.apply(crd, widget(crd, ns))
    member = Member(KubeApi(str(cluster.agent_kubeconfig)), Disclosure())
    withdrawn = dataclasses.replace(member.discovery.find(crd["spec"]["group"], "v1", "Widget"), version="v2")

    assert [(each.kind, each.namespace) for each in scan_markers(member, [withdrawn]).found] == [("Widget", ns)]


def test_a_dead_conversion_webhook_stops_neither_the_start_nor_the_restore_fence(placement, cluster, ns, tmp_path):
    fleet, agent, crd = placement.fleet, placement.fleet.agents[MEMBER], cluster.create(definition())
    hub, later = fleet.hubs[0], Placement(fleet, cluster)
    placement.apply(config_map(ns))
    hub.kill()
    shutil.copytree(fleet.directory / "hub", tmp_path / "backup")
    hub.start()
    fleet.wait_ready()
    # Only this object's marker is newer than the backup.
    later.apply(widget(crd, ns))
    agent.kill()
    hub.kill()
    shutil.rmtree(fleet.directory / "hub")
    shutil.copytree(tmp_path / "backup", fleet.directory / "hub")
    hub.start()
    cluster.delete(config_map(ns))

    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent:
        _convert_at(cluster, crd, silent.getsockname()[1], served=False)
        agent.start()
        eventually(lambda: cluster.get(config_map(ns)), 40)
        assert f"Starting without a list of /apis/{crd['spec']['group']}/v2/widgets" in agent.output()
        _end_conversion(cluster, crd)

    # A list that is under way can take 30 s to give up, and so can the API server's own call to the webhook.
    eventually(lambda: fleet.client.member(MEMBER).state == "Held", 150)


def test_custom_resources_whose_webhook_hangs_leave_threads_for_built_in_kinds(new_placement, cluster, ns):
    crd, stuck = cluster.create(definition()), [new_placement(), new_placement()]
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent, contextlib.ExitStack() as calls:
        _convert_at(cluster, crd, silent.getsockname()[1])
        silent.settimeout(20)
        mark = cluster.audit_mark()
        for placement in stuck:
            widgets = (widget(crd, ns, f"{placement.name}-{n}") for n in range(12))
            placement.submit(*({**each, "apiVersion": f"{crd['spec']['group']}/v2"} for each in widgets))
        for _ in range(24):
            calls.enter_context(silent.accept()[0])

        new_placement().apply(config_map(ns))

        # The audit log has only finished requests, so none of the 24 has given its thread back.
        assert not [write for write in cluster.writes(since=mark) if write.resource == "widgets"]
        _end_conversion(cluster, crd)


@contextlib.contextmanager
def _broken_lists(cluster, statuses):
    """The address of a proxy to the API server. `statuses` has its answer to the lists of a plural; None hangs."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = statuses.get(self.path.partition("?")[0].rpartition("/")[2], 200)
            if status != 200:
                self.send_error(status) if status else ended.wait(120)
                return
            headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.suppress(OSError, RuntimeError, httpx.TransportError):
                reply = http.request(self.command, self.path, content=body, headers=headers)
                self.send_response(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)

        def do_PATCH(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with cluster.http_client(AGENT_USER) as http, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            ended.set()
            server.shutdown()


def test_a_list_that_times_out_stops_neither_the_start_nor_the_repair_of_other_kinds(make_fleet, cluster, ns, tmp_path):
    with _broken_lists(cluster, {"serviceaccounts": None}) as url:
        write_private(tmp_path / "config", cluster.credentials.kubeconfig("proxied", url, "unused"))
        fleet = make_fleet()
        fleet.add_member(cluster, MEMBER, kubeconfig=tmp_path / "config", flags=FAST_RESYNC, wait=False)
        eventually(lambda: fleet.client.member(MEMBER).state == "Ready", 45)
        placement = Placement(fleet, cluster)
        placement.apply(manifest("v1/ServiceAccount", "app", ns), config_map(ns))

        for _ in range(2):
            cluster.delete(config_map(ns))
            eventually(lambda: cluster.get(config_map(ns)), 20)


def test_a_kind_whose_list_keeps_failing_is_unknown_until_it_is_listed_again(make_fleet, cluster, ns, tmp_path):
    statuses, account = {}, manifest("v1/ServiceAccount", "app", ns)
    with _broken_lists(cluster, statuses) as url:
        write_private(tmp_path / "config", cluster.credentials.kubeconfig("proxied", url, "unused"))
        fleet = make_fleet()
        agent = fleet.add_member(cluster, MEMBER, kubeconfig=tmp_path / "config", flags=FAST_RESYNC)
        placement = Placement(fleet, cluster)
        placement.apply(account, config_map(ns))

        for restart in (False, True):
            statuses["serviceaccounts"] = 503
            unknown = placement.expect(account, "ListFailed", "Available")
            assert unknown.status == "Unknown" and "ServiceAccount" in unknown.message and "503" in unknown.message
            assert fleet.client.placement(placement.name).status.member_counts.available == 0
            placement.expect(config_map(ns), "Available", "Available")

            if restart:
                agent.kill()
            statuses.clear()
            if restart:
                agent.start()
            placement.wait("available", 30)
