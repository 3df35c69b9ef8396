"""Alembic migrations. They never import the live schema."""
