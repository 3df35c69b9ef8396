"""Manifests from elsewhere than files: a kustomization, a Helm chart, a running namespace."""

from hub.cli.sources.cluster import from_cluster
from hub.cli.sources.helm import from_helm
from hub.cli.sources.kustomize import from_kustomize

__all__ = ["from_cluster", "from_helm", "from_kustomize"]
