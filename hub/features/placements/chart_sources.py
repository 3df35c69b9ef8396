"""A submission's helm sources, in the form in which they are stored, and their charts."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping

from fleet_api.base import NAME_PATTERN
from fleet_api.errors import InputError
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.sources import HelmSource, Source
from fleet_sources.charts.chart_files import ChartFiles, name_and_version, unpack

_LONGEST_RELEASE_NAME = 53


def decode_archives(encoded: Mapping[str, str]) -> dict[str, bytes]:
    try:
        return {name: base64.b64decode(text) for name, text in encoded.items()}
    except ValueError:
        raise InputError("charts: each value must be a chart's archive in base64.") from None


def read_charts(
    placement: str, spec: PlacementSpec, archives: Mapping[str, bytes]
) -> tuple[PlacementSpec, list[ChartFiles | None]]:
    """The spec with its helm sources as they are stored, and each source's chart if it was uploaded.

    Where a chart came from is left out, so that the same chart from another place is no change.
    """
    sources, charts = list[HelmSource](), []
    for index, source in enumerate(spec.sources or ()):
        helm = source.helm
        if helm is None or helm.values_files or any(each.values_files for each in helm.member_values):
            raise InputError(
                f"sources[{index}] names a file, and the hub reads none. Send the objects as manifests and the values "
                "as values, or use fleethub apply -f, which does so."
            )
        release = helm.release_name or placement
        if len(release) > _LONGEST_RELEASE_NAME or not re.fullmatch(NAME_PATTERN, release):
            raise InputError(f"sources[{index}] needs a releaseName: Helm takes {_LONGEST_RELEASE_NAME} characters.")
        files = unpack(archives[helm.chart], helm.chart) if helm.chart in archives else None
        chart, version = name_and_version(files) if files else (helm.chart, helm.version)
        namespace = helm.namespace or spec.default_namespace or "default"
        if any((each.release_name, each.namespace) == (release, namespace) for each in sources):
            raise InputError(f"Two charts are the release {release} in {namespace}. Give each its own releaseName.")
        settled = {"chart": chart, "version": version, "repo": None, "release_name": release, "namespace": namespace}
        sources.append(helm.model_copy(update=settled))
        charts.append(files)
    if unused := archives.keys() - {each.chart for each in spec.helm_sources}:
        raise InputError(f"charts has {min(unused)[:100]!r}, which is the chart of no helm source.")
    return spec.model_copy(update={"sources": [Source(helm=each) for each in sources] or None}), charts
