"""Differences between two specs or two sets of stored objects, fit to be shown."""

from __future__ import annotations

from collections.abc import Container, Mapping

import orjson

from fleet_api.field_diff import differences, presentable
from fleet_api.identity import Identity
from fleet_api.masking import MASK
from fleet_api.models.operations import ObjectChange
from fleet_api.models.resources import FieldDiff
from fleet_api.spec.placement import PlacementSpec
from hub.rendering.compare import compare
from hub.rendering.masking import mask_spec
from hub.services.placements.contents import Entry
from hub.store import blobs
from hub.store.keys import identity_of
from hub.store.transaction import Txn


def spec_changes(before: PlacementSpec, after: PlacementSpec) -> list[FieldDiff]:
    old, new = mask_spec(before), mask_spec(after)
    changes = [presentable(*change, secret=False) for change in differences(old.to_json(), new.to_json())]
    if before.overrides != after.overrides and old.overrides == new.overrides:
        changes.append(FieldDiff(path="/overrides", before=MASK, after=MASK))
    return changes


def object_changes(
    txn: Txn,
    before: Mapping[str, Entry],
    after: Mapping[str, Entry],
    unstored: Mapping[str, bytes] | None = None,
    adopted: Container[Identity] = (),
) -> list[ObjectChange]:
    """Only the manifests that differ are read: from `unstored`, by digest, or else from the database."""
    old = {key: entry.digest for key, entry in before.items() if after.get(key) != entry}
    new = {key: entry.digest for key, entry in after.items() if before.get(key) != entry}
    contents = {**(unstored or {})}
    contents |= blobs.read(txn, {*old.values(), *new.values()} - contents.keys())
    old_manifests, new_manifests = (
        {identity_of(key): orjson.loads(contents[digest]) for key, digest in side.items()} for side in (old, new)
    )
    return compare(old_manifests, new_manifests, adopted=adopted)
