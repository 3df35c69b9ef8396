"""One protocol version for each member's agent, search terms for every blob, and no more table of previews."""

import sqlalchemy as sa
from alembic import context, op

revision = "0013"
down_revision = "0012"

# A blob can take megabytes.
_BLOBS_AT_ONCE = 20


def upgrade() -> None:
    op.drop_table("previews")
    op.add_column("members", sa.Column("protocol_version", sa.Integer()))
    # Any other member gets its version with its agent's next poll.
    op.execute("UPDATE members SET protocol_version = 1 WHERE CAST(features AS TEXT) LIKE '%Steps%'")
    _add_search_terms()
    op.drop_index("ix_blobs_unread", "blobs")


def _add_search_terms() -> None:
    """Blobs are encrypted, so whoever runs the migrations supplies the function that reads one."""
    connection = op.get_bind()
    search_terms_of = context.config.attributes["search_terms_of"]
    unread = sa.text(f"SELECT digest, sealed FROM blobs WHERE search_terms IS NULL LIMIT {_BLOBS_AT_ONCE}")
    store = sa.text("UPDATE blobs SET search_terms = :terms WHERE digest = :digest")
    while rows := connection.execute(unread).all():
        terms = [{"digest": digest, "terms": search_terms_of(sealed, digest)} for digest, sealed in rows]
        connection.execute(store, terms)
