"""Building a kustomization with kustomize."""
