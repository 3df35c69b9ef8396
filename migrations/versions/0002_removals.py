"""Held removals, the history of policies, relabels as part of a rollout, requests, and the causes of stalls.

It only adds, so that the processes of the release before keep working until they are replaced.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _references(table: str, column: str, target: str, ondelete: str | None = None) -> sa.ForeignKey:
    return sa.ForeignKey(target, name=f"fk_{table}_{column}", ondelete=ondelete)


def upgrade() -> None:
    op.add_column("leases", sa.Column("outage", sa.Text()))
    op.add_column("members", sa.Column("request_kinds", sa.JSON(), nullable=False, server_default='["Preview"]'))
    op.add_column("queue", sa.Column("failures", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("placements", sa.Column("task_error", sa.Text()))
    op.add_column("placements", sa.Column("confirm", sa.Text()))
    op.add_column("placements", sa.Column("removal", sa.JSON()))
    op.add_column("revisions", sa.Column("forced_rollback", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("bindings", sa.Column("failure_reason", sa.Text()))
    op.add_column("bindings", sa.Column("labels", sa.JSON()))
    op.add_column("bindings", sa.Column("relabelled", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("bindings", sa.Column("retained", sa.JSON()))
    op.execute(
        "UPDATE bindings SET labels = (SELECT labels FROM members WHERE members.id = bindings.member_id) WHERE EXISTS "
        "(SELECT 1 FROM revisions WHERE placement_id = bindings.placement_id AND number = bindings.revision "
        "AND tailored)"
    )

    op.create_table(
        "requests",
        sa.Column("id", _ID, nullable=False),
        sa.Column("member_id", _ID, _references("requests", "member_id", "members.id", "CASCADE"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        sa.Column("body", sa.Text(), _references("requests", "body", "blobs.digest"), nullable=False),
        sa.Column("answer", sa.Text(), _references("requests", "answer", "blobs.digest")),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_requests"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "policies",
        sa.Column("id", _ID, nullable=False),
        sa.Column(
            "placement_id", _ID, _references("policies", "placement_id", "placements.id", "CASCADE"), nullable=False
        ),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("spec", sa.Text(), _references("policies", "spec", "blobs.digest"), nullable=False),
        sa.Column("member_scope", sa.JSON()),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("selected", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_policies")),
        sa.UniqueConstraint("placement_id", "number", name=op.f("uq_policies_placement_id_number")),
        sqlite_autoincrement=True,
    )
    for table, column in (
        ("policies", "spec"),
        ("requests", "member_id"),
        ("requests", "body"),
        ("requests", "answer"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])
    # Only the present policy is known. It is taken to have held from the start.
    op.execute(
        "INSERT INTO policies (placement_id, number, generation, revision, spec, member_scope, author, created_at) "
        "SELECT id, 1, 1, 1, spec, member_scope, '', created_at FROM placements"
    )
