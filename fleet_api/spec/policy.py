"""Which members a placement goes to, and how its replicas are divided among them."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from fleet_api.base import Name, StrictModel
from fleet_api.spec.selectors import (
    ClusterSelector,
    ClusterSelectorTerm,
    LabelKey,
    LabelSelector,
    LabelValue,
    ResourceSelector,
)
from fleet_api.wording import some


class Taint(StrictModel):
    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule"] = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(StrictModel):
    key: LabelKey | Literal[""] = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: LabelValue = ""
    effect: Literal["NoSchedule", ""] = ""

    @model_validator(mode="after")
    def _suits_operator(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("operator Equal needs a key; to tolerate every taint, use operator Exists")
        return self


class PreferredClusterSelector(StrictModel):
    weight: int = Field(ge=-100, le=100)
    preference: ClusterSelectorTerm


class ClusterAffinity(StrictModel):
    required_during_scheduling_ignored_during_execution: ClusterSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[PreferredClusterSelector] = Field(
        default=[], max_length=100
    )

    @model_validator(mode="after")
    def _terms_suit_their_place(self) -> Self:
        required = self.required_during_scheduling_ignored_during_execution
        if required and any(term.property_sorter for term in required.cluster_selector_terms):
            raise ValueError("a propertySorter belongs in a preferred term, not a required one")
        if any(term.preference.property_selector for term in self.preferred_during_scheduling_ignored_during_execution):
            raise ValueError("a propertySelector belongs in a required term, not a preferred one")
        return self


class Affinity(StrictModel):
    cluster_affinity: ClusterAffinity | None = None


class TopologySpreadConstraint(StrictModel):
    topology_key: LabelKey
    max_skew: int = Field(default=1, ge=1)
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"


class Policy(StrictModel):
    placement_type: Literal["PickAll", "PickN", "PickFixed"] = "PickAll"
    cluster_names: list[Name] = Field(default=[], max_length=10_000)
    number_of_clusters: int | None = Field(default=None, ge=0, le=100_000)
    affinity: Affinity | None = None
    topology_spread_constraints: list[TopologySpreadConstraint] = Field(default=[], max_length=10)
    tolerations: list[Toleration] = Field(default=[], max_length=100)

    @property
    def required_terms(self) -> list[ClusterSelectorTerm]:
        affinity = self.affinity.cluster_affinity if self.affinity else None
        required = affinity.required_during_scheduling_ignored_during_execution if affinity else None
        return required.cluster_selector_terms if required else []

    @property
    def preferred_terms(self) -> list[PreferredClusterSelector]:
        affinity = self.affinity.cluster_affinity if self.affinity else None
        return affinity.preferred_during_scheduling_ignored_during_execution if affinity else []

    def __str__(self) -> str:
        count = "" if self.number_of_clusters is None else f" {self.number_of_clusters}"
        names = f" {some(self.cluster_names)}" if self.cluster_names else ""
        where = " or ".join(filter(None, (str(term.label_selector or "") for term in self.required_terms)))
        return f"{self.placement_type}{count}{names}{where and f' where {where}'}"

    @model_validator(mode="after")
    def _fields_suit_type(self) -> Self:
        kind = self.placement_type
        for field, given, types, needed in (
            ("clusterNames", self.cluster_names, ("PickFixed",), True),
            ("numberOfClusters", self.number_of_clusters is not None, ("PickN",), True),
            ("topologySpreadConstraints", self.topology_spread_constraints, ("PickN",), False),
            ("preferred affinity", self.preferred_terms, ("PickN",), False),
            ("required affinity", self.required_terms, ("PickAll", "PickN"), False),
        ):
            if given and kind not in types:
                raise ValueError(f"{field} needs placementType {' or '.join(types)}, not {kind}")
            if needed and not given and kind in types:
                raise ValueError(f"placementType {kind} needs {field}")
        return self


class StaticWeight(StrictModel):
    """The weight of the members named or matched. With neither, of every member."""

    cluster_names: list[Name] = []
    label_selector: LabelSelector | None = None
    weight: int = Field(ge=0, le=1_000_000)


class ReplicaScheduling(StrictModel):
    """Divides `spec.replicas` among the chosen members. With no selectors, of each Deployment and StatefulSet."""

    type: Literal["StaticWeight", "AvailableCapacity"] = "StaticWeight"
    resource_selectors: list[ResourceSelector] = []
    weights: list[StaticWeight] = []

    @model_validator(mode="after")
    def _weights_are_static(self) -> Self:
        if self.weights and self.type != "StaticWeight":
            raise ValueError("weights needs type StaticWeight")
        return self


class Failover(StrictModel):
    after_seconds: int = Field(ge=0, le=10**8, description="How long a member is silent before it is replaced.")
