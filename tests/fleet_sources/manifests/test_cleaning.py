"""Exports lose what belongs to their cluster; files that people wrote lose nothing that they chose."""

import copy

import pytest

from fleet_api.errors import InputError
from fleet_sources.manifests.documents import Document
from fleet_sources.manifests.prepare import prepare_manifests

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
OWNER = {"kind": "ReplicaSet", "name": "web-1", "uid": "1", "controller": True}


def written(kind, name="a", api="v1", metadata=None, **fields):
    metadata = {"name": name, "namespace": "shop", **(metadata or {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def exported(*args, **fields):
    manifest = written(*args, **fields)
    manifest["metadata"] |= {"uid": "1", "resourceVersion": "2", "generation": 3, "creationTimestamp": "2026-01-01"}
    return {**manifest, "status": {"phase": "Active"}}


def prepare(*contents, **options):
    before = copy.deepcopy(contents)
    prepared = prepare_manifests([Document(each, "in", 1) for each in contents], default_namespace=None, **options)
    assert contents == before
    again = [Document(each, "in", 1) for each in prepared.manifests]
    assert prepare_manifests(again, default_namespace=None, **options).manifests == prepared.manifests
    return prepared


def cleaned(manifest):
    return prepare(manifest).manifests[0]


def test_an_export_loses_server_fields_owners_and_markers():
    metadata = {
        "managedFields": [{"manager": "kubectl"}],
        "finalizers": ["x.io/guard"],
        "ownerReferences": [{"kind": "App", "name": "a", "uid": "1"}],
        "labels": {"fleethub/managed": "true"},
        "annotations": {LAST_APPLIED: "{}", "fleethub/placement": "old", "fleethub/prune": "false", "own": "kept"},
    }
    kept = {"annotations": {"fleethub/prune": "false", "own": "kept"}}
    assert cleaned(exported("W", api="x.io/v1", metadata=metadata)) == written("W", api="x.io/v1", metadata=kept)


@pytest.mark.parametrize(
    "manifest",
    [
        written("Service", spec={"clusterIP": "10.96.0.10", "ports": [{"port": 53, "nodePort": 30053}]}),
        written("Job", api="batch/v1", metadata={"labels": {"job-name": "a"}}, spec={"selector": {}}),
        written("PersistentVolumeClaim", metadata={"finalizers": ["x.io/guard"]}, spec={"volumeName": "mine"}),
        written("Pod", spec={"nodeName": "node-1"}),
        written("W", api="x.io/v1", status={"stored": "as given"}),
        written("Endpoints"),
        written("ServiceAccount", "default"),
        written("Secret", type="kubernetes.io/service-account-token"),
    ],
    ids=lambda manifest: manifest["kind"],
)
def test_what_a_person_wrote_is_kept(manifest):
    assert cleaned(manifest) == manifest


def test_the_empty_fields_that_generators_leave_do_not_make_an_export():
    manifest = written("Service", spec={"clusterIP": "10.96.0.10"})
    generated = written("Service", metadata={"creationTimestamp": None}, spec=manifest["spec"], status={"x": {}})
    assert cleaned(generated) == manifest


@pytest.mark.parametrize(
    ("kind", "sent", "node_port_kept"),
    [("NodePort", None, True), ("LoadBalancer", None, False), ("NodePort", "{}", False), ("X", '{"nodePort"', True)],
)
def test_an_exported_service_keeps_only_the_addresses_that_were_chosen(kind, sent, node_port_kept):
    spec = {"type": kind, "clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "ports": [{"nodePort": 30080}]}
    service = exported("Service", metadata={"annotations": {LAST_APPLIED: sent}} if sent else {}, spec=spec)
    assert cleaned(service)["spec"] == {"type": kind, "ports": [{"nodePort": 30080} if node_port_kept else {}]}


JOB_LABELS = {"controller-uid": "1", "batch.kubernetes.io/controller-uid": "1", "job-name": "a", "app": "a"}
JOB = {"selector": {"matchLabels": JOB_LABELS}, "template": {"metadata": {"labels": JOB_LABELS}}}
BOUND = {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}


@pytest.mark.parametrize(
    ("manifest", "spec"),
    [
        (exported("Service", spec={"clusterIP": "None"}), {"clusterIP": "None"}),
        (exported("Job", api="batch/v1", spec=JOB), {"template": {"metadata": {"labels": {"app": "a"}}}}),
        (exported("Job", api="batch/v1", spec={**JOB, "manualSelector": True}), {**JOB, "manualSelector": True}),
        (exported("PersistentVolumeClaim", metadata=BOUND, spec={"volumeName": "pvc-1"}), {}),
        (exported("PersistentVolumeClaim", spec={"volumeName": "mine"}), {"volumeName": "mine"}),
        (exported("PersistentVolume", spec={"claimRef": {"name": "a", "uid": "1"}}), {"claimRef": {"name": "a"}}),
        (exported("Pod", spec={"nodeName": "node-1", "containers": []}), {"containers": []}),
    ],
)
def test_an_exported_spec_loses_what_its_cluster_filled_in(manifest, spec):
    assert cleaned(manifest)["spec"] == spec


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (exported("Pod", metadata={"ownerReferences": [OWNER]}), "ReplicaSet web-1 makes it"),
        (exported("Secret", type="helm.sh/release.v1", data={"release": "QUFB" * 91_000}), "Helm's own bookkeeping"),
        (written("ConfigMap", "kube-root-ca.crt"), "every cluster"),
        (exported("Secret", metadata={"annotations": {"kubernetes.io/service-account.uid": "1"}}), "generated token"),
        (exported("Endpoints", "web"), "Service web makes it"),
        (exported("Service", "kubernetes", metadata={"namespace": "default"}), "every cluster"),
        (exported("ServiceAccount", "default"), "every namespace"),
        (exported("Event"), "records the state"),
        (exported("ConfigMap", metadata={"deletionTimestamp": "2026-01-01"}), "being deleted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_generated_object_is_skipped_and_listed_unless_asked_for(manifest, why):
    service = exported("Service", "web", spec={"selector": {"app": "web"}})

    prepared = prepare(service, manifest)

    [skipped] = prepared.skipped
    assert (skipped.kind, skipped.name, len(prepared.manifests)) == (manifest["kind"], manifest["metadata"]["name"], 1)
    assert why in skipped.why
    included = prepare(service, manifest, include_generated=True)
    assert (len(included.manifests), included.skipped) == (2, [])
    assert "ownerReferences" not in included.manifests[1]["metadata"]


def test_exported_objects_that_a_person_made_or_changed_are_not_skipped():
    account = exported("ServiceAccount", "default", imagePullSecrets=[{"name": "registry"}])
    assert prepare(account, exported("Service", "db", spec={}), exported("Endpoints", "db")).skipped == []


def test_an_input_of_generated_objects_alone_is_refused():
    with pytest.raises(InputError, match="--include-generated"):
        prepare(exported("Event"))
