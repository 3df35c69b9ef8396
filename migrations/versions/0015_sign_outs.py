"""The console's cookies that have been signed out."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "sign_outs",
        sa.Column("cookie", sa.Text(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
