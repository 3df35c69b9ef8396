"""Failures that a retry can cure, how they are grouped, and previews of them."""

import pytest

from fleet_api.client import Client
from fleet_api.models.members import Scope, TokenRequest
from tests.member_agent.harness import install_policy
from tests.member_agent.objects import (
    config_map,
    definition,
    job,
    manifest,
    only_in,
    pod_spec,
    policy,
    service,
    webhook,
    webhooks,
    widget,
)
from tests.support.names import unique
from tests.support.waiting import eventually


def test_objects_in_one_missing_namespace_are_one_failure_that_ends_when_it_comes(new_placement, cluster):
    placement, namespace = new_placement(), unique("later")
    placement.submit(*(config_map(namespace, f"c{n}") for n in range(20)), service(namespace))

    def group():
        groups = list(placement.client.failures(placement.name))
        return [(each.reason, each.count) for each in groups] == [("NamespaceMissing", 21)]

    eventually(group)
    new_placement().apply(manifest("v1/Namespace", namespace))
    placement.wait("applied")
    assert cluster.get(service(namespace))


def test_a_kind_that_is_not_served_is_retried_until_its_crd_comes(placement, cluster, ns):
    crd = definition()
    placement.submit(widget(crd, ns))
    assert f"no kind Widget in {crd['spec']['group']}/v1" in placement.expect(widget(crd), "KindNotServed").message

    cluster.create(crd)
    placement.wait("applied")
    assert cluster.get(widget(crd, ns))

    cluster.delete(crd)
    placement.expect(widget(crd), "KindNotServed")
    placement.withdraw()


def test_a_custom_kind_with_no_namespace_is_placed_without_one(placement, cluster):
    crd = cluster.create(definition(scope="Cluster"))

    placement.apply(widget(crd))

    eventually(lambda: placement.resource(widget(crd)).namespace == "")
    assert cluster.get(widget(crd))
    placement.withdraw()
    assert cluster.get(widget(crd)) is None


def test_an_author_limited_to_namespaces_cannot_place_a_cluster_scoped_custom_kind(new_placement, fleet, cluster, ns):
    crd = cluster.create(definition(scope="Cluster"))
    token = fleet.client.create_token(TokenRequest(name=ns, role="deployer", scope=Scope(namespaces=[ns]))).token
    with Client(fleet.url, token) as deployer:
        placement = new_placement(client=deployer)
        placement.submit(widget(crd, ns))

        assert "limited to namespaces" in placement.expect(widget(crd), "Forbidden").message
    assert cluster.get(widget(crd)) is None


def test_a_full_quota_is_named_and_retry_applies_the_object_once_there_is_room(placement, cluster, ns):
    quota = cluster.create(manifest("v1/ResourceQuota", "tight", ns, spec={"hard": {"services": "0"}}))
    eventually(lambda: cluster.get(quota).get("status", {}).get("used"))
    placement.submit(service(ns))
    assert "exceeded quota: tight" in placement.expect(service(ns), "QuotaExceeded").message

    cluster.delete(quota)
    placement.client.retry(placement.name)

    placement.wait("applied")
    assert cluster.get(service(ns))


@pytest.mark.kubernetes(22)
def test_retry_tries_a_permanent_failure_once_more(placement, cluster, ns):
    invalid = service(ns, ports=[{"port": 70000}])
    placement.submit(invalid)
    placement.expect(invalid, "InvalidManifest")
    mark = cluster.audit_mark()

    placement.client.retry(placement.name)

    assert [w.status for w in eventually(lambda: [w for w in cluster.writes(since=mark) if w.namespace == ns])] == [422]
    placement.expect(invalid, "InvalidManifest")


@pytest.mark.kubernetes(23)
def test_pod_security_is_an_admission_denial(placement, cluster, ns):
    cluster.patch("Namespace", ns, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    pod = manifest("v1/Pod", "root", ns, spec=pod_spec())

    placement.submit(pod)

    assert "violates PodSecurity" in placement.expect(pod, "AdmissionDenied").message
    assert cluster.get(pod) is None


@pytest.mark.kubernetes(22)
def test_a_webhook_that_does_not_answer_holds_up_only_its_objects_and_is_retried(placement, cluster, ns):
    hook = webhook("starting", group="", resource="configmaps", namespaceSelector=only_in(ns))
    configuration = cluster.create(webhooks(ns, [hook], "Validating"))
    collection = cluster.path("ConfigMap", None, ns)
    eventually(lambda: cluster.http.post(collection, json=config_map(ns), params={"dryRun": "All"}).is_error)

    placement.submit(config_map(ns), service(ns))

    assert '"starting.example.com"' in placement.expect(config_map(ns), "WebhookUnavailable").message
    placement.expect(service(ns), "Applied")
    cluster.delete(configuration)
    placement.wait("applied")
    assert cluster.get(config_map(ns))


@pytest.fixture
def preview(placement, cluster):
    def run(*manifests):
        mark = cluster.audit_mark()
        (dry_run,) = placement.client.diff(placement.name, manifests, server=True).dry_runs
        assert dry_run.answered
        names = {each["metadata"]["name"] for each in manifests}
        assert [write for write in cluster.writes(since=mark) if write.name in names and write.verb != "delete"] == []
        return {each.name: each.reason for each in dry_run.failures}

    return run


def test_a_preview_finds_denials_conflicts_and_immutable_fields_and_writes_nothing(preview, placement, cluster, ns):
    placement.apply(job(ns), job(ns, "renewed"))
    cluster.apply(config_map(ns, "contested", mode="theirs"), manager="tuner")
    install_policy(cluster, policy(ns, "services", "false"), service(ns))
    renewed = job(ns, "renewed", image="job:2", annotations={"fleethub/recreate": "true"})
    before = cluster.get(renewed)["metadata"]["uid"]

    found = preview(
        job(ns, image="job:2"), renewed, config_map(ns, "contested", mode="ours"), service(ns), config_map(ns)
    )

    assert found == {"migrate": "ImmutableField", "contested": "FieldConflict", "web": "AdmissionDenied"}
    assert cluster.get(config_map(ns)) is None and cluster.get(renewed)["metadata"]["uid"] == before


def test_a_preview_allows_for_the_namespaces_and_crds_that_the_change_brings(preview):
    namespace, crd = unique("new"), definition()
    brought = [manifest("v1/Namespace", namespace), crd, config_map(namespace), widget(crd, namespace)]

    found = preview(*brought, config_map("nowhere", "lost"), widget(definition(), namespace, "unknown"))

    assert found == {"lost": "NamespaceMissing", "unknown": "KindNotServed"}
