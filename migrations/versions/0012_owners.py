"""Stored messages no longer name the placement that owns a contested object. Replies give it in a field instead."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_NAMED = re.compile(r"belongs to placement [a-z0-9][-a-z0-9.]*")
_TEXTS = {"resources": ["note"], "bindings": ["note"], "revisions": ["message"], "events": ["message"]}
_DOCUMENTS = {"resources": ["state"], "placements": ["summary", "rollout"], "revisions": ["rollback"]}


def upgrade() -> None:
    connection = op.get_bind()
    for columns, is_json in ((_TEXTS, False), (_DOCUMENTS, True)):
        stored = "CAST(:text AS JSON)" if is_json and connection.dialect.name == "postgresql" else ":text"
        for table, column in ((table, column) for table, names in columns.items() for column in names):
            text = f"CAST({column} AS TEXT)"
            naming = sa.text(f"SELECT id, {text} FROM {table} WHERE {text} LIKE :phrase")
            change = sa.text(f"UPDATE {table} SET {column} = {stored} WHERE id = :id")
            for id, old in connection.execute(naming, {"phrase": "%belongs to placement %"}).all():
                connection.execute(change, {"id": id, "text": _NAMED.sub("belongs to another placement", old)})
