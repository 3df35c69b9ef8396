"""Writing many rows on PostgreSQL with one statement, which takes them as the JSON parameter `rows`.

The driver would otherwise adapt each value, and send each row as a statement of its own.
"""

from __future__ import annotations

from functools import cache

from sqlalchemy import JSON, Executable, Table, TableValuedAlias, bindparam, column, func, insert, select, update


@cache
def insert_rows(table: Table, names: tuple[str, ...]) -> Executable:
    return insert(table).from_select(names, select(_given(table, names)))


@cache
def update_rows(table: Table, names: tuple[str, ...]) -> Executable:
    """Each row has its `id` as well. They are locked in no set order."""
    given = _given(table, ("id", *names))
    return update(table).where(table.c.id == given.c.id).values({name: given.c[name] for name in names})


def _given(table: Table, names: tuple[str, ...]) -> TableValuedAlias:
    rows = func.json_to_recordset(bindparam("rows", type_=JSON))
    return rows.table_valued(*(column(name, table.c[name].type) for name in names)).render_derived(with_types=True)
