"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_blobs")),
    )
    op.create_table(
        "events",
        sa.Column("id", _ID, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("placement", sa.Text(), nullable=True),
        sa.Column("member", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_events")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_events_member_id"), "events", ["member", "id"])
    op.create_index(op.f("ix_events_placement_id"), "events", ["placement", "id"])
    op.create_index(op.f("ix_events_time"), "events", ["time"])
    op.create_table(
        "hub_state",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("hub_id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("paused", sa.Text(), nullable=True),
        sa.Column("digest_key", sa.LargeBinary(), nullable=False),
        sa.Column("first_admin_hash", sa.Text(), nullable=True),
        sa.Column("swept_at", sa.Double(), nullable=False),
        sa.Column("collected_at", sa.Double(), nullable=False),
        sa.Column("awake_since", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_hub_state")),
    )
    op.create_table(
        "members",
        sa.Column("id", _ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("taints", sa.JSON(), nullable=False),
        sa.Column("cordoned", sa.Boolean(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("removing", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("cluster_uid", sa.Text(), nullable=True),
        sa.Column("cluster_kinds", sa.JSON(), nullable=False),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        sa.Column("held", sa.Text(), nullable=True),
        sa.Column("properties", sa.JSON(), nullable=False),
        sa.Column("kubernetes_version", sa.Text(), nullable=True),
        sa.Column("agent_version", sa.Text(), nullable=True),
        sa.Column("facts_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_members")),
        sa.UniqueConstraint("name", name=op.f("uq_members_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "queue",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("id", _ID, autoincrement=False, nullable=False),
        sa.Column("requested", sa.BigInteger(), nullable=False),
        sa.Column("processed", sa.BigInteger(), nullable=False),
        sa.Column("replan", sa.BigInteger(), nullable=False),
        sa.Column("lagging_since", sa.Double(), nullable=False),
        sa.Column("enqueued_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("kind", "id", name=op.f("pk_queue")),
    )
    op.create_table(
        "webhook",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_webhook")),
    )
    op.create_table(
        "leases",
        sa.Column("member_id", _ID, autoincrement=False, nullable=False),
        sa.Column("holder", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("last_seen_at", sa.Double(), nullable=True),
        sa.Column("silent", sa.Boolean(), nullable=False),
        sa.Column("delivered", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name=op.f("fk_leases_member_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("member_id", name=op.f("pk_leases")),
    )
    op.create_table(
        "placements",
        sa.Column("id", _ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("member_scope", sa.JSON(), nullable=True),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=True),
        sa.Column("abandon", sa.Boolean(), nullable=False),
        sa.Column("rejected", sa.JSON(), nullable=False),
        sa.Column("observed_generation", sa.Integer(), nullable=False),
        sa.Column("scheduled_policy", sa.Text(), nullable=True),
        sa.Column("wants_members", sa.Boolean(), nullable=False),
        sa.Column("reads_properties", sa.Boolean(), nullable=False),
        sa.Column("wanted", sa.Integer(), nullable=False),
        sa.Column("fulfilled", sa.Boolean(), nullable=False),
        sa.Column("schedule_message", sa.Text(), nullable=False),
        sa.Column("reschedule_at", sa.Double(), nullable=True),
        sa.Column("rollout_memory", sa.JSON(), nullable=False),
        sa.Column("rollout", sa.JSON(), nullable=False),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["spec"], ["blobs.digest"], name=op.f("fk_placements_spec")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_placements")),
        sa.UniqueConstraint("name", name=op.f("uq_placements_name")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_placements_spec"), "placements", ["spec"])
    op.create_table(
        "previews",
        sa.Column("id", _ID, nullable=False),
        sa.Column("member_id", _ID, nullable=False),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("failures", sa.JSON(), nullable=True),
        sa.Column("unchecked", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name=op.f("fk_previews_member_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["request"], ["blobs.digest"], name=op.f("fk_previews_request")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_previews")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_previews_member_id"), "previews", ["member_id"])
    op.create_index(op.f("ix_previews_request"), "previews", ["request"])
    op.create_table(
        "surveys",
        sa.Column("member_id", _ID, autoincrement=False, nullable=False),
        sa.Column("surveyed_at", sa.Double(), nullable=False),
        sa.Column("changes", sa.JSON(), nullable=False),
        sa.Column("orphans", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name=op.f("fk_surveys_member_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("member_id", name=op.f("pk_surveys")),
    )
    op.create_table(
        "tokens",
        sa.Column("id", _ID, nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("handle", sa.Text(), nullable=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("scope", sa.JSON(), nullable=False),
        sa.Column("member_id", _ID, nullable=True),
        sa.Column("unused", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name=op.f("fk_tokens_member_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("handle", name=op.f("uq_tokens_handle")),
        sa.UniqueConstraint("hash", name=op.f("uq_tokens_hash")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_tokens_member_id"), "tokens", ["member_id"])
    op.create_table(
        "approvals",
        sa.Column("placement_id", _ID, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("gate", sa.Text(), nullable=False),
        sa.Column("approved_by", sa.Text(), nullable=False),
        sa.Column("approved_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["placement_id"], ["placements.id"], name=op.f("fk_approvals_placement_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("placement_id", "revision", "stage", "gate", name=op.f("pk_approvals")),
    )
    op.create_table(
        "bindings",
        sa.Column("id", _ID, nullable=False),
        sa.Column("placement_id", _ID, nullable=False),
        sa.Column("member_id", _ID, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("leaving", sa.Text(), nullable=True),
        sa.Column("weight", sa.BigInteger(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=True),
        sa.Column("given_at", sa.Double(), nullable=False),
        sa.Column("replicas", sa.JSON(), nullable=False),
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.Column("abandon", sa.Boolean(), nullable=False),
        sa.Column("waits_for", sa.Text(), nullable=True),
        sa.Column("retry", sa.Integer(), nullable=False),
        sa.Column("intent", sa.Integer(), nullable=False),
        sa.Column("rendered_intent", sa.Integer(), nullable=False),
        sa.Column("rendered_revision", sa.Integer(), nullable=True),
        sa.Column("work", sa.JSON(), nullable=True),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        sa.Column("render_error", sa.Text(), nullable=True),
        sa.Column("failure_group", sa.Text(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("observed_generation", sa.Integer(), nullable=False),
        sa.Column("resource_count", sa.Integer(), nullable=False),
        sa.Column("applied_count", sa.Integer(), nullable=False),
        sa.Column("available_count", sa.Integer(), nullable=False),
        sa.Column("failed_count", sa.Integer(), nullable=False),
        sa.Column("apply_failed_count", sa.Integer(), nullable=False),
        sa.Column("stuck", sa.Boolean(), nullable=False),
        sa.Column("untrackable", sa.Boolean(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("applied_revision", sa.Integer(), nullable=True),
        sa.Column("applied_since", sa.Double(), nullable=True),
        sa.Column("available_since", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name=op.f("fk_bindings_member_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["placement_id"], ["placements.id"], name=op.f("fk_bindings_placement_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_bindings")),
        sa.UniqueConstraint("placement_id", "member_id", name=op.f("uq_bindings_placement_id_member_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_bindings_failure_group",
        "bindings",
        ["failure_group"],
        sqlite_where=sa.text("failure_group IS NOT NULL"),
        postgresql_where=sa.text("failure_group IS NOT NULL"),
    )
    op.create_index(op.f("ix_bindings_member_id_cursor"), "bindings", ["member_id", "cursor"])
    op.create_index(
        "ix_bindings_unrendered",
        "bindings",
        ["member_id"],
        sqlite_where=sa.text("sign(intent - rendered_intent) = 1"),
        postgresql_where=sa.text("sign(intent - rendered_intent) = 1"),
    )
    op.create_table(
        "dependencies",
        sa.Column("placement_id", _ID, nullable=False),
        sa.Column("needs", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["placement_id"], ["placements.id"], name=op.f("fk_dependencies_placement_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("placement_id", "needs", name=op.f("pk_dependencies")),
    )
    op.create_index(op.f("ix_dependencies_needs"), "dependencies", ["needs"])
    op.create_table(
        "revisions",
        sa.Column("id", _ID, nullable=False),
        sa.Column("placement_id", _ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("options", sa.Text(), nullable=False),
        sa.Column("apply_strategy", sa.JSON(), nullable=False),
        sa.Column("namespaced_only", sa.Boolean(), nullable=False),
        sa.Column("namespaces", sa.JSON(), nullable=False),
        sa.Column("replicas", sa.JSON(), nullable=False),
        sa.Column("tailored", sa.Boolean(), nullable=False),
        sa.Column("cpu", sa.Double(), nullable=False),
        sa.Column("memory", sa.Double(), nullable=False),
        sa.Column("object_count", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("rollback", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["options"], ["blobs.digest"], name=op.f("fk_revisions_options")),
        sa.ForeignKeyConstraint(
            ["placement_id"], ["placements.id"], name=op.f("fk_revisions_placement_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_revisions")),
        sa.UniqueConstraint("placement_id", "number", name=op.f("uq_revisions_placement_id_number")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_revisions_options"), "revisions", ["options"])
    op.create_table(
        "resources",
        sa.Column("id", _ID, nullable=False),
        sa.Column("binding_id", _ID, nullable=False),
        sa.Column("member_id", _ID, nullable=False),
        sa.Column("placement_id", _ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("desired", sa.Text(), nullable=True),
        sa.Column("last_applied", sa.Text(), nullable=True),
        sa.Column("unconfirmed", sa.Text(), nullable=True),
        sa.Column("uid", sa.Text(), nullable=True),
        sa.Column("origin", sa.Text(), nullable=True),
        sa.Column("claims", sa.Boolean(), nullable=False),
        sa.Column("keep", sa.Boolean(), nullable=False),
        sa.Column("blocked_by", sa.Text(), nullable=True),
        sa.Column("pending", sa.Boolean(), nullable=False),
        sa.Column("applied", sa.Boolean(), nullable=False),
        sa.Column("available", sa.Boolean(), nullable=False),
        sa.Column("untrackable", sa.Boolean(), nullable=False),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("failure_group", sa.Text(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.Column("failing_revision", sa.Integer(), nullable=True),
        sa.Column("state", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["binding_id"], ["bindings.id"], name=op.f("fk_resources_binding_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["desired"], ["blobs.digest"], name=op.f("fk_resources_desired")),
        sa.ForeignKeyConstraint(["last_applied"], ["blobs.digest"], name=op.f("fk_resources_last_applied")),
        sa.ForeignKeyConstraint(["unconfirmed"], ["blobs.digest"], name=op.f("fk_resources_unconfirmed")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_resources")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_resources_binding_id"), "resources", ["binding_id"])
    op.create_index(op.f("ix_resources_desired"), "resources", ["desired"])
    op.create_index(
        "ix_resources_failure_group",
        "resources",
        ["failure_group"],
        sqlite_where=sa.text("failure_group IS NOT NULL"),
        postgresql_where=sa.text("failure_group IS NOT NULL"),
    )
    op.create_index(
        "ix_resources_failing",
        "resources",
        ["placement_id"],
        sqlite_where=sa.text("failure_group IS NOT NULL"),
        postgresql_where=sa.text("failure_group IS NOT NULL"),
    )
    op.create_index(op.f("ix_resources_last_applied"), "resources", ["last_applied"])
    op.create_index(op.f("ix_resources_member_id_key"), "resources", ["member_id", "key"])
    op.create_index(op.f("ix_resources_unconfirmed"), "resources", ["unconfirmed"])
    op.create_table(
        "revision_objects",
        sa.Column("revision_id", _ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("tailored", sa.Boolean(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["digest"], ["blobs.digest"], name=op.f("fk_revision_objects_digest")),
        sa.ForeignKeyConstraint(
            ["revision_id"], ["revisions.id"], name=op.f("fk_revision_objects_revision_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("revision_id", "key", name=op.f("pk_revision_objects")),
    )
    op.create_index(op.f("ix_revision_objects_digest"), "revision_objects", ["digest"])
