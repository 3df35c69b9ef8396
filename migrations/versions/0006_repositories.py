"""Git repositories, the placements that they manage, and each revision's commit. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("placements", sa.Column("repository", sa.Text()))
    op.add_column("placements", sa.Column("synced", sa.Text()))
    op.add_column("revisions", sa.Column("commit", sa.JSON()))
    blob = sa.ForeignKey("blobs.digest", name="fk_repositories_credentials")
    op.create_table(
        "repositories",
        sa.Column("id", _ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("ref", sa.Text()),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("interval_seconds", sa.Double(), nullable=False),
        sa.Column("scope", sa.JSON(), nullable=False),
        sa.Column("credentials", sa.Text(), blob, nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("syncs_requested", sa.BigInteger(), nullable=False),
        sa.Column("syncs_finished", sa.BigInteger(), nullable=False),
        sa.Column("run", sa.Text()),
        sa.Column("commit", sa.JSON()),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.Column("synced_at", sa.Double()),
        sa.Column("error", sa.Text()),
        sa.Column("failing_since", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_repositories"),
        sa.UniqueConstraint("name", name=op.f("uq_repositories_name")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_repositories_credentials", "repositories", ["credentials"])
    repository = sa.ForeignKey("repositories.id", name="fk_tree_entries_repository_id", ondelete="CASCADE")
    op.create_table(
        "tree_entries",
        sa.Column("id", _ID, nullable=False),
        sa.Column("repository_id", _ID, repository, nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("inputs", sa.JSON(), nullable=False),
        sa.Column("commit", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("failing_since", sa.Double()),
        sa.Column("submitted", sa.Text()),
        sa.Column("retry", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_tree_entries"),
        sa.UniqueConstraint("repository_id", "file", name=op.f("uq_tree_entries_repository_id_file")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tree_entries_repository_id_name", "tree_entries", ["repository_id", "name"])
