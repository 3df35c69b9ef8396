"""What is kept about failures, and the channels that are told of them."""

from dataclasses import dataclass

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from fleet_api.spec.selectors import LabelSelector
from hub.store.rows import Json, Row
from hub.store.schema.columns import NEVER_REUSE_IDS, Big, Digest, Id, PlacementId


class EvidenceRow(Row):
    """What one member showed of one cause of failure. It outlives the placed resource and the revision."""

    __tablename__ = "evidence"
    __table_args__ = (UniqueConstraint("placement_id", "revision", "cause", "slot"), NEVER_REUSE_IDS)
    id: Mapped[Id]
    placement_id: Mapped[PlacementId]
    revision: Mapped[int]
    cause: Mapped[str] = mapped_column(index=True)  # a failure group
    slot: Mapped[int]  # numbers the few members that are asked
    member: Mapped[str]
    key: Mapped[str]
    reason: Mapped[str]
    message: Mapped[str]
    collected_at: Mapped[float]
    request_id: Mapped[Big | None] = mapped_column(index=True)  # until it is answered
    findings: Mapped[Digest | None]  # InspectionResult


@dataclass(frozen=True)
class AnnouncedCause:
    title: str
    gone_at: float | None = None
    placement_ids: tuple[int, ...] = ()
    """The channel's placements that had it when it was last seen."""


class ChannelRow(Row):
    __tablename__, __table_args__ = "channels", NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    origin: Mapped[str]
    url: Mapped[Digest]
    placements: Mapped[list[str]] = mapped_column(Json())
    selector: Mapped[LabelSelector] = mapped_column(Json(LabelSelector))
    console_url: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[float]
    # What it has been told.
    cursor: Mapped[Big]  # in the event log
    causes: Mapped[dict[str, AnnouncedCause]] = mapped_column(Json(dict[str, AnnouncedCause]), default=dict)
    due_at: Mapped[float] = mapped_column(default=0)  # the next look
    attempts: Mapped[int] = mapped_column(default=0)  # that have failed in a row
    error: Mapped[str | None]
