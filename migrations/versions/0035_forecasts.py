"""What a chart would render on a lost hub's member, and what the judging of removals remembers. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0035"
down_revision = "0034"


def upgrade() -> None:
    op.add_column("placements", sa.Column("cut_short_at_revision", sa.Integer()))
    op.add_column("placements", sa.Column("awaits_forecasts", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("placements", sa.Column("unforeseen_losses", sa.JSON()))
    op.add_column("renders", sa.Column("search", sa.JSON()))
    id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "forecasts",
        sa.Column("placement_id", id, nullable=False),
        sa.Column("member_id", id, nullable=False),
        sa.Column("inputs", sa.Text(), nullable=False),
        sa.Column("object_keys", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("placement_id", "member_id", name="pk_forecasts"),
        sa.ForeignKeyConstraint(
            ["placement_id"], ["placements.id"], name="fk_forecasts_placement_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name="fk_forecasts_member_id", ondelete="CASCADE"),
    )
    op.create_index("ix_forecasts_member_id", "forecasts", ["member_id"])
