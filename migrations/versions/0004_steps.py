"""Steps and hooks. It only adds, so that the processes of the release before keep working until they are replaced."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("members", sa.Column("features", sa.JSON()))
    op.add_column("revision_objects", sa.Column("step", sa.BigInteger()))
    op.add_column("resources", sa.Column("step", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("bindings", sa.Column("step", sa.Text()))
    for name in ("installed", "hook_failed", "skip_delete_hooks"):
        op.add_column("bindings", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute(
        "UPDATE bindings SET installed = EXISTS "
        "(SELECT 1 FROM resources WHERE binding_id = bindings.id AND last_applied IS NOT NULL)"
    )
