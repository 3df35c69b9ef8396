"""What would change on a member that went from one set of manifests to another."""

from __future__ import annotations

from collections.abc import Container, Mapping
from itertools import islice
from typing import Literal

from fleet_api.base import Manifest
from fleet_api.field_diff import differences, presentable
from fleet_api.identity import Identity, version_of
from fleet_api.models.operations import ObjectChange
from fleet_api.pruning import why_kept

_FIELDS_SHOWN = 100


def compare(
    before: Mapping[Identity, Manifest], after: Mapping[Identity, Manifest], *, adopted: Container[Identity] = ()
) -> list[ObjectChange]:
    """The changes, sorted by identity, with Secret values masked. `adopted` objects existed before the placement."""
    changes = []
    for identity in sorted(before.keys() | after.keys()):
        old, new = before.get(identity), after.get(identity)
        if old is None:
            changes.append(_change(identity, after[identity], "Create"))
        elif new is None:
            kept = why_kept(identity, old["metadata"].get("annotations") or {}, adopted=identity in adopted)
            changes.append(_change(identity, old, "Release" if kept else "Prune"))
        elif old is not new:
            found = differences(old, new)
            if fields := [presentable(*each, secret=identity.is_secret) for each in islice(found, _FIELDS_SHOWN)]:
                change = _change(identity, new, "Change")
                change.fields, change.omitted_field_count = fields, sum(1 for _ in found)
                changes.append(change)
    return changes


def _change(
    identity: Identity, manifest: Manifest, action: Literal["Create", "Change", "Prune", "Release"]
) -> ObjectChange:
    return ObjectChange(**identity._asdict(), version=version_of(manifest), action=action)
