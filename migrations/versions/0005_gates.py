"""Checks with their endpoints and measurements, and freezes. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _owner(table: str, column: str, target: str) -> sa.Column[int]:
    return sa.Column(
        column, _ID, sa.ForeignKey(target, name=f"fk_{table}_{column}", ondelete="CASCADE"), nullable=False
    )


def upgrade() -> None:
    op.add_column("revisions", sa.Column("awaits_checks", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("bindings", sa.Column("held_by", sa.Text()))
    op.create_table(
        "endpoints",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), sa.ForeignKey("blobs.digest", name="fk_endpoints_request"), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_endpoints"),
    )
    op.create_table(
        "checks",
        sa.Column("id", _ID, nullable=False),
        _owner("checks", "placement_id", "placements.id"),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text()),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("gate", sa.Text(), nullable=False),
        sa.Column("task", sa.JSON(), nullable=False),
        sa.Column("tallies", sa.JSON(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("rounds", sa.Integer(), nullable=False),
        sa.Column("measured_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_checks"),
        sa.UniqueConstraint("placement_id", "revision", "key", name="uq_checks_placement_id_revision_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "measurements",
        _owner("measurements", "check_id", "checks.id"),
        sa.Column("member", sa.Text(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.PrimaryKeyConstraint("check_id", "member", "round", name="pk_measurements"),
    )
    op.create_table(
        "freezes",
        sa.Column("id", _ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("selector", sa.JSON(), nullable=False),
        sa.Column("until", sa.Double()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_freezes"),
        sa.UniqueConstraint("name", name="uq_freezes_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "allowances",
        sa.Column("id", _ID, nullable=False),
        _owner("allowances", "freeze_id", "freezes.id"),
        _owner("allowances", "placement_id", "placements.id"),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("used", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_allowances"),
        sqlite_autoincrement=True,
    )
    for table, column in (("endpoints", "request"), ("checks", "due_at"), ("allowances", "freeze_id")):
        op.create_index(f"ix_{table}_{column}", table, [column])
