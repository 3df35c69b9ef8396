"""The order in which objects are applied. They are pruned in reverse."""

from __future__ import annotations

from collections.abc import Collection

import orjson

from fleet_api.identity import Identity
from member_agent.cluster.discovery import is_built_in
from member_agent.health.conditions import mapping

_PHASES = [
    "Namespace CustomResourceDefinition",
    # A binding is checked against its role, and a token Secret is deleted if its ServiceAccount is missing.
    "ServiceAccount Role ClusterRole ResourceQuota LimitRange PriorityClass RuntimeClass StorageClass",
    "(other built-in kinds)",
    "Deployment StatefulSet DaemonSet ReplicaSet ReplicationController Job CronJob Pod",
    # After their operators, so that when they are pruned those are still there to run their finalizers.
    "(custom resources)",
    # These intercept requests, and would refuse the objects that bring up their own backends.
    "MutatingWebhookConfiguration ValidatingWebhookConfiguration APIService "
    "MutatingAdmissionPolicyBinding ValidatingAdmissionPolicyBinding",
]
_PHASE_OF_KIND = {kind: phase for phase, kinds in enumerate(_PHASES) for kind in kinds.split()}
_BUILT_IN, _CUSTOM = _PHASES.index("(other built-in kinds)"), _PHASES.index("(custom resources)")


def phase_of(identity: Identity) -> int:
    return _PHASE_OF_KIND.get(identity.kind, _BUILT_IN) if is_built_in(identity.group) else _CUSTOM


def is_unused_crd(identity: Identity, manifest: bytes, kinds: Collection[tuple[str, str]]) -> bool:
    """Whether it is a CRD that defines none of the groups and kinds being applied. It then goes after the other CRDs.

    The API server gets CRDs ready one by one, in the order of their creation, and takes up to a second for a large one.
    """
    if identity.group_kind != "apiextensions.k8s.io/CustomResourceDefinition":
        return False
    group = identity.name.partition(".")[2]
    names = [kind for each, kind in kinds if each == group]
    return not (names and manifest and mapping(orjson.loads(manifest), "spec", "names").get("kind") in names)
