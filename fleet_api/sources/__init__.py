"""Gathering what a Placement's `sources` name: files, kustomizations and charts. Nothing here prints."""
