"""The health of well-known custom resources. The statuses are written here, in the shapes that their operators use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_api.identity import Identity
from member_agent.health.custom_resources import _RULES
from member_agent.health.readiness import read_health

OK, WAITS, FAILS, UNTRACKED = "Available", "Progressing", "WorkloadFailed", "NotTrackable"


def _is(generation=None, **statuses):
    seen = {"observedGeneration": generation} if generation else {}
    return {"conditions": [{"type": type, "status": str(status), **seen} for type, status in statuses.items()]}


def _reason(group_kind, status, spec=None):
    group, kind = group_kind.split("/")
    metadata = {"name": "a", "generation": 2}
    live = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec or {}, "status": status}
    return read_health(Identity.of(live), live, []).condition.reason


def _application(health="Healthy", sync="Synced", revision="v2", **more):
    compared = {"source": {"targetRevision": revision}}
    return {"health": {"status": health}, "sync": {"status": sync, "comparedTo": compared}, **more}


_SOURCE, _PARENT = {"source": {"targetRevision": "v2"}}, {"parentRefs": [{"name": "edge"}]}
_GATEWAY = _is(2, Accepted=True, Programmed=True)
_CASES = {
    "argoproj.io/Rollout": [
        (OK, {"observedGeneration": "2", "phase": "Healthy", **_is(Available=True)}),
        (WAITS, {"observedGeneration": "1", "phase": "Healthy", **_is(Available=True)}),
        (WAITS, {"observedGeneration": "1", "phase": "Degraded", **_is(Available=True)}),
        (FAILS, {"observedGeneration": "2", "phase": "Degraded", **_is(Available=True)}),
        (WAITS, {"observedGeneration": "2", "phase": "Paused", **_is(Available=True)}),
        (WAITS, {"phase": "Healthy", "workloadObservedGeneration": "1"}, {"workloadRef": {"name": "web"}}),
        (WAITS, {}),
    ],
    "argoproj.io/Application": [
        (OK, _application(), _SOURCE),
        (WAITS, _application(revision="v1"), _SOURCE),
        (WAITS, _application(sync="OutOfSync"), _SOURCE),
        (FAILS, _application(sync="OutOfSync", operationState={"phase": "Failed"}), _SOURCE),
        (FAILS, _application("Degraded"), _SOURCE),
        (FAILS, _application(sync="Unknown", conditions=[{"type": "ComparisonError"}]), _SOURCE),
    ],
    "argoproj.io/ApplicationSet": [(WAITS, _is(ErrorOccurred=True, ResourcesUpToDate=False))],
    "cert-manager.io/Certificate": [(OK, _is(2, Ready=True)), (WAITS, _is(1, Ready=True)), (WAITS, {})],
    "kustomize.toolkit.fluxcd.io/Kustomization": [
        (WAITS, {"observedGeneration": -1}),
        (OK, {"observedGeneration": 1}, {"suspend": True}),
        (FAILS, {"observedGeneration": 2, **_is(2, Stalled=True, Ready=False)}),
    ],
    "source.toolkit.fluxcd.io/HelmRepository": [(UNTRACKED, {"observedGeneration": -1}, {"type": "oci"})],
    "monitoring.coreos.com/Prometheus": [
        (OK, _is(2, Available=True, Reconciled=True)),
        (WAITS, _is(2, Available=True, Reconciled=False)),
        (WAITS, _is(2, Available="Degraded", Reconciled=True)),
        (UNTRACKED, {}),
    ],
    "gateway.networking.k8s.io/Gateway": [
        (OK, _GATEWAY),
        (WAITS, _is(Accepted="Unknown", Programmed="Unknown")),
        (WAITS, {**_GATEWAY, "listeners": [{"name": "https", **_is(2, ResolvedRefs=False)}]}),
    ],
    "gateway.networking.k8s.io/HTTPRoute": [
        (OK, {"parents": [_is(1, Accepted=False), _is(2, Accepted=True)]}, _PARENT),
        (WAITS, {"parents": [_is(1, Accepted=True)]}, _PARENT),
        (WAITS, {"parents": [_is(2, Accepted=True, ResolvedRefs=False)]}, _PARENT),
    ],
    "external-secrets.io/ExternalSecret": [(OK, _is(Ready=True)), (WAITS, _is(Ready=False)), (WAITS, {})],
    "external-secrets.io/ClusterExternalSecret": [(WAITS, _is(PartiallyReady=True))],
    "bitnami.com/SealedSecret": [(OK, _is(Synced=True)), (WAITS, {"observedGeneration": 2, **_is(Synced=False)})],
    "keda.sh/ScaledObject": [(OK, _is(Ready=True, Active=False)), (WAITS, _is(Ready=True, Fallback=True))],
    "serving.knative.dev/Service": [(OK, {"observedGeneration": 2, **_is(Ready=True)}), (WAITS, {})],
    "s3.aws.upbound.io/Bucket": [
        (OK, _is(Ready=True, Synced=True), {"forProvider": {}}),
        (WAITS, _is(Ready=True, Synced=False), {"forProvider": {}}),
        (WAITS, _is(Synced=True), {"forProvider": {}}),
    ],
    "pkg.crossplane.io/Provider": [(WAITS, _is(Installed=True, Healthy=False))],
    "postgresql.cnpg.io/Cluster": [
        (OK, {"phase": "Cluster in healthy state", **_is(Ready=True)}),
        (WAITS, {"phase": "Upgrading cluster", **_is(Ready=True)}),
    ],
    "kafka.strimzi.io/Kafka": [(OK, _is(Ready=True)), (WAITS, {"observedGeneration": 2, **_is(NotReady=True)})],
    "elasticsearch.k8s.elastic.co/Elasticsearch": [
        (OK, {"observedGeneration": 2, "phase": "Ready", "health": "yellow"}),
        (WAITS, {"observedGeneration": 2, "phase": "Ready", "health": "red"}),
        (WAITS, {"observedGeneration": 2, "phase": "ApplyingChanges", "health": "green"}),
        (WAITS, {"phase": "Ready", "health": "green", "availableNodes": 2}, {"nodeSets": [{"count": 3}]}),
        (FAILS, {"observedGeneration": 2, "phase": "Invalid"}),
    ],
    "kibana.k8s.elastic.co/Kibana": [(WAITS, {"observedGeneration": 2, "health": "red"})],
    "flagger.app/Canary": [(OK, {"phase": "Succeeded"}), (FAILS, {"phase": "Failed"})],
}


@pytest.mark.parametrize("kind", _CASES)
def test_a_well_known_kind_reads_as_its_operator_means_it(kind):
    assert [_reason(kind, *case[1:]) for case in _CASES[kind]] == [case[0] for case in _CASES[kind]]


_WORDS = st.sampled_from(
    [
        *("conditions", "type", "status", "Ready", "True", "observedGeneration", "phase", "health", "sync", "²"),
        *("parents", "listeners", "comparedTo", "sources", "nodeSets", "count", "availableNodes", "message"),
    ]
)
_JSON = st.recursive(
    st.none() | st.integers() | _WORDS, lambda each: st.lists(each) | st.dictionaries(_WORDS, each), max_leaves=12
)


@given(st.sampled_from([*_RULES, "example.com/Widget"]), _JSON, _JSON)
def test_a_status_of_any_shape_can_be_read(kind, status, spec):
    assert _reason(kind, status, spec) in (OK, WAITS, FAILS, UNTRACKED)
