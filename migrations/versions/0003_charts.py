"""Charts that are rendered for each member, and claims on slow jobs. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("queue", sa.Column("claimed_until", sa.Double(), nullable=False, server_default="0"))
