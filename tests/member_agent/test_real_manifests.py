"""Every set of real install manifests on one member, with real controllers acting on them."""

import random

import pytest

from fleet_sources.bundle import assemble
from fleet_sources.paths import read_paths
from tests.member_agent.harness import MEMBER, Placement
from tests.member_agent.objects import config_map
from tests.support.cluster import Cluster
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(shared, tmp_path_factory):
    """Of its own: while an APIService has no backend, no namespace can be deleted."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster")).start()
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def placed(shared, cluster, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.add_member(cluster, MEMBER, flags=["--resync", "1"])
        placements = {}
        folders = [path for path in (shared / "manifests").iterdir() if path.is_dir()]
        for folder in sorted(folders, key=lambda path: (path.name != "kube-prometheus", path)):
            manifests = assemble(read_paths([str(folder)], recursive=True), default_namespace="default").manifests
            random.Random(1).shuffle(manifests)
            placements[folder.name] = Placement(fleet, cluster)
            placements[folder.name].submit(*manifests)
            if folder.name == "kube-prometheus":
                # First and alone: behind the others' CRDs, its own can take longer to be served than a pass waits.
                placements[folder.name].wait("applied", timeout=300)
        for placement in placements.values():
            placement.wait("applied", timeout=300)
        yield placements


def test_kube_prometheus_is_applied_in_order_with_no_refusal(placed, cluster):
    ours = {resource.name for resource in placed["kube-prometheus"].client.resources(placed["kube-prometheus"].name)}
    writes = [write for write in cluster.writes() if write.name in ours]
    order = [write.resource for write in writes]

    assert {write.status for write in writes} == {201}
    assert set(order[:11]) == {"namespaces", "customresourcedefinitions"} and order[-1] == "apiservices"


def test_an_api_service_with_no_backend_affects_nothing_else(placed, cluster):
    prometheus = placed["kube-prometheus"]
    api_service = cluster.get("APIService", "v1beta1.metrics.k8s.io")
    prometheus.expect(api_service, "Progressing", "Available")
    agent = prometheus.fleet.agents[MEMBER]
    agent.restart()

    Placement(prometheus.fleet, cluster).apply(config_map("default"))

    eventually(lambda: [each.kind for each in _unavailable(prometheus)] == ["APIService"])


def test_the_jobs_of_ingress_nginx_run_once(placed, cluster):
    placed["ingress-nginx"].wait("available")
    eventually(lambda: cluster.list("Job", "ingress-nginx") == [])
    placed["ingress-nginx"].resyncs("jobs", 2)

    # Each is created, and gets its time to live once the hub knows of it. A conflict changes nothing.
    statuses = [write.status for write in cluster.writes() if write.resource == "jobs" and write.status != 409]
    assert sorted(statuses) == [200, 200, 201, 201]
    placed["ingress-nginx"].wait("available")


def test_three_resync_periods_pass_with_no_drift_no_write_and_no_request_for_a_single_object(placed, cluster):
    any_placement = placed["argo-cd"]
    eventually(lambda: sum(len(_unavailable(placement)) for placement in placed.values()) == 1)
    any_placement.resyncs("configmaps", 1)
    mark = cluster.audit_mark()

    any_placement.resyncs("configmaps", 3)

    requests = [request for request in cluster.requests(since=mark) if request.resource]
    assert {(r.verb, r.name) for r in requests} - {("watch", "")} == {("list", ""), ("get", "kube-system")}
    # The test above has the Jobs' writes.
    assert [write for write in cluster.writes() if write.status != 201 and write.resource != "jobs"] == []
    assert cluster.writes(since=mark) == []
    assert [event for placement in placed.values() for event in placement.events("Repaired")] == []


def test_no_real_manifest_differs_from_its_own_dry_run(placed, cluster):
    mark, count = cluster.audit_mark(), 0
    for placement in placed.values():
        manifests = placement.client.render(placement.name, MEMBER, show_secrets=True).manifests
        count += sum(each["kind"] != "Job" for each in manifests)
        # New options make the agent compare every object again.
        placement.submit(*manifests, whenToApply="IfNotDrifted")

    eventually(lambda: len(cluster.writes(since=mark, dry_runs=True)) >= count, 180)

    for placement in placed.values():
        placement.wait("applied")
    placed["argo-cd"].resyncs("configmaps", 1)
    assert list(placed["argo-cd"].client.failures()) == [] and cluster.writes(since=mark) == []


def test_the_largest_real_crd_is_upgraded_in_place(placed, cluster):
    placement = placed["capz-aso-crds"]
    manifests = placement.client.render(placement.name, MEMBER).manifests
    crd = max(manifests, key=lambda each: len(str(each)))
    uid = placement.resource(crd).uid
    crd["spec"]["names"]["shortNames"] = ["upgraded"]

    placement.apply(*manifests, whenToApply="IfNotDrifted")

    live = cluster.get(crd)
    assert (live["metadata"]["uid"], live["spec"]["names"]["shortNames"]) == (uid, ["upgraded"])


def _unavailable(placement):
    resources = placement.client.resources(placement.name)
    return [resource for resource in resources if any(each.status != "True" for each in resource.conditions)]
