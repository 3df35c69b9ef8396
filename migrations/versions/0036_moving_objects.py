"""What it takes to pass an object from one placement to another. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0036"
down_revision = "0035"


def upgrade() -> None:
    op.add_column("bindings", sa.Column("yielded", sa.JSON()))
    op.add_column("forecasts", sa.Column("made_at", sa.Double()))
    where = sa.text("blocked_by IS NOT NULL")
    op.create_index("ix_resources_blocked_by", "resources", ["blocked_by"], sqlite_where=where, postgresql_where=where)
