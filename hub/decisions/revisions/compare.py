"""What would change on a member that went from one set of manifests to another."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Literal

from fleet_api.base import Manifest
from fleet_api.field_diff import Allowance, differences
from fleet_api.identity import Identity, version_of
from fleet_api.models.operations import ObjectChange
from fleet_api.pruning import why_kept
from fleet_api.steps import events_in
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES, SecretValues

MOST_BYTES = 32 * 1024 * 1024
"""What one diff spends on values, across all of its members."""


def compare(
    before: Mapping[str, Manifest],
    after: Mapping[str, Manifest],
    *,
    adopted: Container[Identity] = (),
    present: Container[Identity] = (),
    secrets: SecretValues = NO_SECRET_VALUES,
    allowance: Allowance | None = None,
) -> list[ObjectChange]:
    """The changes between two sets of manifests by key, with secret values masked.

    The `adopted` objects were on the member before the placement, or belong to another one too, and so they stay.
    The `present` ones are on the member already, though not in `before`.
    """
    changes, created, allowance = [], [], allowance or Allowance(MOST_BYTES)
    # A plain object that becomes a hook is not pruned.
    hook_keys = {Identity.parse(key).key: key for key in sorted(after.keys() - before.keys()) if events_in(key)}
    before = {key if key in after else hook_keys.get(key, key): manifest for key, manifest in before.items()}
    for identity, key in sorted((Identity.parse(key), key) for key in before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old is None:
            changes.append(_change(identity, after[key], "Create"))
            changes[-1].adopts = identity in present and not events_in(key)
            created.append((changes[-1], after[key]))
        elif new is None:
            kept = why_kept(identity, old["metadata"], adopted=identity in adopted)
            changes.append(_change(identity, old, "Release" if kept or events_in(key) else "Prune"))
        elif old is not new:
            change = _change(identity, new, "Change")
            fields = map(secrets.of_object(old, new).between_manifests, differences(old, new))
            change.fields, change.omitted_field_count = allowance.fitted(fields)
            if change.fields or change.omitted_field_count:
                changes.append(change)
    # Changed fields come first, so that one large new object cannot crowd them out.
    for change, manifest in created:
        if allowance.take(manifest):
            change.manifest = secrets.mask_manifest(manifest)
    return changes


def _change(
    identity: Identity, manifest: Manifest, action: Literal["Create", "Change", "Prune", "Release"]
) -> ObjectChange:
    return ObjectChange(**identity._asdict(), version=version_of(manifest), action=action)
