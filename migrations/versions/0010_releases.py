"""What each render was made for, and the release of each placed object. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_BINDING = "FROM bindings WHERE bindings.id = renders.binding_id"
_MEMBER = "FROM bindings JOIN members ON members.id = bindings.member_id WHERE bindings.id = renders.binding_id"


def upgrade() -> None:
    op.add_column("renders", sa.Column("outdated", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("renders", sa.Column("labels", sa.JSON()))
    op.add_column("renders", sa.Column("kubernetes_version", sa.Text()))
    for column in ("sources", "apis"):
        # Alembic would copy the whole table to add a foreign key on SQLite.
        reference = f"CONSTRAINT fk_renders_{column} REFERENCES blobs (digest)"
        op.execute(f"ALTER TABLE renders ADD COLUMN {column} TEXT {reference}")
        op.create_index(f"ix_renders_{column}", "renders", [column])
    op.add_column("resources", sa.Column("release", sa.Text()))
    for name in ("from_helm", "from_crds"):
        op.add_column("resources", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))

    # A render that agrees with the member's newest on capabilities stands for its present ones, so none is redone.
    op.execute(
        f"UPDATE renders SET kubernetes_version = (SELECT members.kubernetes_version {_MEMBER}), "
        f"apis = (SELECT members.apis {_MEMBER}) "
        "WHERE capabilities = (SELECT newest.capabilities FROM renders AS newest "
        "WHERE newest.binding_id = renders.binding_id ORDER BY newest.revision DESC LIMIT 1)"
    )
    op.execute(
        "UPDATE renders SET capabilities = kubernetes_version || ' ' || COALESCE(apis, '') "
        "WHERE kubernetes_version IS NOT NULL"
    )
    op.execute(
        f"UPDATE renders SET labels = (SELECT bindings.labels {_BINDING}), "
        f"outdated = (SELECT bindings.relabelled {_BINDING}) "
        f"WHERE failure_reason IS NULL AND revision = (SELECT bindings.revision {_BINDING} AND render_wanted IS NULL)"
    )
    # What was adopted from a release that has been taken over. The next render names each object's release.
    op.execute(
        "UPDATE resources SET from_helm = TRUE WHERE origin = 'Adopted' AND EXISTS (SELECT 1 FROM renders "
        "JOIN revision_objects ON revision_objects.revision_id = renders.revision_id "
        "WHERE renders.binding_id = resources.binding_id AND renders.took_over "
        "AND revision_objects.key = resources.key AND revision_objects.sample)"
    )
