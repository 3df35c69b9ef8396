"""What holds a rollout: approvals, checks and freezes."""

from typing import Literal

from sqlalchemy import ForeignKey, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from fleet_api.models.gates import EndpointType, MeasurementResult
from fleet_api.spec.selectors import LabelSelector
from fleet_api.spec.strategy import StageTask
from hub.decisions.rollout.checks import Tally
from hub.store.rows import ID, Json, Row
from hub.store.schema.columns import NEVER_REUSE_IDS, Digest, Id, PlacementId


class ApprovalRow(Row):
    __tablename__ = "approvals"
    placement_id: Mapped[PlacementId] = mapped_column(primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    stage: Mapped[str] = mapped_column(primary_key=True)
    gate: Mapped[Literal["Before", "After"]] = mapped_column(Text, primary_key=True)
    approved_by: Mapped[str]
    approved_at: Mapped[float]


class EndpointRow(Row):
    __tablename__ = "endpoints"
    name: Mapped[str] = mapped_column(primary_key=True)
    type: Mapped[EndpointType] = mapped_column(Text)
    origin: Mapped[str]
    request: Mapped[Digest]  # the whole address and the headers, which are credentials
    author: Mapped[str]
    created_at: Mapped[float]


class CheckRow(Row):
    """One run of a Check task. The placement task says whom to measure, and a worker adds to the tallies."""

    __tablename__, __table_args__ = "checks", (UniqueConstraint("placement_id", "revision", "key"), NEVER_REUSE_IDS)
    id: Mapped[Id]
    placement_id: Mapped[PlacementId]
    revision: Mapped[int]
    key: Mapped[str | None]  # NULL once it has been started again, as another row
    stage: Mapped[str]
    gate: Mapped[Literal["Before", "After"]] = mapped_column(Text)
    task: Mapped[StageTask] = mapped_column(Json(StageTask))
    tallies: Mapped[dict[str, Tally]] = mapped_column(Json(dict[str, Tally]))
    started_at: Mapped[float]
    rounds: Mapped[int] = mapped_column(default=0)
    measured_at: Mapped[float] = mapped_column(default=0)  # when the last round began
    due_at: Mapped[float | None] = mapped_column(index=True)  # the next round; NULL if stopped


class MeasurementRow(Row):
    __tablename__ = "measurements"
    check_id: Mapped[int] = mapped_column(ID, ForeignKey("checks.id", ondelete="CASCADE"), primary_key=True)
    member: Mapped[str] = mapped_column(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[float]
    result: Mapped[MeasurementResult] = mapped_column(Text)
    value: Mapped[float | None]


class FreezeRow(Row):
    __tablename__, __table_args__ = "freezes", NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    selector: Mapped[LabelSelector] = mapped_column(Json(LabelSelector))
    until: Mapped[float | None]
    reason: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[float]


class AllowanceRow(Row):
    """A pass for one generation of a placement through one freeze, until its rollout is complete."""

    __tablename__, __table_args__ = "allowances", NEVER_REUSE_IDS
    id: Mapped[Id]
    freeze_id: Mapped[int] = mapped_column(ID, ForeignKey("freezes.id", ondelete="CASCADE"), index=True)
    placement_id: Mapped[PlacementId]
    generation: Mapped[int]
    revision: Mapped[int]
    used: Mapped[bool] = mapped_column(default=False)
    reason: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[float]
