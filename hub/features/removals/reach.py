"""Which dropped objects a placement could bring to a member, whatever its values are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import bindparam

from fleet_api.identity import Identity
from hub.decisions.rollout.removals import NO_KEYS, Keys
from hub.features.removals.under_way import UnderWay
from hub.principal import within_limits
from hub.store.placements import ITS_LATEST_REVISION
from hub.store.revisions import contents_of
from hub.store.schema import PlacementRow, RevisionRow
from hub.store.transaction import Txn

_LATEST = RevisionRow.query().join(PlacementRow, ITS_LATEST_REVISION).where(PlacementRow.id == bindparam("id"))


class Reach:
    def __init__(self, txn: Txn, others: Sequence[UnderWay], dropped: Keys) -> None:
        self._txn, self._dropped = txn, dropped
        self._readers = [each for each in others if each.values_keys]
        self._reader_counts = Counter(key for each in self._readers for key in each.values_keys)

    def read_by_others(self, other: UnderWay) -> Keys:
        """The objects that another placement takes values from."""
        return Keys(key for key, count in self._reader_counts.items() if count > (key in other.values_keys))

    def of(self, other: UnderWay, revision: RevisionRow) -> Keys:
        """By itself, or through a chain of placements in which each takes values from an object of the one before."""
        keys, seen, chain = NO_KEYS, {other.id}, [(other, revision)]
        for each, its_revision in chain:
            keys |= NO_KEYS if each.is_own else self._could_place(its_revision, self._dropped)
            if keys == self._dropped:
                break
            passed_on = self._could_place(its_revision, self.read_by_others(each))
            for reader in (it for it in self._readers if it.id not in seen and it.values_keys & passed_on):
                seen.add(reader.id)
                chain += [(reader, latest)] if (latest := self._txn.row(_LATEST, id=reader.id)) else []
        return keys

    def _could_place(self, revision: RevisionRow, keys: Keys) -> Keys:
        if not (contents := contents_of(self._txn, revision)).charts:
            return keys
        if not contents.charts.sources:
            listed = {key for key, _ in contents.every_listed()}
            if not any("${" in key for key in listed):
                return keys & listed
        limits = revision.namespace_limits
        return Keys(key for key in keys if within_limits(limits, Identity.parse(key).namespace)) if limits else keys
