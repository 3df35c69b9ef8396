"""A placement's spec, and the request that submits one."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from fleet_api.base import Name, StrictModel
from fleet_api.spec.overrides import Override
from fleet_api.spec.policy import Failover, Policy, ReplicaScheduling
from fleet_api.spec.strategy import DisruptionBudget, Strategy


class PlacementSpec(StrictModel):
    default_namespace: str | None = Field(
        default=None,
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        max_length=63,
        description="The namespace of manifests that name none.",
    )
    depends_on: list[Name] = Field(default=[], max_length=100, description="Placements that must be available first.")
    policy: Policy = Field(default_factory=Policy, description="Which members get the placement.")
    replica_scheduling: ReplicaScheduling | None = Field(default=None, description="Divides replicas among members.")
    failover: Failover | None = Field(default=None, description="Replaces silent members of a PickN placement.")
    disruption_budget: DisruptionBudget | None = Field(default=None, description="Limits drains.")
    overrides: list[Override] = Field(default=[], max_length=1000, description="Changes for some members.")
    strategy: Strategy = Field(default_factory=Strategy, description="How it is rolled out, applied and removed.")
    revision_history_limit: int = Field(default=10, ge=1, le=1000, description="How many revisions are kept.")


class PlacementRequest(StrictModel):
    spec: PlacementSpec = Field(default_factory=PlacementSpec)
    manifests: list[dict[str, Any]]
