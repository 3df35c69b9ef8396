"""Evidence, search terms, labels and channels. It only adds, so that the release before keeps working meanwhile."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("placements", sa.Column("labels", sa.JSON()))
    # Blobs are encrypted, so the hub fills this in.
    op.add_column("blobs", sa.Column("search_terms", sa.Text()))
    for name, where in (("with_terms", sa.text("search_terms <> ''")), ("unread", sa.text("search_terms IS NULL"))):
        op.create_index(f"ix_blobs_{name}", "blobs", ["digest"], sqlite_where=where, postgresql_where=where)
    op.create_table(
        "evidence",
        sa.Column("id", _ID, nullable=False),
        sa.Column("placement_id", _ID, nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("revision", "slot")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("cause", "member", "key", "reason", "message")),
        sa.Column("collected_at", sa.Double(), nullable=False),
        sa.Column("request_id", sa.BigInteger()),
        sa.Column("findings", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_evidence"),
        sa.ForeignKeyConstraint(["placement_id"], ["placements.id"], "fk_evidence_placement_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["findings"], ["blobs.digest"], "fk_evidence_findings"),
        sa.UniqueConstraint(
            "placement_id", "revision", "cause", "slot", name="uq_evidence_placement_id_revision_cause_slot"
        ),
        sqlite_autoincrement=True,
    )
    for name in ("cause", "findings", "request_id"):
        op.create_index(f"ix_evidence_{name}", "evidence", [name])
    op.create_table(
        "channels",
        sa.Column("id", _ID, nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("name", "origin", "url", "console_url", "author")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("placements", "selector", "causes")),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("created_at", "due_at")),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_channels"),
        sa.ForeignKeyConstraint(["url"], ["blobs.digest"], "fk_channels_url"),
        sa.UniqueConstraint("name", name="uq_channels_name"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_channels_url", "channels", ["url"])
