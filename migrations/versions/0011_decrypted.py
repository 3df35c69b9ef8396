"""What SOPS decrypted for each revision. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("revisions", sa.Column("decrypted_known", sa.Boolean(), nullable=False, server_default=sa.false()))
    # Alembic would copy the whole table to add a foreign key on SQLite.
    reference = "CONSTRAINT fk_revisions_decrypted REFERENCES blobs (digest)"
    op.execute(f"ALTER TABLE revisions ADD COLUMN decrypted TEXT {reference}")
    op.create_index("ix_revisions_decrypted", "revisions", ["decrypted"])
