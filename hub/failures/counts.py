"""How many failures each placement has of each cause. A process counts again only the placements that have changed.

A transaction that adds or removes a failure, or changes its cause, also queues the placement's task. So while a
placement's row in the queue stays as it was, so do its counts. Nothing is written, and every process agrees with SQL.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import ColumnElement, Pool, SQLColumnExpression, Text, cast, func, select

from hub.failures.instances import FailureRow
from hub.store.queue import LAGGING
from hub.store.schema import PlacementRow, QueueRow
from hub.store.transaction import Txn, chunks


class FailureCount(NamedTuple):
    """A placement's failures of one cause and one kind of object."""

    placement_id: int
    group: str
    reason: str
    kind: str
    since: float
    first_id: int
    member_ids: Sequence[int]
    """One for each failure."""


# A restore can set the counter back, and it can then reach the same number with other failures. The time tells.
_Version = tuple[int, float | None, int | None]
_CAUGHT_UP = (QueueRow.kind == "placement") & (QueueRow.id == PlacementRow.id) & ~LAGGING
_VERSIONS = select(PlacementRow.id, QueueRow.lagging_since, QueueRow.requested).outerjoin(QueueRow, _CAUGHT_UP)
_kept: WeakKeyDictionary[Pool, dict[_Version, Sequence[FailureCount]]] = WeakKeyDictionary()


def joined_ids(ids: SQLColumnExpression[int]) -> ColumnElement[str]:
    """A group's ids as one value, which is much quicker to fetch than a row for each."""
    return func.aggregate_strings(cast(ids, Text), ",")


def split_ids(joined: str) -> list[int]:
    return list(map(int, joined.split(",")))


_KEY = FailureRow.placement_id, FailureRow.group, FailureRow.reason, FailureRow.kind
_COUNT = select(*_KEY, func.min(FailureRow.since), func.min(FailureRow.id), joined_ids(FailureRow.member_id))


def count_failures(txn: Txn, *where: ColumnElement[bool]) -> list[FailureCount]:
    """From the failures themselves."""
    rows = txn.tuples(_COUNT.where(*where).group_by(*_KEY))
    return [FailureCount(*row[:-1], split_ids(row[-1])) for row in rows]


def failure_counts(txn: Txn) -> list[FailureCount]:
    """As `count_failures` with no condition. Not for a transaction that has itself changed a failure."""
    if txn.readable is not None:
        # What is kept is of every team.
        return count_failures(txn)
    pool, versions = txn.connection.engine.pool, _versions(txn)
    before = _kept.get(pool, {})
    found = {version: before[version] for version in versions if version in before}
    if changed := versions - found.keys():
        counted = defaultdict(list)
        for ids in chunks(id for id, _, _ in changed):
            for each in count_failures(txn, FailureRow.placement_id.in_(ids)):
                counted[each.placement_id].append(each)
        found |= {version: counted.get(version[0], ()) for version in changed}
        # A transaction that writes has no snapshot, so what it counted may be newer than the version that it read.
        unchanged = versions & _versions(txn)
        _kept[pool] = {version: found[version] for version in unchanged if version[2] is not None}
    return [each for counts in found.values() for each in counts]


def _versions(txn: Txn) -> set[_Version]:
    """A placement whose task lags has only its id. It is changing, so its counts are not kept."""
    return {(id, time, requested) for id, time, requested in txn.tuples(_VERSIONS)}
