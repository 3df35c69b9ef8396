"""A placement's spec, and the request that submits one."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from fleet_api.base import Name, StrictModel
from fleet_api.spec.overrides import Override
from fleet_api.spec.policy import Failover, Policy, ReplicaScheduling
from fleet_api.spec.strategy import DisruptionBudget, Strategy


class PlacementSpec(StrictModel):
    default_namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)
    depends_on: list[Name] = Field(default=[], max_length=100)
    policy: Policy = Field(default_factory=Policy)
    replica_scheduling: ReplicaScheduling | None = None
    failover: Failover | None = None
    disruption_budget: DisruptionBudget | None = None
    overrides: list[Override] = Field(default=[], max_length=1000)
    strategy: Strategy = Field(default_factory=Strategy)
    revision_history_limit: int = Field(default=10, ge=1, le=1000)


class PlacementRequest(StrictModel):
    spec: PlacementSpec = Field(default_factory=PlacementSpec)
    manifests: list[dict[str, Any]]
