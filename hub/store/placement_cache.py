"""Keeping something about each placement in this process, and reading it again only for those that have changed.

It must be something that changes only in the placement's task, or in a transaction that queues that task. It is then
valid while the placement's row in the queue stays the same. Nothing is written, and every process agrees with SQL.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Pool, select

from hub.store.queue import LAGGING
from hub.store.schema import PlacementRow, QueueRow
from hub.store.transaction import Txn, chunks

_Value = TypeVar("_Value")
# A restore can set the counter back, and it can then reach the same number by other changes. The time tells them apart.
_Version = tuple[int, float]
_CAUGHT_UP = (QueueRow.kind == "placement") & (QueueRow.id == PlacementRow.id) & ~LAGGING & (QueueRow.failures == 0)
_VERSIONS = select(PlacementRow.id, QueueRow.requested, QueueRow.lagging_since).outerjoin(QueueRow, _CAUGHT_UP)
_versions_in: WeakKeyDictionary[Txn, dict[int, _Version | None]] = WeakKeyDictionary()


class PlacementCache(Generic[_Value]):
    def __init__(self, load: Callable[[Txn, Sequence[int]], Mapping[int, _Value]]) -> None:
        """`load` reads the values of some placements, by id. It may leave out those that have none."""
        self._load = load
        self._kept: WeakKeyDictionary[Pool, dict[int, tuple[_Version, _Value | None]]] = WeakKeyDictionary()

    def values(self, txn: Txn) -> list[_Value]:
        """Returns every placement's value. The values are shared, so change none.

        Do not call this in a transaction that has itself changed a placement.
        """
        if txn not in _versions_in:
            _versions_in[txn] = _versions(txn)
        pool, versions = txn.connection.engine.pool, _versions_in[txn]
        kept = {id: entry for id, entry in self._kept.get(pool, {}).items() if entry[0] == versions.get(id)}
        changed = versions.keys() - kept.keys()
        loaded = {id: value for ids in chunks(changed) for id, value in self._load(txn, ids).items()}
        if any(versions[id] for id in changed):
            # A transaction that writes has no snapshot, so what it loaded may be newer than the version that it read.
            now = _versions(txn)
            steady = {id: (its, loaded.get(id)) for id in changed if (its := versions[id]) and its == now.get(id)}
            self._kept[pool] = kept | steady
        return [*(value for _, value in kept.values() if value is not None), *loaded.values()]


def _versions(txn: Txn) -> dict[int, _Version | None]:
    """The version of each placement, by id. It is None while the placement's task lags or fails.

    A private caller reads the queue as empty, and so gets nothing from the cache.
    """
    return {id: (requested, time) if requested else None for id, requested, time in txn.tuples(_VERSIONS)}
