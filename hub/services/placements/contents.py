"""What a revision holds, and what that comes to on one member."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import select

from fleet_api.base import Manifest
from fleet_api.identity import version_of
from fleet_api.spec.overrides import Override
from hub.errors import UnavailableError
from hub.rendering.labels import LabelReader
from hub.rendering.tailor import tailor
from hub.scheduling.replicas import split_replicas
from hub.services.placements.lookup import load_spec
from hub.store import blobs
from hub.store.memo import Memo
from hub.store.schema import revision_objects
from hub.store.transaction import Record, Txn
from hub.store.vault import keyed_digest


class Entry(NamedTuple):
    version: str
    digest: str


@dataclass(frozen=True)
class Contents:
    """Objects by key. Only those that can differ between members are held as manifests."""

    entries: Mapping[str, Entry]
    tailorable: Mapping[str, Manifest]
    overrides: Sequence[Override]

    @cached_property
    def label_reader(self) -> LabelReader:
        return LabelReader(self.overrides, self.tailorable)

    def keys_for(self, labels: Mapping[str, str]) -> frozenset[str]:
        """The objects that a member with these labels gets."""
        withheld = self.label_reader.withheld(labels)
        return self._keys - withheld if withheld else self._keys

    @cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(self.entries)


@dataclass(frozen=True)
class Tailored:
    entries: Mapping[str, Entry]
    new_blobs: Mapping[str, bytes]
    """By digest, the manifests that the revision itself does not hold."""


_contents = Memo[Contents](32)


def contents_of(txn: Txn, revision: Record) -> Contents:
    """`revision` needs the columns revision_id, content, options and object_count."""

    def load() -> Contents:
        rows = txn.all(select(revision_objects).where(revision_objects.c.revision_id == revision.revision_id))
        if len(rows) != revision.object_count:
            # Taken for the whole, a part would mean tombstones for the rest.
            raise UnavailableError("The revision was collected while it was being read. Try again.")
        manifests = blobs.load(txn, (row.digest for row in rows if row.tailored))
        return Contents(
            {row.key: Entry(row.version, row.digest) for row in sorted(rows, key=lambda row: row.key)},
            {row.key: manifests[row.digest] for row in rows if row.tailored},
            load_spec(txn, revision.options).overrides if manifests else [],
        )

    return _contents.get(revision.content, load)


def tailor_contents(
    txn: Txn, contents: Contents, member: str, labels: Mapping[str, str], replicas: Mapping[str, int]
) -> Tailored:
    """Raises OverrideError."""
    entries, new_blobs = dict(contents.entries), {}
    for key, manifest in sorted(contents.tailorable.items()):
        result = tailor(manifest, contents.overrides, member=member, labels=labels, replicas=replicas.get(key))
        if result is None:
            del entries[key]
            continue
        content = blobs.canonical(result)
        digest = keyed_digest(txn.digest_key, content)
        if digest != entries[key].digest:
            entries[key], new_blobs[digest] = Entry(version_of(result), digest), content
    return Tailored(entries, new_blobs)


def replica_shares(totals: Mapping[str, int], weights: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """For each member, its part of each divided object."""
    parts = {key: split_replicas(total, weights, key) for key, total in totals.items()} if weights else {}
    return {member: {key: split[member] for key, split in parts.items()} for member in weights}
