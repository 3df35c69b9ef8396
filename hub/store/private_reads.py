"""What a private caller can read. This is the one place that decides it.

Each query gets a WITH clause that gives the name of every table in it to just that caller's rows. So a list, a count
or a search needs no filter of its own, and another team's placement looks exactly like one that does not exist.
"""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Connection, event, or_, select

from fleet_api.identity import Identity
from fleet_api.models.members import Scope
from hub.principal import within
from hub.store.rows import Row
from hub.store.schema import BindingRow, MemberRow, PlacementRow, RepositoryRow, RevisionRow

_FILTERED = "private_reads"
# They say nothing of any placement, or are reached only through a row that is filtered.
_SHARED = {"hub_state", "blobs", "freezes", "endpoints", "revision_objects", "measurements", "requests"}
# A survey's one row tells of every placement on its member.
_NOT_BY_MEMBER = {"surveys", "tokens", "previews"}


@contextlib.contextmanager
def only_within(connection: Connection, scopes: Sequence[Scope] | None) -> Iterator[None]:
    """Queries in this block see what any of the scopes covers; with None, everything. They cannot lock rows."""
    if scopes is None or connection.info.get(_FILTERED):
        yield
        return
    # SQLite would take the bare name for the WITH clause's own.
    prefix = "main." if connection.dialect.name == "sqlite" else ""
    conditions = _conditions(connection, scopes, prefix)

    def narrow(_: object, __: object, statement: str, parameters: object, *___: object) -> tuple[str, object]:
        words = set(re.findall(r"\w+", statement)) if connection.info[_FILTERED] else set()
        tables = [
            f"{table} AS NOT MATERIALIZED (SELECT * FROM {prefix}{table} WHERE {condition})"
            for table, condition in conditions.items()
            if table in words
        ]
        if not tables:
            return statement, parameters
        rest = f", {statement.removeprefix('WITH ')}" if statement.startswith("WITH ") else f" {statement}"
        return f"WITH {', '.join(tables)}{rest}", parameters

    connection.info[_FILTERED], info = True, connection.info
    event.listen(connection, "before_cursor_execute", narrow, retval=True)
    try:
        yield
    finally:
        event.remove(connection, "before_cursor_execute", narrow)
        info[_FILTERED] = False


@contextlib.contextmanager
def unfiltered(connection: Connection) -> Iterator[None]:
    """For a sum over the whole fleet that a decision needs, and that names no placement."""
    info = connection.info
    before, info[_FILTERED] = info.get(_FILTERED), False
    try:
        yield
    finally:
        info[_FILTERED] = before


def _conditions(connection: Connection, scopes: Sequence[Scope], prefix: str) -> dict[str, str]:
    """By table. One that nothing here accounts for reads as empty, so a new table is private from the start."""
    wildcard = "%" if connection.dialect.paramstyle == "qmark" else "%%"

    def like(column: str, globs: Iterable[str]) -> str:
        # A Scope's globs hold only letters, digits, "-", "." and "*", so none needs quoting.
        names = [f"'{glob}'" for glob in globs if "*" not in glob]
        patterns = [f"{column} LIKE '{glob.replace('*', wildcard)}'" for glob in globs if "*" in glob]
        return _any([f"{column} IN ({', '.join(names)})", *patterns] if names else patterns)

    by_name = [glob for each in scopes if not (each.members or each.namespaces) for glob in each.placements or "*"]
    ids = _among(_confined(connection, [each for each in scopes if each.members or each.namespaces]))
    own = f"({like('name', by_name)} OR id IN {ids})"
    placements = f"FROM {prefix}placements WHERE {own}"
    member = like("name", [glob for each in scopes for glob in each.members or "*"])
    members = f"FROM {prefix}members WHERE {member}"
    listed = connection.execute(select(RepositoryRow.id, RepositoryRow.scope))
    whole = _among(id for id, limits in listed if any(covers(each, limits) for each in scopes))
    # An earlier placement of the same name may have been another team's.
    since = f"EXISTS (SELECT 1 {placements} AND name = events.placement AND created_at <= events.time)"
    of_members = f"placement IS NULL AND type LIKE 'Member{wildcard}' AND member IN (SELECT name {members})"
    special = {
        "placements": own,
        "members": member,
        "events": f"{like('placement', by_name)} OR {since} OR ({of_members})",
        "repositories": f"id IN {whole} OR name IN (SELECT repository {placements})",
        "tree_entries": f"repository_id IN {whole} OR {like('name', by_name)} OR name IN (SELECT name {placements})",
    }
    conditions = {}
    for name, table in Row.metadata.tables.items():
        if name in special:
            conditions[name] = special[name]
        elif "placement_id" in table.c:
            conditions[name] = f"placement_id IN (SELECT id {placements})"
        elif name not in _SHARED:
            by_member = "member_id" in table.c and name not in _NOT_BY_MEMBER
            conditions[name] = f"member_id IN (SELECT id {members})" if by_member else "1 = 0"
    return conditions


def _any(conditions: Sequence[str]) -> str:
    """As a balanced tree, since SQLite limits the depth of an expression."""
    if len(conditions) < 2:
        return conditions[0] if conditions else "1 = 0"
    half = len(conditions) // 2
    return f"({_any(conditions[:half])} OR {_any(conditions[half:])})"


def _among(ids: Iterable[int]) -> str:
    return f"({', '.join(map(str, sorted(ids))) or 'NULL'})"


def covers(outer: Scope, inner: Scope) -> bool:
    """Whether whatever `inner` allows is within `outer` too."""
    pairs = (outer.placements, inner.placements), (outer.members, inner.members), (outer.namespaces, inner.namespaces)
    return all(ours is None or (theirs and all(within(ours, glob) for glob in theirs)) for ours, theirs in pairs)


def _confined(connection: Connection, scopes: Sequence[Scope]) -> set[int]:
    """The placements that are wholly within one of these scopes."""
    if not scopes:
        return set()
    members: dict[int, set[str]] = defaultdict(set)
    namespaces: dict[int, set[str]] = defaultdict(set)
    if any(each.members for each in scopes):
        for id, name in connection.execute(select(BindingRow.placement_id, MemberRow.name).join(MemberRow)):
            members[id].add(name)
    if any(each.namespaces for each in scopes):
        number = RevisionRow.number
        held = or_(BindingRow.revision == number, BindingRow.built_revision == number)
        on_a_member = select(BindingRow.id).where(BindingRow.placement_id == RevisionRow.placement_id, held).exists()
        in_use = select(RevisionRow.placement_id, RevisionRow.namespaces).join(PlacementRow)
        for id, used in connection.execute(in_use.where(or_(number == PlacementRow.revision, on_a_member))):
            namespaces[id].update(used)
    found = set()
    every = select(PlacementRow.id, PlacementRow.name, PlacementRow.member_scope, PlacementRow.removal)
    for id, name, member_scope, removal in connection.execute(every):
        for group in removal.held + removal.confirmed if removal else ():
            namespaces[id].update(Identity.parse(key).namespace for key in group.keys)
        # One that is on no member yet could go wherever its author may place.
        reach = members[id] or member_scope or ["*"]
        if any(
            within(scope.placements, name)
            and all(within(scope.members, each) for each in reach)
            and (scope.namespaces is None or all(each and within(scope.namespaces, each) for each in namespaces[id]))
            for scope in scopes
        ):
            found.add(id)
    return found
