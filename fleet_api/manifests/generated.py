"""Recognising objects that a cluster or a tool makes for itself, and that a member would make again."""

from __future__ import annotations

from collections.abc import Container

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.manifests.cleaning import is_export, mappings_in

_RECORDS = {
    "/Event",
    "events.k8s.io/Event",
    "coordination.k8s.io/Lease",
    "metrics.k8s.io/PodMetrics",
    "metrics.k8s.io/NodeMetrics",
    "/Node",
}
_PUBLISHED_CERTIFICATES = {"istio-ca-root-cert", "openshift-service-ca.crt"}


def why_generated(manifest: Manifest, identity: Identity, selecting_services: Container[Identity]) -> str | None:
    """Why the object is not placed; None if it is. `selecting_services` are the input's Services with a selector."""
    metadata = manifest["metadata"]
    for owner in mappings_in(metadata.get("ownerReferences")):
        if owner.get("controller") is True or owner.get("kind") == "Pod":
            maker = f"{owner.get('kind')} {owner.get('name')}"
            return f"{maker if maker.isprintable() and len(maker) < 320 else 'its owner'} makes it"
    if identity.group_kind in ("/Secret", "/ConfigMap") and (
        manifest.get("type") == "helm.sh/release.v1" or identity.name.startswith("sh.helm.release.v1.")
    ):
        return "it is Helm's own bookkeeping, the record of a release"
    if identity.group_kind == "/ConfigMap" and identity.name == "kube-root-ca.crt":
        return "every cluster publishes its own"
    # One that a person wrote, to ask for a token, has no UID yet.
    if identity.is_secret and "kubernetes.io/service-account.uid" in metadata.get("annotations", {}):
        return "it is a generated token, good only in the cluster that made it"
    return _why_not_exported(manifest, identity, selecting_services) if is_export(manifest) else None


def _why_not_exported(manifest: Manifest, identity: Identity, selecting_services: Container[Identity]) -> str | None:
    metadata, kind = manifest["metadata"], identity.group_kind
    if metadata.get("deletionTimestamp"):
        return "it was being deleted"
    if kind in _RECORDS:
        return "it records the state of the cluster that it came from"
    if kind == "/ConfigMap" and identity.name in _PUBLISHED_CERTIFICATES:
        return "every cluster publishes its own"
    if (identity.namespace, identity.name) == ("default", "kubernetes") and kind in (
        "/Service",
        "/Endpoints",
        "discovery.k8s.io/EndpointSlice",
    ):
        return "every cluster has its own"
    if kind == "/Endpoints" and (
        identity._replace(kind="Service") in selecting_services
        or "endpoints.kubernetes.io/managed-by" in metadata.get("labels", {})
    ):
        return f"Service {identity.name} makes it"
    if kind == "/ServiceAccount" and identity.name == "default":
        customised = manifest.keys() - {"apiVersion", "kind", "metadata", "secrets", "status"}
        if not (customised or metadata.get("annotations") or metadata.get("labels")):
            return "every namespace gets its own"
    return None
