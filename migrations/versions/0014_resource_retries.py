"""A count of retries for each placed resource, so that one can be retried without the others."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("resources", sa.Column("retry", sa.Integer(), nullable=False, server_default="0"))
