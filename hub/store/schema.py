"""The tables. Times are seconds since 1970. A change here needs a migration."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sqlalchemy import BigInteger, ForeignKey, Index, Text, UniqueConstraint, false, text
from sqlalchemy.orm import Mapped, mapped_column

from fleet_api.models.access import AuditOutcome
from fleet_api.models.gates import EndpointType, MeasurementResult
from fleet_api.models.members import CallerKind, Role, Scope
from fleet_api.models.operations import PendingChange
from fleet_api.models.placements import RevisionOutcome, Rollback, RolloutStatus
from fleet_api.models.repositories import Commit
from fleet_api.models.resources import ResourceRef
from fleet_api.protocol import Origin, WorkSpec
from fleet_api.spec.policy import Taint
from fleet_api.spec.selectors import LabelSelector
from fleet_api.spec.strategy import ApplyStrategy, Confirm, StageTask
from hub.rollout.checks import Tally
from hub.rollout.state import RolloutState
from hub.status.bindings import Deselection
from hub.status.placements import StoredSummary
from hub.status.removals import RemovalState
from hub.status.resources import ReportedState
from hub.store.rows import ID, Json, Row

TaskName = Literal["chart", "member", "placement", "repository"]
Labels = dict[str, str]
Big = Annotated[int, mapped_column(BigInteger)]
Id = Annotated[int, mapped_column(ID, primary_key=True)]
PlacementId = Annotated[int, mapped_column(ID, ForeignKey("placements.id", ondelete="CASCADE"))]
MemberId = Annotated[int, mapped_column(ID, ForeignKey("members.id", ondelete="CASCADE"))]
# The foreign key is the last guard against collecting a blob that is in use.
Digest = Annotated[str, mapped_column(Text, ForeignKey("blobs.digest"), index=True)]
# Agents and cursors hold ids, so SQLite must never hand one out twice.
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
# The member task has yet to render this binding. PostgreSQL would expect `>` to match a third of the rows.
UNRENDERED = text("sign(intent - rendered_intent) = 1")
_FAILING = text("failure_group IS NOT NULL")
HAS_TERMS, TERMS_UNREAD = text("search_terms <> ''"), text("search_terms IS NULL")


@dataclass(frozen=True)
class AnnouncedCause:
    title: str
    gone_at: float | None = None
    placement_ids: tuple[int, ...] = ()
    """The channel's placements that had it when it was last seen."""


class StoredWork(WorkSpec):
    placement_generation: int


class HubRow(Row):
    __tablename__ = "hub_state"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    hub_id: Mapped[str]
    epoch: Mapped[Big]
    paused: Mapped[str | None]
    digest_key: Mapped[bytes]  # sealed with an encryption key
    first_admin_hash: Mapped[str | None]
    swept_at: Mapped[float] = mapped_column(default=0)
    collected_at: Mapped[float] = mapped_column(default=0)
    awake_since: Mapped[float] = mapped_column(default=0)  # members are not blamed for silence while the hub was down


class BlobRow(Row):
    __tablename__ = "blobs"
    __table_args__ = (
        Index("ix_blobs_with_terms", "digest", sqlite_where=HAS_TERMS, postgresql_where=HAS_TERMS),
        Index("ix_blobs_unread", "digest", sqlite_where=TERMS_UNREAD, postgresql_where=TERMS_UNREAD),
    )
    digest: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    key_id: Mapped[str]
    sealed: Mapped[bytes]
    search_terms: Mapped[str | None]  # SearchTerms, or empty; NULL if an older hub stored it


class MemberRow(Row):
    __tablename__, __table_args__ = "members", _NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    labels: Mapped[Labels] = mapped_column(Json())
    taints: Mapped[list[Taint]] = mapped_column(Json(list[Taint]))
    cordoned: Mapped[bool] = mapped_column(default=False)
    draining: Mapped[bool] = mapped_column(default=False)
    removing: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[float]
    cluster_uid: Mapped[str | None]
    cluster_kinds: Mapped[list[str]] = mapped_column(Json(), default=list)  # custom kinds found to have no namespace
    cursor: Mapped[Big]  # rises whenever there is something new for its agent
    held: Mapped[str | None]
    properties: Mapped[dict[str, str]] = mapped_column(Json(), default=dict)
    kubernetes_version: Mapped[str | None]
    agent_version: Mapped[str | None]
    request_kinds: Mapped[list[str]] = mapped_column(Json(), server_default='["Preview"]')  # those its agent serves
    features: Mapped[list[str] | None] = mapped_column(Json())  # what its agent can do; NULL until it has synced
    apis: Mapped[Digest | None]  # the kinds that it serves, as ServedApis; NULL if its agent does not say
    facts_at: Mapped[float] = mapped_column(default=0)


class LeaseRow(Row):
    """Apart from the member, so that a heartbeat waits for no lock and rewrites little."""

    __tablename__ = "leases"
    member_id: Mapped[MemberId] = mapped_column(primary_key=True, autoincrement=False)
    holder: Mapped[str | None]
    expires_at: Mapped[float] = mapped_column(default=0)
    last_seen_at: Mapped[float | None]
    silent: Mapped[bool] = mapped_column(default=False)
    outage: Mapped[str | None]  # why its agent cannot use the member's API server
    delivered: Mapped[Big]  # the highest cursor that any agent was given


class SurveyRow(Row):
    __tablename__ = "surveys"
    member_id: Mapped[MemberId] = mapped_column(primary_key=True, autoincrement=False)
    surveyed_at: Mapped[float]
    changes: Mapped[list[PendingChange]] = mapped_column(Json(list[PendingChange]))
    orphans: Mapped[list[ResourceRef]] = mapped_column(Json(list[ResourceRef]))


class TokenRow(Row):
    __tablename__, __table_args__ = "tokens", _NEVER_REUSE_IDS
    id: Mapped[Id]
    hash: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    handle: Mapped[str | None] = mapped_column(unique=True)  # the name again, on a person's token until it is rotated
    role: Mapped[Role | Literal["agent", "join"]] = mapped_column(Text)
    scope: Mapped[Scope] = mapped_column(Json(Scope), default=dict)
    member_id: Mapped[MemberId | None] = mapped_column(index=True)
    unused: Mapped[bool] = mapped_column(default=True)
    created_at: Mapped[float]
    expires_at: Mapped[float | None]
    private: Mapped[bool] = mapped_column(default=False, server_default=false())
    issued_to: Mapped[list[str] | None] = mapped_column(Json())  # the aliases of the person who was shown it


class GrantRow(Row):
    __tablename__ = "grants"
    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[Role] = mapped_column(Text)
    claims: Mapped[list[str]] = mapped_column(Json())
    scope: Mapped[Scope] = mapped_column(Json(Scope))
    private: Mapped[bool]
    issuer: Mapped[str | None]  # NULL is for people
    audience: Mapped[str | None]
    author: Mapped[str]
    created_at: Mapped[float]


class SessionRow(Row):
    __tablename__, __table_args__ = "sessions", _NEVER_REUSE_IDS
    id: Mapped[Id]
    hash: Mapped[str] = mapped_column(unique=True)
    nonce: Mapped[str] = mapped_column(unique=True)
    challenge: Mapped[str | None]  # while it is set, the hash is that of a one-time code and not of a token
    client: Mapped[Literal["console", "cli"]] = mapped_column(Text)
    name: Mapped[str]
    subject: Mapped[str]
    claims: Mapped[dict[str, object]] = mapped_column(Json())
    created_at: Mapped[float]
    expires_at: Mapped[float]


class AuditRow(Row):
    __tablename__, __table_args__ = "audit_entries", (Index(None, "actor", "id"), _NEVER_REUSE_IDS)
    id: Mapped[Id]
    time: Mapped[float] = mapped_column(index=True)
    actor: Mapped[str]
    actor_kind: Mapped[CallerKind | None] = mapped_column(Text)
    subject: Mapped[str | None]
    action: Mapped[str]
    object: Mapped[str]
    outcome: Mapped[AuditOutcome] = mapped_column(Text)
    detail: Mapped[str]
    address: Mapped[str | None]


class PlacementRow(Row):
    __tablename__, __table_args__ = "placements", _NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    # What was asked for. The spec is a blob because its overrides can hold Secret values.
    spec: Mapped[Digest]
    generation: Mapped[int]
    revision: Mapped[int]
    member_scope: Mapped[list[str] | None] = mapped_column(Json())  # the member names that its author may use
    paused: Mapped[bool] = mapped_column(default=False)
    deleted_at: Mapped[float | None]
    abandon: Mapped[bool] = mapped_column(default=False)
    rejected: Mapped[list[str]] = mapped_column(Json(), default=list)  # content that was rolled back automatically
    confirm: Mapped[Confirm | None] = mapped_column(Text)  # the last one given, while leaving it out must not lift it
    repository: Mapped[str | None]  # the name of the one that manages it
    synced: Mapped[str | None]  # a digest of what that last submitted. A rollback keeps it, and so is not undone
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
    removal: Mapped[RemovalState | None] = mapped_column(Json(RemovalState))
    rollout_state: Mapped[RolloutState] = mapped_column(
        "rollout_memory", Json(RolloutState), key="rollout_state", default=dict
    )
    rollout: Mapped[RolloutStatus] = mapped_column(Json(RolloutStatus), default=dict)
    summary: Mapped[StoredSummary] = mapped_column(Json(StoredSummary), default=dict)


class DependencyRow(Row):
    __tablename__ = "dependencies"
    placement_id: Mapped[PlacementId] = mapped_column(primary_key=True)
    needs: Mapped[str] = mapped_column(primary_key=True, index=True)


class RevisionRow(Row):
    __tablename__, __table_args__ = "revisions", (UniqueConstraint("placement_id", "number"), _NEVER_REUSE_IDS)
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
    object_count: Mapped[int]
    size: Mapped[Big]
    author: Mapped[str]
    created_at: Mapped[float]
    author_aliases: Mapped[list[str] | None] = mapped_column(Json())  # of all who cannot be its second person
    outcome: Mapped[RevisionOutcome] = mapped_column(Text)
    message: Mapped[str]
    commit: Mapped[Commit | None] = mapped_column(Json(Commit))
    rollback: Mapped[Rollback | None] = mapped_column(Json(Rollback))
    charts: Mapped[Digest | None]  # the files of each helm source's chart
    trial: Mapped[Digest | None]  # ChartTrial
    namespace_limits: Mapped[list[list[str]] | None] = mapped_column(Json())  # its charts must keep within each
    forced_rollback: Mapped[bool] = mapped_column(default=False, server_default=false())
    # While it does, being available on every member does not make it known to be good.
    awaits_checks: Mapped[bool] = mapped_column(default=False, server_default=false())


class RevisionObjectRow(Row):
    __tablename__ = "revision_objects"
    revision_id: Mapped[int] = mapped_column(ID, ForeignKey("revisions.id", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str]
    digest: Mapped[Digest]
    per_member: Mapped[bool] = mapped_column("tailored", key="per_member")  # it can differ between members
    kept: Mapped[bool]  # its annotation forbids pruning
    step: Mapped[Big | None]  # see ManifestRef
    sample: Mapped[bool] = mapped_column(default=False, server_default=false())  # see Charts.sample


class PolicyRow(Row):
    """One for each change to a placement's policy."""

    __tablename__, __table_args__ = "policies", (UniqueConstraint("placement_id", "number"), _NEVER_REUSE_IDS)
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

    __tablename__, __table_args__ = "checks", (UniqueConstraint("placement_id", "revision", "key"), _NEVER_REUSE_IDS)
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
    due_at: Mapped[float | None] = mapped_column(index=True)  # the next round, or the end of a claim; NULL if stopped


class MeasurementRow(Row):
    __tablename__ = "measurements"
    check_id: Mapped[int] = mapped_column(ID, ForeignKey("checks.id", ondelete="CASCADE"), primary_key=True)
    member: Mapped[str] = mapped_column(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[float]
    result: Mapped[MeasurementResult] = mapped_column(Text)
    value: Mapped[float | None]


class FreezeRow(Row):
    __tablename__, __table_args__ = "freezes", _NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    selector: Mapped[LabelSelector] = mapped_column(Json(LabelSelector))
    until: Mapped[float | None]
    reason: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[float]


class AllowanceRow(Row):
    """Lets one generation of a placement through one freeze, until its rollout is complete."""

    __tablename__, __table_args__ = "allowances", _NEVER_REUSE_IDS
    id: Mapped[Id]
    freeze_id: Mapped[int] = mapped_column(ID, ForeignKey("freezes.id", ondelete="CASCADE"), index=True)
    placement_id: Mapped[PlacementId]
    generation: Mapped[int]
    revision: Mapped[int]
    used: Mapped[bool] = mapped_column(default=False)
    reason: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[float]


class BindingRow(Row):
    """Only `hub.store.bindings` writes these. docs/bindings.md shows their states."""

    __tablename__ = "bindings"
    __table_args__ = (
        UniqueConstraint("placement_id", "member_id"),
        # With these two, a change costs a member the same however many other placements it holds.
        Index(None, "member_id", "cursor"),
        Index("ix_bindings_unrendered", "member_id", sqlite_where=UNRENDERED, postgresql_where=UNRENDERED),
        Index("ix_bindings_failure_group", "failure_group", sqlite_where=_FAILING, postgresql_where=_FAILING),
        _NEVER_REUSE_IDS,
    )
    id: Mapped[Id]
    placement_id: Mapped[PlacementId]
    member_id: Mapped[MemberId]
    created_at: Mapped[float]
    # The desired state. `desired_version` rises with each change to it that has to be rendered.
    deselected_by: Mapped[Deselection | None] = mapped_column("leaving", Text, key="deselected_by")
    weight: Mapped[Big | None]
    revision: Mapped[int | None]
    given_at: Mapped[float] = mapped_column(default=0)
    replicas: Mapped[dict[str, int]] = mapped_column(Json(), default=dict)
    labels: Mapped[Labels | None] = mapped_column(Json())  # the member's when it was given a revision with overrides
    relabelled: Mapped[bool] = mapped_column(default=False, server_default=false())
    retained: Mapped[list[str] | None] = mapped_column(Json())  # objects that its revision lacks, not to be pruned yet
    withdrawn: Mapped[bool] = mapped_column(default=False)
    abandon: Mapped[bool] = mapped_column(default=False)
    skip_delete_hooks: Mapped[bool] = mapped_column(default=False, server_default=false())
    render_wanted: Mapped[float | None]  # since then, it waits for its charts to be rendered
    chart_keys: Mapped[Digest | None]  # MemberKeys of what it has, if its revision has charts
    waits_for: Mapped[str | None]
    held_by: Mapped[str | None]  # the window or freeze that a change waits for, in words
    retry: Mapped[int] = mapped_column(default=0)
    desired_version: Mapped[int] = mapped_column("intent", key="desired_version", default=0)
    # What was rendered of it.
    rendered_version: Mapped[int] = mapped_column("rendered_intent", key="rendered_version", default=0)
    rendered_revision: Mapped[int | None]
    work: Mapped[StoredWork | None] = mapped_column(Json(StoredWork))
    generation: Mapped[int] = mapped_column(default=0)
    cursor: Mapped[Big] = mapped_column(default=0)
    # A failure of the whole binding.
    error: Mapped[str | None] = mapped_column("render_error", key="error")
    failure_reason: Mapped[str | None]  # NULL is OverrideFailed
    failure_group: Mapped[str | None]
    failing_since: Mapped[float | None]
    # What its agent has reported.
    sequence: Mapped[Big] = mapped_column(default=0)
    observed_generation: Mapped[int] = mapped_column(default=0)
    resource_count: Mapped[int] = mapped_column(default=0)
    applied_count: Mapped[int] = mapped_column(default=0)
    available_count: Mapped[int] = mapped_column(default=0)
    failed_count: Mapped[int] = mapped_column(default=0)
    apply_failed_count: Mapped[int] = mapped_column(default=0)
    stuck: Mapped[bool] = mapped_column(default=False)
    hook_failed: Mapped[bool] = mapped_column(default=False, server_default=false())
    untrackable: Mapped[bool] = mapped_column(default=False)
    note: Mapped[str] = mapped_column(default="")
    step: Mapped[str | None]
    installed: Mapped[bool] = mapped_column(default=False, server_default=false())  # it got past pre-install hooks
    applied_revision: Mapped[int | None]  # the last that was applied in full
    applied_since: Mapped[float | None]
    available_since: Mapped[float | None]


class RenderRow(Row):
    """What a revision's charts gave one member."""

    __tablename__ = "renders"
    __table_args__ = (UniqueConstraint("binding_id", "revision"), Index(None, "placement_id", "inputs"))
    id: Mapped[Id]
    binding_id: Mapped[int] = mapped_column(ID, ForeignKey("bindings.id", ondelete="CASCADE"))
    revision_id: Mapped[int] = mapped_column(ID, ForeignKey("revisions.id", ondelete="CASCADE"), index=True)
    placement_id: Mapped[int] = mapped_column(ID)  # its revision's, as is the next, to save a join
    revision: Mapped[int]
    wanted_at: Mapped[float]  # the binding's `render_wanted` that it answers
    given: Mapped[str]  # a digest of the revision's content and limits, and of the labels that they read
    capabilities: Mapped[str]  # see Charts.capabilities
    releases: Mapped[dict[str, int]] = mapped_column(Json())  # .Release.Revision, by namespace/name
    took_over: Mapped[bool]  # from a release that Helm installed
    inputs: Mapped[str]  # a digest of all that Helm was given, but for lookups
    lookups: Mapped[Digest]
    answers: Mapped[str]  # a digest of what the lookups found
    kept_generated: Mapped[bool]
    # After a failure, these two are still those of the last success.
    output: Mapped[Digest | None]
    object_keys: Mapped[Digest | None]
    failure_reason: Mapped[str | None]
    error: Mapped[str | None]


class ResourceRow(Row):
    __tablename__ = "resources"
    __table_args__ = (
        Index(None, "member_id", "key"),
        Index("ix_resources_failure_group", "failure_group", sqlite_where=_FAILING, postgresql_where=_FAILING),
        Index("ix_resources_failing", "placement_id", sqlite_where=_FAILING, postgresql_where=_FAILING),
        _NEVER_REUSE_IDS,
    )
    id: Mapped[Id]
    binding_id: Mapped[int] = mapped_column(ID, ForeignKey("bindings.id", ondelete="CASCADE"), index=True)
    member_id: Mapped[int] = mapped_column(ID)  # its binding's, as is the next, to save a join
    placement_id: Mapped[int] = mapped_column(ID)
    key: Mapped[str]
    kind: Mapped[str]
    namespace: Mapped[str]
    name: Mapped[str]
    version: Mapped[str]
    desired: Mapped[Digest | None]  # NULL is a tombstone
    last_applied: Mapped[Digest | None]
    unconfirmed: Mapped[Digest | None]
    uid: Mapped[str | None]
    origin: Mapped[Origin | None] = mapped_column(Text)
    claims: Mapped[bool]
    step: Mapped[Big] = mapped_column(default=0, server_default="0")  # for a hook, its weight
    keep: Mapped[bool] = mapped_column(default=False)  # a tombstone that releases
    blocked_by: Mapped[str | None]
    pending: Mapped[bool] = mapped_column(default=True)
    applied: Mapped[bool] = mapped_column(default=False)
    available: Mapped[bool] = mapped_column(default=False)
    untrackable: Mapped[bool] = mapped_column(default=False)
    note: Mapped[str | None]  # why it is not available, in a line; NULL while it waits for an earlier step
    reason: Mapped[str | None]
    failure_group: Mapped[str | None]
    failing_since: Mapped[float | None]
    failing_revision: Mapped[int | None]
    state: Mapped[ReportedState] = mapped_column(Json(), default=dict)


class RepositoryRow(Row):
    __tablename__, __table_args__ = "repositories", _NEVER_REUSE_IDS
    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
    url: Mapped[str]
    ref: Mapped[str | None]
    path: Mapped[str]
    interval_seconds: Mapped[float]
    scope: Mapped[Scope] = mapped_column(Json(Scope))
    credentials: Mapped[Digest]
    paused: Mapped[bool] = mapped_column(default=False)
    syncs_requested: Mapped[Big] = mapped_column(default=0)
    syncs_finished: Mapped[Big] = mapped_column(default=0)
    run: Mapped[str | None]  # names the one sync that may write
    commit: Mapped[Commit | None] = mapped_column(Json(Commit))
    complete: Mapped[bool] = mapped_column(default=False)  # its entries and placements are all from that commit
    synced_at: Mapped[float | None]
    error: Mapped[str | None]
    failing_since: Mapped[float | None]


class TreeEntryRow(Row):
    """What the repository task made of one placement.yaml."""

    __tablename__ = "tree_entries"
    __table_args__ = (UniqueConstraint("repository_id", "file"), Index(None, "repository_id", "name"), _NEVER_REUSE_IDS)
    id: Mapped[Id]
    repository_id: Mapped[int] = mapped_column(ID, ForeignKey("repositories.id", ondelete="CASCADE"))
    file: Mapped[str]
    name: Mapped[str | None]
    inputs: Mapped[dict[str, str | None]] = mapped_column(Json())  # each path that was read -> git's id of its content
    commit: Mapped[Commit] = mapped_column(Json(Commit))
    error: Mapped[str | None]
    failing_since: Mapped[float | None]
    submitted: Mapped[str | None]  # as its placement's `synced`, unless that has been changed by other means
    retry: Mapped[bool]  # the refusal can end without a commit


class QueueRow(Row):
    __tablename__ = "queue"
    kind: Mapped[TaskName] = mapped_column(Text, primary_key=True)
    id: Mapped[Id] = mapped_column(autoincrement=False)
    requested: Mapped[Big]
    processed: Mapped[Big] = mapped_column(default=0)
    replan: Mapped[Big]  # the last request that came with a change to the fleet or the policy
    lagging_since: Mapped[float]
    enqueued_at: Mapped[float]
    due_at: Mapped[float | None]
    failures: Mapped[int] = mapped_column(default=0, server_default="0")  # in a row
    claimed_until: Mapped[float] = mapped_column(default=0, server_default="0")  # a worker is running this slow job


class EventRow(Row):
    __tablename__ = "events"
    __table_args__ = (Index(None, "placement", "id"), Index(None, "member", "id"), _NEVER_REUSE_IDS)
    id: Mapped[Id]
    time: Mapped[float] = mapped_column(index=True)
    type: Mapped[str]
    actor: Mapped[str]
    message: Mapped[str]
    placement: Mapped[str | None]
    member: Mapped[str | None]


class WebhookRow(Row):
    """How far the webhook has got in the event log. The one row is made when a webhook is first set."""

    __tablename__ = "webhook"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    cursor: Mapped[Big]
    attempts: Mapped[int] = mapped_column(default=0)  # at the event that follows the cursor
    due_at: Mapped[float] = mapped_column(default=0)  # no attempt starts sooner: one is under way, or has just failed


class RequestRow(Row):
    """A question for a member's agent."""

    __tablename__, __table_args__ = "requests", _NEVER_REUSE_IDS
    id: Mapped[Id]
    member_id: Mapped[MemberId] = mapped_column(index=True)
    kind: Mapped[str]
    cursor: Mapped[Big]
    body: Mapped[Digest]
    answer: Mapped[Digest | None]
    expires_at: Mapped[float]


class EvidenceRow(Row):
    """What one member showed of one cause of failure. It outlives the placed resource and the revision."""

    __tablename__ = "evidence"
    __table_args__ = (UniqueConstraint("placement_id", "revision", "cause", "slot"), _NEVER_REUSE_IDS)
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


class ChannelRow(Row):
    __tablename__, __table_args__ = "channels", _NEVER_REUSE_IDS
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
    due_at: Mapped[float] = mapped_column(default=0)  # the next look, or the end of a claim
    attempts: Mapped[int] = mapped_column(default=0)  # that have failed in a row
    error: Mapped[str | None]


class PreviewRow(Row):
    """Unused, except by a hub with schema 0001 that is still running just after `fleethub db upgrade`."""

    __tablename__, __table_args__ = "previews", _NEVER_REUSE_IDS
    id: Mapped[Id]
    member_id: Mapped[MemberId] = mapped_column(index=True)
    cursor: Mapped[Big]
    request: Mapped[Digest]
    failures: Mapped[object | None] = mapped_column(Json())
    unchecked: Mapped[Big]
    expires_at: Mapped[float]
