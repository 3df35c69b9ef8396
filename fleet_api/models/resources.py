"""Conditions, and placed resources: one object on one member."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from fleet_api.base import Manifest, Model
from fleet_api.identity import Identity

Status = Literal["True", "False", "Unknown"]


class Condition(Model):
    type: str
    status: Status
    reason: str
    message: str = ""
    observed_generation: int = 0
    last_transition_time: datetime


class ResourceRef(Model):
    group: str = ""
    version: str = ""
    kind: str
    namespace: str = ""
    name: str

    @property
    def identity(self) -> Identity:
        return Identity(self.group, self.kind, self.namespace, self.name)


class FieldDiff(Model):
    """One differing field, as a JSON pointer. None means absent. Secret values are masked, long ones shortened."""

    path: str
    before: Any = None
    """On the member, or in the older revision."""
    after: Any = None
    """What the hub wants."""


class Drift(Model):
    path: str
    hub_value: Any = None
    member_value: Any = None


class FailedPlacement(ResourceRef):
    cluster_name: str
    condition: Condition
    owner: str | None = None
    """The placement that owns the object with other content, if the caller may read that one."""


class PlacedResource(ResourceRef):
    id: int
    placement: str
    cluster_name: str
    conditions: list[Condition]
    """Applied and Available."""
    remedy: str | None = None
    owner: str | None = None
    """As in FailedPlacement."""
    warnings: list[str] = []
    drift: list[Drift] = []
    withdrawing: bool = False
    origin: Literal["Created", "Adopted"] | None = None
    uid: str | None = None
    desired_bytes: int | None = None
    live_bytes: int | None = None


class ResourceDetail(PlacedResource):
    desired: Manifest | None = None
    last_applied: Manifest | None = None
    changes: list[FieldDiff] = []
    """From the last-applied manifest to the desired one."""
    history: list[Condition] = []
    """The latest transitions, oldest first."""


class Takeover(ResourceRef):
    """An object that is on the member already, and what adopting it would change there."""

    fields: list[FieldDiff] = []
