"""Public install manifests, each placed on a new API server by one command."""

import pytest

from tests.support.fleet import Fleet

pytestmark = pytest.mark.long

SETS = ["arc-crds", "argo-cd", "capz-aso-crds", "ingress-nginx", "kube-prometheus", "microservices-demo"]


@pytest.fixture(scope="module")
def fleet(shared, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


def test_every_shared_set_is_covered(shared):
    assert sorted(path.name for path in (shared / "manifests").iterdir() if path.is_dir()) == SETS


@pytest.mark.parametrize("name", SETS)
def test_a_set_is_applied_by_one_command_and_repeating_it_writes_nothing(name, shared, fleet, fresh_cluster, request):
    cluster = fresh_cluster(controllers=False)
    agent = fleet.add_member(cluster, name)
    request.addfinalizer(agent.kill)
    folder = shared / "manifests" / name
    command = ["apply", name, "-R", "-f", folder, "-n", "default", "--member", name, "--wait", "applied"]

    fleet.cli(*command)

    placed = list(fleet.client.resources(name))
    written = {write.name for write in cluster.writes() if write.status < 300}
    assert placed and {resource.name for resource in placed} <= written
    mark = cluster.audit_mark()

    fleet.cli(*command)

    agent.stop()  # whatever it had begun is in the audit log now
    assert [revision.number for revision in fleet.client.revisions(name)] == [1]
    assert cluster.writes(since=mark) == []
