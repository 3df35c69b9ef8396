"""Gathering a Placement's sources into the documents and charts of its revision."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from fleet_api.errors import InputError
from fleet_api.limits import InputBudget
from fleet_api.spec.sources import HelmSource, HelmValues, MemberValues, Source, merge_values
from fleet_sources.charts.chart_files import ChartFiles, name_and_version, pack
from fleet_sources.charts.fetching import fetch_chart
from fleet_sources.files import Files
from fleet_sources.manifests import sops
from fleet_sources.manifests.documents import Document, Plaintext, read_stream
from fleet_sources.manifests.values import storable

SOPS_REMEDY = "sops -d FILE | fleethub apply NAME --helm CHART --values -"


@dataclass
class Gathered:
    sources: list[Source] = field(default_factory=list)
    """The chart sources alone, each with its values files merged into its values."""
    charts: dict[str, bytes] = field(default_factory=dict)
    """Archives, by their source's `chart`."""
    documents: list[Document] = field(default_factory=list)
    values_files: set[str] = field(default_factory=set)
    """Their real paths. In a folder of manifests, they are not manifests."""
    decrypted: set[str] = field(default_factory=set, repr=False)
    """The values that SOPS decrypted in values files."""

    def add(self, sources: Sequence[Source], folder: str, files: Files) -> None:
        """Reads the sources into this collection. `folder` is where relative paths start."""
        for source in sources:
            if source.helm:
                self._add_chart(source.helm, folder, files)
            elif source.kustomize:
                self.documents += files.kustomization(files.resolve(folder, source.kustomize))
            elif source.files:
                self.documents += files.manifests(files.resolve(folder, source.files))

    def _add_chart(self, source: HelmSource, folder: str, files: Files) -> None:
        chart = fetch_chart(files, folder, source.chart, source.repo, source.version)
        name, version = name_and_version(chart)
        key = name if name not in self.charts else f"{name} ({len(self.charts) + 1})"
        self.charts[key] = pack(chart)
        # Its own file may contain an example that the supplied values replace. It counts if SOPS encrypted it.
        if sops.is_encrypted_file(chart.get("values.yaml", b"")):
            _read_values(chart["values.yaml"], f"{source.chart}/values.yaml", chart)
        for setting in source.settings:
            _refuse_ciphertext(setting.replace("\\,", ","), "--set", chart)

        def merged(paths: Sequence[str], values: HelmValues) -> dict[str, object]:
            resolved = [files.resolve(folder, path) for path in paths]
            self.values_files.update(map(os.path.realpath, resolved))
            _refuse_ciphertext(values, "values", chart)
            contents = [(files.read(path), path) for path in resolved]
            self.decrypted.update(*(data.decrypted for data, _ in contents if isinstance(data, Plaintext)))
            layers = [*(_read_values(data, path, chart) for data, path in contents), values]
            return {"values_files": [], "values": reduce(merge_values, layers)}

        member_values = [
            each.model_copy(update={**merged(each.values_files, each.values), "name": _name_of(each)})
            for each in source.member_values
        ]
        resolved = {"chart": key, "repo": None, "version": version, "member_values": member_values}
        self.sources.append(
            Source(helm=source.model_copy(update=resolved | merged(source.values_files, source.values)))
        )


def _name_of(values: MemberValues) -> str | None:
    return values.name or " + ".join(values.values_files)[:1024] or None


def _read_values(data: bytes, path: str, chart: ChartFiles) -> HelmValues:
    source, values = "standard input" if path == "-" else path, HelmValues()
    for document in read_stream(data, source):
        _refuse_ciphertext(document.content, source, chart)
        if not isinstance(document.content, dict):
            raise InputError(f"{document.where}: a values file holds a mapping, such as `replicaCount: 2`.")
        values = merge_values(values, storable(document, InputBudget()))
    return values


def _refuse_ciphertext(values: object, source: str, chart: ChartFiles) -> None:
    """A chart may pass ciphertext on to a SopsSecret. Whether it does shows only when the hub renders it."""
    for where, _ in sops.find_ciphertext(values):
        if not any(b"sops" in data.lower() for name, data in chart.items() if "templates/" in name):
            raise sops.refusal(source, where, SOPS_REMEDY)
