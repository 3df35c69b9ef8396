"""Charts that are rendered for each member, and claims on slow jobs. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _references(column: str, target: str, ondelete: str | None = None) -> sa.ForeignKey:
    return sa.ForeignKey(target, name=f"fk_renders_{column}", ondelete=ondelete)


def upgrade() -> None:
    op.add_column("queue", sa.Column("claimed_until", sa.Double(), nullable=False, server_default="0"))
    op.add_column("revisions", sa.Column("namespace_limits", sa.JSON()))
    op.add_column("revision_objects", sa.Column("sample", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("bindings", sa.Column("render_wanted", sa.Double()))
    for table, column in (
        ("members", "apis"),
        ("revisions", "charts"),
        ("revisions", "trial"),
        ("bindings", "chart_keys"),
    ):
        # Alembic would copy the whole table to add a foreign key on SQLite.
        reference = f"CONSTRAINT fk_{table}_{column} REFERENCES blobs (digest)"
        op.execute(f"ALTER TABLE {table} ADD COLUMN {column} TEXT {reference}")
        op.create_index(f"ix_{table}_{column}", table, [column])

    op.create_table(
        "renders",
        sa.Column("id", _ID, nullable=False),
        sa.Column("binding_id", _ID, _references("binding_id", "bindings.id", "CASCADE"), nullable=False),
        sa.Column("revision_id", _ID, _references("revision_id", "revisions.id", "CASCADE"), nullable=False),
        sa.Column("placement_id", _ID, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("wanted_at", sa.Double(), nullable=False),
        sa.Column("given", sa.Text(), nullable=False),
        sa.Column("capabilities", sa.Text(), nullable=False),
        sa.Column("releases", sa.JSON(), nullable=False),
        sa.Column("took_over", sa.Boolean(), nullable=False),
        sa.Column("inputs", sa.Text(), nullable=False),
        sa.Column("lookups", sa.Text(), _references("lookups", "blobs.digest"), nullable=False),
        sa.Column("answers", sa.Text(), nullable=False),
        sa.Column("kept_generated", sa.Boolean(), nullable=False),
        sa.Column("output", sa.Text(), _references("output", "blobs.digest")),
        sa.Column("object_keys", sa.Text(), _references("object_keys", "blobs.digest")),
        sa.Column("failure_reason", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_renders"),
        sa.UniqueConstraint("binding_id", "revision", name=op.f("uq_renders_binding_id_revision")),
    )
    for columns in (["revision_id"], ["lookups"], ["output"], ["object_keys"], ["placement_id", "inputs"]):
        op.create_index(f"ix_renders_{'_'.join(columns)}", "renders", columns)
