"""A placement given back as it was submitted."""

from __future__ import annotations

from fleet_api.models.trees import ExportedPlacement
from hub.access.control import require_control
from hub.placements.kept_values import without_values
from hub.principal import Principal
from hub.rendering.masking import mask_spec
from hub.store import blobs
from hub.store.placements import find_placement, load_spec
from hub.store.revisions import contents_of, find_revision
from hub.store.transaction import Txn


def export_placement(txn: Txn, principal: Principal, name: str, *, reveal: bool) -> ExportedPlacement:
    placement = find_placement(txn, name)
    spec, revision = load_spec(txn, placement.spec), find_revision(txn, placement)
    if reveal:
        require_control(txn, principal, placement)
    digests = [ref.digest for ref in contents_of(txn, revision).listed.values()]
    stored, masked = blobs.load_manifests(txn, digests), mask_spec(spec)
    return ExportedPlacement(
        name=name,
        spec=spec if reveal else masked,
        spec_has_secrets=masked != spec,
        manifests=[stored[digest] if reveal else without_values(stored[digest]) for digest in digests],
    )
