"""A placement on one member: the binding, its renders and its placed resources."""

from pydantic import Field
from sqlalchemy import ForeignKey, Index, Text, UniqueConstraint, false, text
from sqlalchemy.orm import Mapped, mapped_column

from fleet_api.models.charts import ReleaseSearch
from fleet_api.protocol import Origin, WorkSpec
from hub.decisions.revisions.charts import HelmObject
from hub.decisions.status.bindings import Deselection
from hub.decisions.status.resources import ReportedState
from hub.decisions.status.suspensions import StoredSuspension
from hub.store.rows import ID, Json, Row
from hub.store.schema.columns import FAILING, NEVER_REUSE_IDS, Big, Digest, Id, Labels, MemberId, PlacementId

# The member task has yet to build this binding's work. PostgreSQL would expect `>` to match a third of the rows.
UNBUILT = text("sign(intent - rendered_intent) = 1")
_SUSPENDED = text("suspension IS NOT NULL")
_BLOCKED = text("blocked_by IS NOT NULL")
_OTHER_IMAGES = text("other_images IS NOT NULL")


class StoredWork(WorkSpec):
    placement_generation: int
    proven: bool = False
    """The revision had been available on every member before this work was built."""
    installing: list[str] = Field(default_factory=list)
    """The releases that this run installs, although it is an upgrade or a rollback of the placement."""
    moved: bool = False
    """The member has this very content from another placement, so this run has no hook."""
    unpruned: dict[str, HelmObject] = Field(default_factory=dict)
    """By key, what a takeover dropped from a Helm release, for as long as its removal is held."""

    @property
    def new_releases(self) -> list[str]:
        """The releases whose pre-install hooks may be still to come although the member has some of the objects."""
        return [each.name for each in self.helm_releases or ()] if self.operation == "Install" else self.installing


class BindingRow(Row):
    """Only `hub.store.bindings` writes these. docs/bindings.md shows their states."""

    __tablename__ = "bindings"
    __table_args__ = (
        UniqueConstraint("placement_id", "member_id"),
        # With these two, a change costs a member the same however many other placements it holds.
        Index(None, "member_id", "cursor"),
        Index("ix_bindings_unrendered", "member_id", sqlite_where=UNBUILT, postgresql_where=UNBUILT),
        Index("ix_bindings_suspended", "id", sqlite_where=_SUSPENDED, postgresql_where=_SUSPENDED),
        Index("ix_bindings_failure_group", "failure_group", sqlite_where=FAILING, postgresql_where=FAILING),
        NEVER_REUSE_IDS,
    )
    id: Mapped[Id]
    placement_id: Mapped[PlacementId]
    member_id: Mapped[MemberId]
    created_at: Mapped[float]
    # The desired state. `desired_version` rises with each change to it that needs new work to be built.
    deselected_by: Mapped[Deselection | None] = mapped_column("leaving", Text, key="deselected_by")
    weight: Mapped[Big | None]
    revision: Mapped[int | None]
    assigned_at: Mapped[float] = mapped_column("given_at", key="assigned_at", default=0)
    replicas: Mapped[dict[str, int]] = mapped_column(Json(), default=dict)
    labels: Mapped[Labels | None] = mapped_column(Json())  # the member's, when a revision with overrides came
    relabelled: Mapped[bool] = mapped_column(default=False, server_default=false())
    retained: Mapped[list[str] | None] = mapped_column(Json())  # objects that its revision lacks, not to be pruned yet
    yielded: Mapped[list[str] | None] = mapped_column(Json())  # dropped objects that any other claim may have
    withdrawn: Mapped[bool] = mapped_column(default=False)
    abandon: Mapped[bool] = mapped_column(default=False)
    skip_delete_hooks: Mapped[bool] = mapped_column(default=False, server_default=false())
    render_wanted: Mapped[float | None]  # since then, it waits for its charts to be rendered
    chart_keys: Mapped[Digest | None]  # MemberKeys of what it has, if its revision has charts or gives it nothing
    waits_for: Mapped[str | None]  # a placement that it depends on, then a colon and the cause
    # Its member was rebuilt, and is not sent this work until the placements that it depends on are available there.
    awaits_dependencies: Mapped[bool] = mapped_column(default=False, server_default=false())
    held_by: Mapped[str | None]  # the window or freeze that a change waits for, in words
    suspension: Mapped[StoredSuspension | None] = mapped_column(Json(StoredSuspension))
    restarts_due: Mapped[list[str] | None] = mapped_column(Json())  # workloads whose restart waits for its turn
    restarts: Mapped[dict[str, str] | None] = mapped_column(Json())  # those that are not available since theirs began
    retry: Mapped[int] = mapped_column(default=0)
    desired_version: Mapped[int] = mapped_column("intent", key="desired_version", default=0)
    # The work that the member task last built from the desired state.
    built_version: Mapped[int] = mapped_column("rendered_intent", key="built_version", default=0)
    built_revision: Mapped[int | None] = mapped_column("rendered_revision", key="built_revision")
    work: Mapped[StoredWork | None] = mapped_column(Json(StoredWork, shared=True))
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
    # Some objects wait for Flux or Argo CD to be stopped, none has another failure, and all the applied are available.
    awaits_takeover: Mapped[bool] = mapped_column(default=False, server_default=false())
    untrackable: Mapped[bool] = mapped_column(default=False)
    settling: Mapped[bool] = mapped_column(default=False, server_default=false())
    crashed_after: Mapped[float | None]  # seconds from its revision's change to a workload until that one's crash loop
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
    capabilities: Mapped[
        str
    ]  # the member's when it was rendered, or when hub.features.charts.recheck last compared them
    outdated: Mapped[bool] = mapped_column(default=False, server_default=false())  # with those, it would differ
    releases: Mapped[dict[str, int]] = mapped_column(Json())  # .Release.Revision, by namespace/name
    took_over: Mapped[bool]  # from Helm, another placement or another hub
    inputs: Mapped[str]  # a digest of all that Helm was given, but for lookups
    lookups: Mapped[Digest]
    answers: Mapped[str]  # a digest of what the lookups found
    read_digest: Mapped[str | None]  # of what `from` and `valuesFrom` read on the member
    read_now: Mapped[str | None]  # the same, if hub.features.charts.reread has found that it has changed
    kept_generated: Mapped[bool]
    # After a failure, these are still those of the last success.
    output: Mapped[Digest | None]
    object_keys: Mapped[Digest | None]
    sources: Mapped[Digest | None]  # ObjectSources
    found: Mapped[Digest | None]  # what the lookups found, as hub.features.charts.stored_lookups keeps it
    labels: Mapped[Labels | None] = mapped_column(Json())  # with the next two, what the output was made for
    kubernetes_version: Mapped[str | None]
    apis: Mapped[Digest | None]
    search: Mapped[ReleaseSearch | None] = mapped_column(Json(ReleaseSearch))  # whose answer the render waits on
    failure_reason: Mapped[str | None]
    error: Mapped[str | None]


class ResourceRow(Row):
    __tablename__ = "resources"
    __table_args__ = (
        Index(None, "member_id", "key"),
        Index("ix_resources_failure_group", "failure_group", sqlite_where=FAILING, postgresql_where=FAILING),
        Index("ix_resources_blocked_by", "blocked_by", sqlite_where=_BLOCKED, postgresql_where=_BLOCKED),
        Index("ix_resources_other_images", "id", sqlite_where=_OTHER_IMAGES, postgresql_where=_OTHER_IMAGES),
        Index("ix_resources_failing", "placement_id", sqlite_where=FAILING, postgresql_where=FAILING),
        NEVER_REUSE_IDS,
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
    desired_in: Mapped[int | None]  # the revision that brought `desired`; NULL if a relabel or the like did
    last_applied: Mapped[Digest | None]
    unconfirmed: Mapped[Digest | None]
    other_images: Mapped[str | None]  # OtherImages
    uid: Mapped[str | None]
    origin: Mapped[Origin | None] = mapped_column(Text)
    claims: Mapped[bool]
    step: Mapped[Big] = mapped_column(default=0, server_default="0")  # for a hook, its weight
    keep: Mapped[bool] = mapped_column(default=False)  # a tombstone that releases
    release: Mapped[str | None]  # as namespace/name, if it comes from a chart
    from_helm: Mapped[bool] = mapped_column(default=False, server_default=false())  # Helm had it in that release
    from_crds: Mapped[bool] = mapped_column(default=False, server_default=false())  # the chart has it in crds/
    blocked_by: Mapped[str | None]
    retry: Mapped[int] = mapped_column(default=0, server_default="0")  # how often someone has had it retried
    pending: Mapped[bool] = mapped_column(default=True)
    applied: Mapped[bool] = mapped_column(default=False)
    available: Mapped[bool] = mapped_column(default=False)
    untrackable: Mapped[bool] = mapped_column(default=False)
    settling: Mapped[bool] = mapped_column(default=False, server_default=false())  # it has yet to stay available
    changed_in: Mapped[int | None]  # the last revision that changed it while still unproven
    changed_at: Mapped[float | None]  # when the member applied that change
    note: Mapped[str | None]  # why it is not available, in a line; NULL while it waits for an earlier step
    reason: Mapped[str | None]
    failure_group: Mapped[str | None]
    failing_since: Mapped[float | None]
    failing_revision: Mapped[int | None]
    state: Mapped[ReportedState] = mapped_column(Json(), default=dict)
