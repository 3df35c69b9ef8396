"""Placements and their history."""

from sqlalchemy import ForeignKey, Text, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column

from fleet_api.models.placements import RevisionOutcome, Rollback, RolloutStatus
from fleet_api.spec.strategy import ApplyStrategy, Confirm
from hub.decisions.revisions.credit import CreditedCommit
from hub.decisions.rollout.state import RolloutState
from hub.decisions.status.placements import StoredSummary
from hub.decisions.status.removals import RemovalState, UnforeseenLosses
from hub.store.rows import ID, Json, Row
from hub.store.schema.columns import NEVER_REUSE_IDS, Big, Digest, Id, Labels, MemberId, PlacementId


class PlacementRow(Row):
    __tablename__, __table_args__ = "placements", NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    # What was asked for. The spec is a blob because its overrides can contain Secret values.
    spec: Mapped[Digest]
    generation: Mapped[int]
    revision: Mapped[int]
    member_scope: Mapped[list[str] | None] = mapped_column(Json())  # the member names that its author may use
    paused: Mapped[bool] = mapped_column(default=False)
    evicted: Mapped[list[str] | None] = mapped_column(Json())  # members that its policy matches, but is to stay off
    deleted_at: Mapped[float | None]
    abandon: Mapped[bool] = mapped_column(default=False)
    rejected: Mapped[list[str]] = mapped_column(Json(), default=list)  # content that was rolled back automatically
    confirm: Mapped[Confirm | None] = mapped_column(Text)  # the last submitted, while leaving it out must not lift it
    repository: Mapped[str | None]  # the name of the one that manages it
    synced: Mapped[str | None]  # a digest of what that last submitted. A rollback keeps it, and so is not undone
    awaits_change_until: Mapped[float | None]  # members were relabelled along with a change to it that has yet to come
    cut_short_at_revision: Mapped[int | None]  # the rest of that change never came. Cleared once it is rolled out
    past_authors: Mapped[dict[str, int] | None] = mapped_column(Json())  # name -> their last revision that is collected
    labels: Mapped[Labels | None] = mapped_column(Json())  # its spec's, so that a selector reads no blob
    # What the placement task made of it.
    task_error: Mapped[str | None]
    observed_generation: Mapped[int] = mapped_column(default=0)
    scheduled_policy: Mapped[str | None]
    wants_members: Mapped[bool] = mapped_column(default=True)  # a change to a member that it is not on may matter
    reads_properties: Mapped[bool] = mapped_column(default=False)
    wanted: Mapped[int] = mapped_column(default=0)
    fulfilled: Mapped[bool] = mapped_column(default=False)
    schedule_message: Mapped[str] = mapped_column(default="")
    reschedule_at: Mapped[float | None]
    awaits_forecasts: Mapped[bool] = mapped_column(default=False, server_default=false())
    removal: Mapped[RemovalState | None] = mapped_column(Json(RemovalState))
    unforeseen_losses: Mapped[UnforeseenLosses | None] = mapped_column(Json(UnforeseenLosses))
    rollout_state: Mapped[RolloutState] = mapped_column(
        "rollout_memory", Json(RolloutState), key="rollout_state", default=dict
    )
    rollout: Mapped[RolloutStatus] = mapped_column(Json(RolloutStatus), default=dict)
    summary: Mapped[StoredSummary] = mapped_column(Json(StoredSummary), default=dict)


class InputRow(Row):
    """The files that a placement was last applied from. See features/placements/inputs.py."""

    __tablename__ = "inputs"
    placement_id: Mapped[PlacementId] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(index=True)
    digest: Mapped[str]
    details: Mapped[Digest]
    recorded_at: Mapped[float]


class ForecastRow(Row):
    """What a placement's charts would give a member that they have not been rendered for."""

    __tablename__ = "forecasts"
    placement_id: Mapped[PlacementId] = mapped_column(primary_key=True)
    member_id: Mapped[MemberId] = mapped_column(primary_key=True, index=True)
    inputs: Mapped[str]
    object_keys: Mapped[list[str]] = mapped_column(Json())
    error: Mapped[str | None]  # why they cannot be rendered for it
    made_at: Mapped[float | None]  # None while a new one is requested


class DependencyRow(Row):
    __tablename__ = "dependencies"
    placement_id: Mapped[PlacementId] = mapped_column(primary_key=True)
    needs: Mapped[str] = mapped_column(primary_key=True, index=True)


class RevisionRow(Row):
    __tablename__, __table_args__ = "revisions", (UniqueConstraint("placement_id", "number"), NEVER_REUSE_IDS)
    id: Mapped[Id]
    placement_id: Mapped[PlacementId]
    number: Mapped[int]
    generation: Mapped[int]
    content: Mapped[str]  # a digest of all that decides what members get
    options: Mapped[Digest]
    apply_strategy: Mapped[ApplyStrategy] = mapped_column(Json(ApplyStrategy))
    namespaced_only: Mapped[bool]
    namespaces: Mapped[list[str]] = mapped_column(Json())  # with "" if any object is cluster-scoped
    replicas: Mapped[dict[str, int]] = mapped_column(Json())  # object key -> the total to divide
    per_member: Mapped[bool] = mapped_column("tailored", key="per_member")
    cpu: Mapped[float]
    memory: Mapped[float]
    object_count: Mapped[int]  # with the next, of the largest variant of each source
    size: Mapped[Big]
    author: Mapped[str]
    created_at: Mapped[float]
    author_aliases: Mapped[list[str] | None] = mapped_column(Json())  # of all who cannot be its second person
    outcome: Mapped[RevisionOutcome] = mapped_column(Text)
    message: Mapped[str]
    commit: Mapped[CreditedCommit | None] = mapped_column(Json(CreditedCommit))  # the last that touched its files
    commits: Mapped[list[CreditedCommit] | None] = mapped_column(Json(list[CreditedCommit]))  # the newest, if several
    new_versions: Mapped[list[str] | None] = mapped_column(Json())  # the versions that a followed range brought
    commit_count: Mapped[int] = mapped_column(default=0, server_default="0")
    rollback: Mapped[Rollback | None] = mapped_column(Json(Rollback))
    charts: Mapped[Digest | None]  # the files of each helm source's chart
    variants: Mapped[Digest | None]  # VariantIndex
    trial: Mapped[Digest | None]  # ChartTrial
    namespace_limits: Mapped[list[list[str]] | None] = mapped_column(Json())  # its charts must keep within each
    decrypted: Mapped[Digest | None]  # Decrypted, unless that is empty
    decrypted_known: Mapped[bool] = mapped_column(default=True, server_default=false())  # older hubs kept no record
    forced_rollback: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Flux's and Argo CD's marks on how to write an object. An upgrade must not change what a stored revision does.
    obeys_tool_marks: Mapped[bool] = mapped_column(default=True, server_default=false())
    # While it does, being available on every member does not make it known to be good.
    awaits_checks: Mapped[bool] = mapped_column(default=False, server_default=false())


class RevisionObjectRow(Row):
    __tablename__ = "revision_objects"
    revision_id: Mapped[int] = mapped_column(ID, ForeignKey("revisions.id", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, default=0, server_default="0")  # see VariantIndex
    version: Mapped[str]
    digest: Mapped[Digest]
    per_member: Mapped[bool] = mapped_column("tailored", key="per_member")  # it can differ between members
    kept: Mapped[bool]  # its annotation forbids pruning
    step: Mapped[Big | None]  # see ManifestRef
    sample: Mapped[bool] = mapped_column(default=False, server_default=false())  # see Charts.sample


class PolicyRow(Row):
    """One version of a placement's policy. Each change to the policy adds a row."""

    __tablename__, __table_args__ = "policies", (UniqueConstraint("placement_id", "number"), NEVER_REUSE_IDS)
    id: Mapped[Id]
    placement_id: Mapped[PlacementId]
    number: Mapped[int]
    generation: Mapped[int]
    revision: Mapped[int]  # the latest when it was submitted
    spec: Mapped[Digest]  # only its policy is read
    member_scope: Mapped[list[str] | None] = mapped_column(Json())
    author: Mapped[str]
    created_at: Mapped[float]
    selected: Mapped[list[str] | None] = mapped_column(Json())  # the members that it chose at first
