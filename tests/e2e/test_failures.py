"""Real failures on real members, as `fleethub failures` shows them."""

import re

import pytest

from fleet_api.reasons import Reason
from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet
from tests.support.names import unique
from tests.support.waiting import eventually

MARKUP = "[bold red]no[/] <b>entry</b>"
ADMISSION = "admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module")
def cli(clusters, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        for cluster, region in zip(clusters(2), ("east", "west"), strict=True):
            fleet.add_member(cluster, region, {"region": region}, wait=False)
        fleet.wait_joined()
        yield CommandLine(fleet)


def manifest(kind, name, namespace=None, api_version="v1", **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def deny_config_maps_named_denied(cluster, namespace, request):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [rule],
        },
        "validations": [{"expression": "object.metadata.name != 'denied'", "message": f"{MARKUP} \x1b[2J"}],
    }
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        cluster.create(manifest(kind, namespace, None, ADMISSION, spec=spec))
        request.addfinalizer(lambda kind=kind: cluster.delete(kind, namespace))
    probe = manifest("ConfigMap", "denied", namespace)
    eventually(
        lambda: cluster.http.post(cluster.path("ConfigMap", None, namespace) + "?dryRun=All", json=probe).is_error
    )


def test_six_different_failures_are_six_groups_each_with_its_remedy(cli, clusters, request):
    east, _ = members = clusters(2)
    namespace = unique("six")
    for member in members:
        member.create(manifest("Namespace", namespace))
        member.apply(manifest("ConfigMap", "contested", namespace, data={"size": "1"}), manager="some-operator")
        quota = member.create(manifest("ResourceQuota", "none", namespace, spec={"hard": {"services": "0"}}))
        eventually(lambda member=member, quota=quota: member.get(quota)["status"].get("used"))
    deny_config_maps_named_denied(east, namespace, request)
    labels = {"app": "web"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "fleethub.invalid/fail"}]}}
    deployment = {"selector": {"matchLabels": labels}, "template": pod}
    failing = {
        Reason.OBJECT_TOO_LARGE: manifest("ConfigMap", "large", namespace, data={"a": "x" * 1_100_000}),
        Reason.FIELD_CONFLICT: manifest("ConfigMap", "contested", namespace, data={"size": "2"}),
        Reason.KIND_NOT_SERVED: manifest("Widget", "unknown", namespace, "example.com/v1"),
        Reason.QUOTA_EXCEEDED: manifest("Service", "web", namespace, spec={"ports": [{"port": 80}]}),
        Reason.ADMISSION_DENIED: manifest("ConfigMap", "denied", namespace),
        Reason.IMAGE_PULL_FAILED: manifest("Deployment", "web", namespace, "apps/v1", spec=deployment),
    }

    cli("apply", "six", "-f", "-", input=list(failing.values()))

    def member_counts():
        return sorted((group["reason"], group["memberCount"]) for group in cli.json("failures", "six")["items"])

    expected = sorted((reason, 1 if reason == Reason.ADMISSION_DENIED else 2) for reason in failing)
    eventually(lambda: member_counts() == expected)
    entries = cli("failures", "six").stdout.split("\n\n")
    assert len(entries) == 6
    by_reason = {entry.split()[0]: entry for entry in entries}
    for reason, each in failing.items():
        assert reason.remedy in by_reason[reason]
        assert f"{each['kind']} {namespace}/{each['metadata']['name']}" in by_reason[reason]
    denied = by_reason[Reason.ADMISSION_DENIED]
    assert "region=east" not in denied, "chance explains any label of one failing member"
    assert MARKUP in denied
    assert "\x1b" not in denied
    assert cli("failures", "six", "--member", "west", "--kind", "Service").stdout.count("Remedy") == 1


def test_250_resources_with_one_cause_are_one_short_entry_and_can_all_be_listed(cli, clusters):
    namespace = unique("absent")
    names = [f"settings-{number}" for number in range(250)]

    cli("apply", "many", "-f", "-", "--member", "east", input=[manifest("ConfigMap", n, namespace) for n in names])

    eventually(lambda: cli.json("status", "many")["status"]["failedPlacementCount"] == 250)
    entry = cli("failures", "many").stdout
    assert entry.startswith("NamespaceMissing  250 resources on 1 member")
    assert len(entry.splitlines()) <= 8
    [group] = re.findall(r"fleethub failures --group (\S+)", entry)
    rows = [line for line in cli("failures", "--group", group).stdout.splitlines() if line.startswith("many ")]
    assert sorted(re.search(r"/(settings-\d+)", row)[1] for row in rows) == sorted(names)

    clusters(1)[0].create(manifest("Namespace", namespace))
    cli("retry", "--group", group)
    eventually(lambda: cli.json("failures", "many")["items"] == [])
