"""What would change on a member that went from one set of manifests to another."""

from __future__ import annotations

from collections.abc import Container, Mapping
from itertools import islice
from typing import Literal

from fleet_api.base import Manifest
from fleet_api.field_diff import differences
from fleet_api.identity import Identity, version_of
from fleet_api.models.operations import ObjectChange
from fleet_api.pruning import why_kept
from fleet_api.steps import events_in
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES, SecretValues

_FIELDS_SHOWN = 100


def compare(
    before: Mapping[str, Manifest],
    after: Mapping[str, Manifest],
    *,
    adopted: Container[Identity] = (),
    secrets: SecretValues = NO_SECRET_VALUES,
) -> list[ObjectChange]:
    """Takes manifests by key. Secret values are masked. `adopted` objects existed before the placement."""
    changes = []
    # A plain object that becomes a hook is not pruned.
    hook_keys = {Identity.parse(key).key: key for key in sorted(after.keys() - before.keys()) if events_in(key)}
    before = {key if key in after else hook_keys.get(key, key): manifest for key, manifest in before.items()}
    for identity, key in sorted((Identity.parse(key), key) for key in before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old is None:
            changes.append(_change(identity, after[key], "Create"))
        elif new is None:
            kept = why_kept(identity, old["metadata"], adopted=identity in adopted)
            changes.append(_change(identity, old, "Release" if kept or events_in(key) else "Prune"))
        elif old is not new:
            found, shown = differences(old, new), secrets.of_object(old, new).between_manifests
            if fields := [shown(*each) for each in islice(found, _FIELDS_SHOWN)]:
                change = _change(identity, new, "Change")
                change.fields, change.omitted_field_count = fields, sum(1 for _ in found)
                changes.append(change)
    return changes


def _change(
    identity: Identity, manifest: Manifest, action: Literal["Create", "Change", "Prune", "Release"]
) -> ObjectChange:
    return ObjectChange(**identity._asdict(), version=version_of(manifest), action=action)
