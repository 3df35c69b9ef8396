"""The owner of a job's claim, and which refused files of a repository are past a limit."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("queue", sa.Column("claimed_by", sa.Text()))
    op.add_column("tree_entries", sa.Column("over_limit", sa.Boolean(), nullable=False, server_default=sa.false()))
