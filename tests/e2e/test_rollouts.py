"""The rollout examples, on three real members labelled as the local fleet's are."""

from pathlib import Path

import pytest

from tests.support.fleet import Fleet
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
