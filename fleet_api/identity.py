"""What makes two manifests the same object: group, kind, namespace and name."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

_CLUSTER_SCOPED = {
    "": "ComponentStatus Namespace Node PersistentVolume",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IPAddress IngressClass ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodSecurityPolicy",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}
BUILT_IN_CLUSTER_KINDS = frozenset(
    f"{group}/{kind}" for group, kinds in _CLUSTER_SCOPED.items() for kind in kinds.split()
)


class Identity(NamedTuple):
    """An object's identity. The core group and a missing namespace are empty strings."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> Identity:
        metadata = manifest["metadata"]
        group = manifest["apiVersion"].rpartition("/")[0]
        name = metadata.get("name") or metadata.get("generateName") or ""  # Only a hook may have no name.
        return cls(group, manifest["kind"], metadata.get("namespace") or "", name)

    @classmethod
    def parse(cls, key: str) -> Identity:
        """A hook's key goes on after a %, which no name contains."""
        return cls(*key.partition("%")[0].split("/", 3))

    @property
    def key(self) -> str:
        """The identity as one string, which the hub stores and indexes."""
        return "/".join(self)

    @property
    def group_kind(self) -> str:
        return f"{self.group}/{self.kind}"

    @property
    def is_secret(self) -> bool:
        return self.group_kind == "/Secret"

    def scoped(self, cluster_kinds: Container[str]) -> Identity:
        """The identity once its kind is known to be one of `cluster_kinds` (`group/Kind`) or not."""
        return self._replace(namespace="") if self.group_kind in cluster_kinds else self

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def version_of(manifest: Mapping[str, Any]) -> str:
    return str(manifest["apiVersion"].rpartition("/")[2])


def cluster_kinds_defined_by(manifests: Iterable[Mapping[str, Any]]) -> frozenset[str]:
    """The cluster-scoped kinds (`group/Kind`) that the CRDs among these manifests define."""
    kinds = set()
    for manifest in manifests:
        match manifest:
            case {
                "kind": "CustomResourceDefinition",
                "spec": {"scope": "Cluster", "group": str(group), "names": {"kind": str(kind)}},
            }:
                kinds.add(f"{group}/{kind}")
    return frozenset(kinds)
