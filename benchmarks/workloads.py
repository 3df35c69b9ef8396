"""The manifests and policies that the benchmarks place."""

from __future__ import annotations

import random

from fleet_api.base import Manifest
from fleet_api.spec.placement import PlacementSpec


def config_map(name: str) -> Manifest:
    """With 1 KB of data that no other has."""
    data = {"settings": random.Random(name).randbytes(512).hex()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": data}


def config_maps(prefix: str, count: int) -> list[Manifest]:
    return [config_map(f"{prefix}-{number}") for number in range(count)]


def application(name: str, image: str = "example.invalid/app:1") -> list[Manifest]:
    """A ConfigMap and a Deployment, both called `name`."""
    labels = {"app": name}
    container = {"name": "main", "image": image, "envFrom": [{"configMapRef": {"name": name}}]}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod},
    }
    return [config_map(name), deployment]


def pick(count: int) -> PlacementSpec:
    return PlacementSpec.model_validate({"policy": {"placementType": "PickN", "numberOfClusters": count}})
