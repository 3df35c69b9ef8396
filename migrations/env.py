"""Alembic's entry point. `fleethub db upgrade` hands it a connection with a transaction open."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=context.config.attributes.get("metadata"),
    render_as_batch=True,
)
context.run_migrations()
