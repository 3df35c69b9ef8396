"""Reading a placement from files, kustomizations, a Helm chart or a running namespace. Nothing here prints."""
