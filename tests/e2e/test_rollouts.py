"""The rollout examples, on three real members labelled as the local fleet's are."""

from pathlib import Path

import httpx
import pytest

from fleet_api.models.gates import EndpointRequest
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.query import expand_query
from localfleet.metrics import Prometheus, SimulatedMetrics
from localfleet.ports import reserve_port
from tests.support.endpoint import Endpoint
from tests.support.fleet import Fleet
from tests.support.hub import config_map
from tests.support.names import unique
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ENVS = {"member-1": "canary", "member-2": "prod", "member-3": "prod"}
GOOD, NEWER, BAD = "nginx:1.27", "nginx:1.28", "fleethub.invalid/fail"
WAIT = ("--wait", "available", "--timeout", "120")


@pytest.fixture(scope="module")
def members(clusters):
    return dict(zip(ENVS, clusters(3), strict=True))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, members):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        for name, cluster in members.items():
            fleet.add_member(cluster, name, {"env": ENVS[name]}, wait=False)
        fleet.wait_joined()
        yield fleet


def canary(name, image):
    """The example, as a placement and a namespace of this name."""
    text = "---\n".join(path.read_text() for path in sorted((EXAMPLES / "canary").iterdir()))
    if image != BAD:
        # The example's deadline would fail a good image on a busy machine.
        text = text.replace("progressDeadlineSeconds: 20", "progressDeadlineSeconds: 600")
    return text.replace("storefront", name).replace(GOOD, image)


def images(members, namespace):
    webs = [cluster.get("Deployment", "web", namespace) for cluster in members.values()]
    return [web and web["spec"]["template"]["spec"]["containers"][0]["image"] for web in webs]


def reaches(fleet, name, phase, revision):
    def check():
        status = fleet.client.placement(name).status
        assert (status.phase, status.revision) == (phase, revision), status.message
        return status

    return eventually(check)


def released(fleet):
    """A new placement of the example, with its first revision on every member."""
    name = unique("storefront")
    fleet.cli("apply", "-f", "-", input=canary(name, GOOD))
    reaches(fleet, name, "AwaitingApproval", 1)
    fleet.client.approve(name, "canary")
    reaches(fleet, name, "Available", 1)
    return name


def writes(members, marks, namespace):
    return {
        member: [w for w in cluster.writes(since=marks[member]) if namespace in (w.namespace, w.name)]
        for member, cluster in members.items()
    }


def test_a_failing_image_stops_at_the_canary_and_is_rolled_back(fleet, members):
    name = released(fleet)
    marks = {member: cluster.audit_mark() for member, cluster in members.items()}

    result = fleet.cli("apply", "-f", "-", *WAIT, input=canary(name, BAD), status=1)
    assert "rolled back to revision 1" in result.stderr
    status = reaches(fleet, name, "Available", 3)
    assert images(members, name) == [GOOD] * 3
    assert [member for member, made in writes(members, marks, name).items() if made] == ["member-1"]
    rollback = status.rollout.rollback
    assert (rollback.from_revision, rollback.to_revision, rollback.automatic) == (2, 1, True)
    assert [each.outcome for each in fleet.client.revisions(name)] == ["Available", "Failed", "Available"]
    assert len(list(fleet.client.events(name, type="RolloutHalted"))) == 1

    story = " ".join(fleet.cli("status", name).stdout.splitlines()[:4])
    for part in ("automatically rolled back", "member-1", "ImagePullBackOff", "stage canary", "1 of 3 members"):
        assert part in story

    assert "--allow-rolled-back" in fleet.cli("apply", "-f", "-", input=canary(name, BAD), status=1).stderr
    assert fleet.client.placement(name).status.revision == 3
    fleet.cli("apply", "-f", "-", "--allow-rolled-back", input=canary(name, BAD))
    eventually(lambda: images(members, name) == [BAD, GOOD, GOOD])
    fleet.client.delete(name)


def test_each_revision_needs_its_own_approval_and_a_rollback_needs_none(fleet, members):
    name = released(fleet)
    fleet.cli("apply", "-f", "-", input=canary(name, NEWER))
    assert f"fleethub approve {name} canary" in reaches(fleet, name, "AwaitingApproval", 2).message
    assert images(members, name) == [NEWER, GOOD, GOOD]

    fleet.client.pause(name)
    fleet.cli("approve", name, "canary")
    reaches(fleet, name, "Paused", 2)
    assert images(members, name) == [NEWER, GOOD, GOOD]
    fleet.client.resume(name)
    (approval,) = reaches(fleet, name, "Available", 2).rollout.approvals
    assert (approval.stage, approval.revision, approval.approved_by) == ("canary", 2, fleet.client.whoami().name)
    assert images(members, name) == [NEWER] * 3

    fleet.cli("rollback", name, *WAIT)
    assert images(members, name) == [GOOD] * 3
    newest = next(fleet.client.revisions(name))
    assert (newest.number, newest.rollback.to_revision, newest.rollback.automatic) == (3, 1, False)


def test_a_placement_waits_on_each_member_for_the_one_it_depends_on(fleet, members):
    database, orders = EXAMPLES / "depends-on" / "database", EXAMPLES / "depends-on" / "orders"
    fleet.cli("apply", "-f", orders)
    eventually(lambda: "Waiting for database" in fleet.client.placement("orders").status.rollout.message)
    assert images(members, "orders") == [None] * 3

    fleet.cli("apply", "-f", database, "--member", "member-2")
    eventually(lambda: fleet.client.placement("orders").status.member_counts.available)
    assert images(members, "orders") == [None, GOOD, None]

    fleet.cli("apply", "-f", database)
    reaches(fleet, "orders", "Available", 1)
    assert images(members, "orders") == [GOOD] * 3

    text = "---\n".join(path.read_text() for path in database.iterdir())
    circular = text.replace("  defaultNamespace:", "  dependsOn: [orders]\n  defaultNamespace:")
    refusal = fleet.cli("apply", "-f", "-", input=circular, status=1).stderr
    assert "database" in refusal and "orders" in refusal


def forbid_image(cluster, namespace, image, request):
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}
    check = f"object.spec.template.spec.containers.all(c, c.image != '{image}')"
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": [{"expression": check, "message": "that image has not been scanned"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": namespace, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace}}
        cluster.create(header | {"spec": spec})
        request.addfinalizer(lambda kind=kind: cluster.delete(kind, namespace))
    # The API server loads a policy a moment after it is created.
    probe = ("set", "image", "-n", namespace, "deployment/web", f"web={image}", "--dry-run=server")
    eventually(lambda: "has not been scanned" in cluster.kubectl(*probe, check=False).stderr)


def test_a_server_preview_finds_a_denial_on_one_member_and_writes_to_none(fleet, members, request):
    name = released(fleet)
    forbid_image(members["member-3"], name, NEWER, request)
    marks = {member: cluster.audit_mark() for member, cluster in members.items()}

    fleet.cli("diff", "-f", "-", input=canary(name, GOOD), status=0)
    assert NEWER in fleet.cli("diff", "-f", "-", input=canary(name, NEWER), status=1).stdout
    preview = fleet.json("diff", "-f", "-", "--server", input=canary(name, NEWER), status=2)

    assert [group["members"] for group in preview["groups"]] == [list(ENVS)]
    assert all(run["answered"] for run in preview["dryRuns"])
    failures = {run["clusterName"]: run["failures"] for run in preview["dryRuns"]}
    (denial,) = failures.pop("member-3")
    assert (denial["reason"], denial["kind"], denial["name"]) == ("AdmissionDenied", "Deployment", "web")
    assert "has not been scanned" in denial["message"]
    assert failures == {"member-1": [], "member-2": []}

    assert not any(writes(members, marks, name).values())
    assert all(cluster.writes(since=marks[member], dry_runs=True) for member, cluster in members.items())
    assert fleet.client.placement(name).status.revision == 1

    new = fleet.cli("diff", "-f", "-", "--server", input=canary(f"{name}-new", GOOD), status=1).stdout
    assert "Not checked on member-1, member-2, member-3: 1 object whose Namespace or CRD is new." in new


@pytest.fixture(scope="module")
def prometheus(fleet, members, tmp_path_factory):
    """A real one. The metrics that it scrapes are simulated, from the members' real pods."""
    metrics = SimulatedMetrics({name: cluster.http_client for name, cluster in members.items()})
    server = Prometheus(tmp_path_factory.mktemp("prometheus"), reserve_port(), metrics.port)
    try:
        server.start()
        fleet.cli("endpoint", "add", "metrics", "--prometheus", server.url)
        yield server
    finally:
        server.process.kill()
        metrics.stop()


def metric_canary(name, image):
    text = "---\n".join(path.read_text() for path in sorted((EXAMPLES / "metric-canary").iterdir()))
    text = text.replace("duration: 10s", "duration: 4s").replace("interval: 2s", "interval: 1s")
    return text.replace("checkout", name).replace(GOOD, image)


@pytest.mark.long
def test_a_good_revision_outlasts_an_outage_of_prometheus_and_one_with_errors_is_rolled_back(
    fleet, members, prometheus
):
    name = unique("checkout")
    fleet.cli("apply", "-f", "-", *WAIT, input=metric_canary(name, GOOD))

    def measured(revision, result):
        checks = fleet.client.checks(name, revision=revision)
        return sum(each.result == result for check in checks for each in check.members[0].measurements)

    fleet.cli("apply", "-f", "-", input=metric_canary(name, NEWER))
    eventually(lambda: measured(2, "Passed"))
    prometheus.process.kill()
    try:
        # As many as would have passed it, and more than would have failed it.
        eventually(lambda: measured(2, "NoData") >= 5)
        assert (
            "no data from metrics for member-1: it cannot be reached" in reaches(fleet, name, "Progressing", 2).message
        )
        assert images(members, name) == [NEWER, GOOD, GOOD]
    finally:
        prometheus.start()
    reaches(fleet, name, "Available", 2)

    marks = {member: cluster.audit_mark() for member, cluster in members.items()}
    result = fleet.cli("apply", "-f", "-", *WAIT, input=metric_canary(name, "fleethub.invalid/errors"), status=1)
    assert "rolled back to revision 2" in result.stderr
    assert "failed on member-1: the value is 0.25, above the max of 0.01" in result.stderr
    reaches(fleet, name, "Available", 4)
    assert images(members, name) == [NEWER] * 3
    assert [member for member, written in writes(members, marks, name).items() if written] == ["member-1"]
    assert "the value is 0.25" in fleet.cli("checks", name, "--revision", "3").stdout


@pytest.mark.parametrize("value", ['"} or vector(1) # ', "'", "\\", ".*", "a|b", "x\ny", "é☃`$1"])
def test_prometheus_reads_a_members_label_as_text(prometheus, value):
    def ask(query):
        query = expand_query(query.replace("VALUE", "${MEMBER-CLUSTER-LABEL-KEY-k}"), "member", {"k": value})
        return httpx.get(f"{prometheus.url}/api/v1/query", params={"query": query}, trust_env=False).json()["data"]

    # `absent` gives back the label that it was asked for.
    for query in ('absent(nothing{k="VALUE"})', "absent(nothing{k='VALUE'})"):
        assert ask(query)["result"][0]["metric"] == {"k": value}
    eventually(lambda: ask('up{job=~"VALUE|simulated"}')["result"])
    assert not ask('up{job=~"VALUE"}')["result"]


def test_an_endpoint_that_hangs_holds_no_thread_that_another_placement_needs(fleet, members):
    namespace = members["member-1"].namespace()

    def apply(name, endpoint):
        check = {"type": "Check", "endpoint": endpoint, "duration": "1s"}
        spec = {"policy": {"placementType": "PickFixed", "clusterNames": ["member-1"]}}
        spec["strategy"] = {"stages": [{"name": "all", "afterStageTasks": [check]}]}
        fleet.client.apply(name, [config_map(name, "1", namespace)], PlacementSpec.model_validate(spec))

    with Endpoint() as hanging, Endpoint() as well:
        hanging.answer, well.answer = hanging.hang, lambda call: {"passed": True}
        for name, endpoint in (("hanging", hanging), ("well", well)):
            fleet.client.add_endpoint(EndpointRequest(name=name, type="Webhook", url=endpoint.url))
        stuck = [unique("stuck") for _ in range(12)]
        for name in stuck:
            apply(name, "hanging")
        eventually(lambda: {call["placement"] for call in hanging.calls} == set(stuck))
        apply(other := unique("other"), "well")
        reaches(fleet, other, "Available", 1)
        for name in stuck:
            assert fleet.client.delete(name).status.revision == 1
