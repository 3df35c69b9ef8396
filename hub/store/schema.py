"""The tables. Times are seconds since 1970. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)
_ID = BigInteger().with_variant(Integer, "sqlite")
_JSON = JSON(none_as_null=True)


def _numbered(name: str, *parts: Any) -> Table:
    # Agents and cursors hold ids, so SQLite must never hand one out twice.
    return Table(name, metadata, Column("id", _ID, primary_key=True), *parts, sqlite_autoincrement=True)


def _required(name: str, type: Any, default: Any = None, **options: Any) -> Column[Any]:
    return Column(name, type, nullable=False, default=default, **options)


def _part_of(table: str, **options: Any) -> Column[int]:
    owner = ForeignKey(f"{table}s.id", ondelete="CASCADE")
    return Column(f"{table}_id", _ID, owner, **{"nullable": False, **options})


def _blob(name: str, *, nullable: bool = False) -> Column[str]:
    """The foreign key is the last guard against collecting a blob that is in use."""
    return Column(name, Text, ForeignKey("blobs.digest"), nullable=nullable, index=True)


def _partial_index(name: str, column: str, *, where: str) -> Index:
    return Index(name, column, sqlite_where=text(where), postgresql_where=text(where))


hub_state = Table(
    "hub_state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    _required("hub_id", Text),
    _required("epoch", BigInteger),
    Column("paused", Text),
    _required("digest_key", LargeBinary),  # sealed with an encryption key
    Column("first_admin_hash", Text),
    _required("swept_at", Double, 0),
    _required("collected_at", Double, 0),
    _required("awake_since", Double, 0),  # members are not blamed for silence while the hub was down
)

blobs = Table(
    "blobs",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("size", Integer),
    _required("key_id", Text),
    _required("sealed", LargeBinary),
)

members = _numbered(
    "members",
    _required("name", Text, unique=True),
    _required("labels", _JSON),
    _required("taints", _JSON),
    _required("cordoned", Boolean, False),
    _required("draining", Boolean, False),
    _required("removing", Boolean, False),
    _required("created_at", Double),
    Column("cluster_uid", Text),
    _required("cluster_kinds", _JSON, list),  # custom kinds that its agent found to have no namespace
    _required("cursor", BigInteger),  # rises whenever there is something new for its agent
    Column("held", Text),
    _required("properties", _JSON, dict),
    Column("kubernetes_version", Text),
    Column("agent_version", Text),
    _required("facts_at", Double, 0),
)

# Apart from `members`, so that a heartbeat waits for no lock and rewrites little.
leases = Table(
    "leases",
    metadata,
    _part_of("member", primary_key=True, autoincrement=False),
    Column("holder", Text),
    _required("expires_at", Double, 0),
    Column("last_seen_at", Double),
    _required("silent", Boolean, False),
    Column("outage", Text),  # why its agent cannot use the member's API server
    _required("delivered", BigInteger),  # the highest cursor that any agent was given
)

surveys = Table(
    "surveys",
    metadata,
    _part_of("member", primary_key=True, autoincrement=False),
    _required("surveyed_at", Double),
    _required("changes", _JSON),
    _required("orphans", _JSON),
)

tokens = _numbered(
    "tokens",
    _required("hash", Text, unique=True),
    _required("name", Text),
    Column("handle", Text, unique=True),  # the name again, on a person's token that has not been rotated away
    _required("role", Text),
    _required("scope", _JSON, dict),
    _part_of("member", nullable=True, index=True),
    _required("unused", Boolean, True),
    _required("created_at", Double),
    Column("expires_at", Double),
)

placements = _numbered(
    "placements",
    _required("name", Text, unique=True),
    _required("created_at", Double),
    # What was asked for. The spec is a blob because its overrides can hold Secret values.
    _blob("spec"),
    _required("generation", Integer),
    _required("revision", Integer),
    Column("member_scope", _JSON),  # the member names that its author may use
    _required("paused", Boolean, False),
    Column("deleted_at", Double),
    _required("abandon", Boolean, False),
    _required("rejected", _JSON, list),  # the content of revisions that were rolled back automatically
    Column("confirm", Text),  # the last deleteStrategy.confirm given, while leaving it out must not lift it
    # What the placement task made of it.
    Column("task_error", Text),
    Column("removal", _JSON),  # what is held, and what is confirmed but not yet carried out
    _required("observed_generation", Integer, 0),
    Column("scheduled_policy", Text),
    _required("wants_members", Boolean, True),  # a change to a member that it is not on may matter to it
    _required("reads_properties", Boolean, False),
    _required("wanted", Integer, 0),
    _required("fulfilled", Boolean, False),
    _required("schedule_message", Text, ""),
    Column("reschedule_at", Double),
    _required("rollout_memory", _JSON, dict),
    _required("rollout", _JSON, dict),
    _required("summary", _JSON, dict),  # for lists; one placement's status is computed when it is read
)

dependencies = Table(
    "dependencies",
    metadata,
    _part_of("placement", primary_key=True),
    Column("needs", Text, primary_key=True, index=True),
)

revisions = _numbered(
    "revisions",
    _part_of("placement"),
    _required("number", Integer),
    _required("generation", Integer),
    _required("content", Text),  # a digest of all that decides what members get
    _blob("options"),
    _required("apply_strategy", _JSON),
    _required("namespaced_only", Boolean),
    _required("namespaces", _JSON),  # with "" if any object is cluster-scoped
    _required("replicas", _JSON),  # object key -> the total to divide
    _required("tailored", Boolean),
    _required("cpu", Double),
    _required("memory", Double),
    _required("object_count", Integer),
    _required("size", BigInteger),
    _required("author", Text),
    _required("created_at", Double),
    _required("outcome", Text),
    _required("message", Text),
    Column("rollback", _JSON),
    _required("forced_rollback", Boolean, False, server_default=false()),
    UniqueConstraint("placement_id", "number"),
)

# One row for each change to a placement's policy.
policies = _numbered(
    "policies",
    _part_of("placement"),
    _required("number", Integer),
    _required("generation", Integer),
    _required("revision", Integer),  # the latest when it was submitted
    _blob("spec"),  # only its policy is read
    Column("member_scope", _JSON),
    _required("author", Text),
    _required("created_at", Double),
    Column("selected", _JSON),  # the members that it chose at first
    UniqueConstraint("placement_id", "number"),
)

revision_objects = Table(
    "revision_objects",
    metadata,
    _part_of("revision", primary_key=True),
    Column("key", Text, primary_key=True),
    _required("version", Text),
    _blob("digest"),
    _required("tailored", Boolean),  # can differ between members
    _required("kept", Boolean),  # its annotation forbids pruning
)

approvals = Table(
    "approvals",
    metadata,
    _part_of("placement", primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("gate", Text, primary_key=True),
    _required("approved_by", Text),
    _required("approved_at", Double),
)

# The member task has yet to render this binding. PostgreSQL would expect `>` to match a third of the rows.
UNRENDERED = text("sign(intent - rendered_intent) = 1")

bindings = _numbered(
    "bindings",
    _part_of("placement"),
    _part_of("member"),
    _required("created_at", Double),
    # Written by the placement task. `intent` rises with each change that the member task has to render.
    Column("leaving", Text),
    Column("weight", BigInteger),
    Column("revision", Integer),
    _required("given_at", Double, 0),
    _required("replicas", _JSON, dict),
    Column("labels", _JSON),  # the member's when it was given a revision with overrides
    _required("relabelled", Boolean, False, server_default=false()),  # its labels now would render differently
    Column("retained", _JSON),  # keys of objects that its revision lacks, and that must not be pruned yet
    _required("withdrawn", Boolean, False),
    _required("abandon", Boolean, False),
    Column("waits_for", Text),
    _required("retry", Integer, 0),
    _required("intent", Integer, 0),
    # Written by the member task. `work` is what the agent is sent, apart from the resources.
    _required("rendered_intent", Integer, 0),
    Column("rendered_revision", Integer),
    Column("work", _JSON),
    _required("generation", Integer, 0),
    _required("cursor", BigInteger, 0),
    Column("render_error", Text),  # a failure of the whole binding
    Column("failure_reason", Text),  # its Reason; NULL is OverrideFailed
    Column("failure_group", Text),
    Column("failing_since", Double),
    # Written by reports.
    _required("sequence", BigInteger, 0),
    _required("observed_generation", Integer, 0),
    _required("resource_count", Integer, 0),
    _required("applied_count", Integer, 0),
    _required("available_count", Integer, 0),
    _required("failed_count", Integer, 0),
    _required("apply_failed_count", Integer, 0),
    _required("stuck", Boolean, False),
    _required("untrackable", Boolean, False),
    _required("note", Text, ""),
    Column("applied_revision", Integer),  # the last that was applied in full
    Column("applied_since", Double),
    Column("available_since", Double),
    UniqueConstraint("placement_id", "member_id"),
    # With these two, a change costs a member the same however many other placements it holds.
    Index(None, "member_id", "cursor"),
    _partial_index("ix_bindings_unrendered", "member_id", where=UNRENDERED.text),
    _partial_index("ix_bindings_failure_group", "failure_group", where="failure_group IS NOT NULL"),
)

resources = _numbered(
    "resources",
    _part_of("binding", index=True),
    _required("member_id", _ID),  # its binding's, as is the next, to save a join
    _required("placement_id", _ID),
    _required("key", Text),
    _required("kind", Text),
    _required("namespace", Text),
    _required("name", Text),
    _required("version", Text),
    _blob("desired", nullable=True),  # NULL is a tombstone
    _blob("last_applied", nullable=True),
    _blob("unconfirmed", nullable=True),
    Column("uid", Text),
    Column("origin", Text),
    _required("claims", Boolean),
    _required("keep", Boolean, False),  # a tombstone that releases
    Column("blocked_by", Text),
    _required("pending", Boolean, True),
    _required("applied", Boolean, False),
    _required("available", Boolean, False),
    _required("untrackable", Boolean, False),
    Column("note", Text),  # why it is not available, in a line
    Column("reason", Text),
    Column("failure_group", Text),
    Column("failing_since", Double),
    Column("failing_revision", Integer),
    _required("state", _JSON, dict),  # conditions, their history, drift, warnings and live size
    Index(None, "member_id", "key"),
    _partial_index("ix_resources_failure_group", "failure_group", where="failure_group IS NOT NULL"),
    _partial_index("ix_resources_failing", "placement_id", where="failure_group IS NOT NULL"),
)

queue = Table(
    "queue",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("id", _ID, primary_key=True, autoincrement=False),
    _required("requested", BigInteger),
    _required("processed", BigInteger, 0),
    _required("replan", BigInteger),  # the last request that came with a change to the fleet or the policy
    _required("lagging_since", Double),
    _required("enqueued_at", Double),
    Column("due_at", Double),
    _required("failures", Integer, 0, server_default="0"),  # in a row
)

events = _numbered(
    "events",
    _required("time", Double, index=True),
    _required("type", Text),
    _required("actor", Text),
    _required("message", Text),
    Column("placement", Text),
    Column("member", Text),
    Index(None, "placement", "id"),
    Index(None, "member", "id"),
)

# How far the webhook has got in the event log. The one row is made when a webhook is first set.
webhook = Table(
    "webhook",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    _required("cursor", BigInteger),
    _required("attempts", Integer, 0),  # at the event that follows the cursor
    _required("due_at", Double, 0),  # no attempt starts sooner: one is under way, or has just failed
)

previews = _numbered(
    "previews",
    _part_of("member", index=True),
    _required("cursor", BigInteger),
    _blob("request"),
    Column("failures", _JSON),  # NULL until the agent answers
    _required("unchecked", BigInteger, 0),
    _required("expires_at", Double),
    Column("takeovers", _JSON),
)
