"""A placement as the files of its folder in a tree."""

from __future__ import annotations

import base64
import itertools
import re
import tempfile
from collections.abc import Container
from pathlib import Path

from fleet_api.base import Manifest
from fleet_api.decrypted import place_of
from fleet_api.identity import Identity
from fleet_api.models.trees import ExportedPlacement
from fleet_sources.charts.chart_files import ChartFiles, name_and_version, read_folder, unpack
from fleet_sources.decryption import encrypted
from fleet_sources.manifests.prepare import placement_document
from fleet_sources.manifests.skipping import why_generated
from fleet_sources.manifests.yaml_format import dump_yaml
from fleet_sources.trees.tree_files import PLACEMENT_FILE

_FIRST_FIELDS = ("apiVersion", "kind", "metadata")
_READABLE_IN_A_SECRET = {*_FIRST_FIELDS, "type", "immutable"}
_SECRET_IN_A_SPEC = ("value", "mergePatch", "values", "set")


def exported_files(placement: ExportedPlacement, recipient: str | None) -> tuple[dict[str, bytes], list[str]]:
    """The files by path, and notes. With `recipient`, whatever may be secret is encrypted to it."""
    spec, files, notes = placement.spec.model_dump(mode="json", exclude_defaults=True), dict[str, bytes](), []
    within = "manifests/" if placement.charts else ""
    for manifest in placement.manifests:
        identity = Identity.of(manifest)
        data = _yaml({**dict.fromkeys(_FIRST_FIELDS), **manifest})
        if recipient and place_of(manifest) in placement.with_decrypted_values:
            fields = map(re.escape, sorted({"annotations", "labels", *manifest} - {*_FIRST_FIELDS}))
            data = encrypted(data, recipient, list(fields))
        elif recipient and identity.is_secret:
            fields = map(re.escape, sorted({"annotations", *manifest} - _READABLE_IN_A_SECRET))
            data = encrypted(data, recipient, list(fields))
        files[_unused(f"{within}{_plain(f'{identity.kind}-{identity.name}')}", ".yaml", files)] = data
        if why := why_generated(manifest, identity, ()):
            notes.append(f"A tree leaves {identity} out, since {why}. It was applied with --include-generated.")
    folders = set[str]()
    for source in (each["helm"] for each in spec.get("sources", [])):
        archive = base64.b64decode(placement.charts[source["chart"]])
        chart = unpack(archive, source["chart"])
        folders.add(folder := _unused(f"charts/{_plain(name_and_version(chart)[0])}", "", folders))
        if _survives_as_folder(chart):
            files |= {f"{folder}/{path}": data for path, data in chart.items()}
        else:
            files[folder := f"{folder}.tgz"] = archive
        source["chart"] = folder
        source.pop("version", None)
    if placement.charts and placement.manifests:
        spec["sources"].insert(0, {"files": within})
    data = _yaml(placement_document(placement.name, spec))
    if recipient and placement.spec_has_secrets:
        data = encrypted(data, recipient, _SECRET_IN_A_SPEC)
    return {**files, PLACEMENT_FILE: data}, notes


def _survives_as_folder(chart: ChartFiles) -> bool:
    """A chart's .helmignore can match files of its subcharts, which it could not while those were archives."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            for path, data in chart.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(data)
        except OSError:
            return False
        return read_folder(folder) == chart


def _yaml(document: Manifest) -> bytes:
    return dump_yaml([document]).encode()


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:150]


def _unused(stem: str, suffix: str, taken: Container[str]) -> str:
    candidates = (f"{stem}{f'.{number}' if number > 1 else ''}{suffix}" for number in itertools.count(1))
    return next(each for each in candidates if each not in taken)
