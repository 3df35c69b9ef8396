"""Exporting a placement in the form in which it was submitted."""

from __future__ import annotations

from base64 import b64encode

from fleet_api.decrypted import place_of
from fleet_api.models.trees import ExportedPlacement
from fleet_sources.charts.chart_files import pack
from hub.decisions.revisions.masking import mask_spec
from hub.features.access.control import require_control
from hub.features.placements.kept_values import without_values
from hub.principal import Principal
from hub.store import blobs
from hub.store.charts import charts_of
from hub.store.placements import find_placement, load_spec
from hub.store.revisions import contents_of, find_revision
from hub.store.secret_values import secret_values_of
from hub.store.transaction import Txn


def export_placement(txn: Txn, principal: Principal, name: str, *, reveal: bool) -> ExportedPlacement:
    placement = find_placement(txn, name)
    spec, revision = load_spec(txn, placement.spec), find_revision(txn, placement)
    # A chart's own files can hold a default password.
    if reveal or revision.charts:
        require_control(txn, principal, placement)
    digests = [ref.digest for ref in contents_of(txn, revision).listed.values()]
    stored, secrets = blobs.load_manifests(txn, digests), secret_values_of(txn, placement.id)
    masked = mask_spec(spec, secrets)
    # Two sources may be different charts of one name.
    keys = [f"{source.chart} ({number})" for number, source in enumerate(spec.helm_sources, 1)]
    charts = {key: b64encode(pack(files)).decode() for key, files in zip(keys, charts_of(txn, revision), strict=True)}
    shown = (spec if reveal else masked).model_copy(deep=True)
    for key, source in zip(keys, shown.helm_sources, strict=True):
        source.chart = key
    return ExportedPlacement(
        name=name,
        spec=shown,
        spec_has_secrets=masked != spec,
        manifests=[stored[digest] if reveal else without_values(stored[digest], secrets) for digest in digests],
        charts=charts,
        with_decrypted_values=[place_of(each) for each in stored.values() if secrets.of_object(each).hides_a_field],
    )
