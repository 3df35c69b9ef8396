"""Charts for a hub that cannot run Helm: each is rendered once, here, with no cluster."""

from __future__ import annotations

from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_api.manifests.prepare import Bundle
from fleet_api.sources.chart_files import unpack
from hub.helm.chart import Chart
from hub.helm.hiding import hide
from hub.helm.process import DEFAULT_CAPS
from hub.helm.stub import NOT_FOUND
from hub.helm.template import Cluster, Release, missing_namespace, template
from hub.sources.combine import PlacementInput


def rendered_once(given: PlacementInput) -> PlacementInput:
    manifests = list(given.manifests)
    notes = ["The hub cannot run Helm, so the chart was rendered once, here, for all members: lookup found nothing."]
    for source in given.spec.helm_sources:
        if source.member_values or "${MEMBER-CLUSTER-" in source.model_dump_json():
            raise InputError(
                "The hub cannot run Helm, which memberValues and variables in values need. Install it there."
            )
        name, namespace = source.release_name or given.name, source.namespace or given.spec.default_namespace
        release = Release(name, namespace or "default", 1, source.values, source.settings, source.create_namespace)
        chart = Chart(unpack(given.charts[source.chart], source.chart))
        bundle = _render(chart, release, source.chart)
        first, notes = bundle.manifests, notes + bundle.notes
        if secrets := [each for each in first if Identity.of(each).is_secret]:
            again = _render(chart, release, source.chart).manifests
            notes += [
                f"{Identity.of(each)} differs each time the chart is rendered, so every apply will change it, and all "
                "members share it. Set it in the values."
                for each in secrets
                if each not in again
            ]
        manifests += first
        manifests += missing_namespace(release, [Identity.of(each) for each in manifests])
    spec = given.spec.model_copy(update={"sources": None})
    return given._replace(spec=spec, manifests=manifests, charts={}, notes=given.notes + notes)


def _render(chart: Chart, release: Release, title: str) -> Bundle:
    try:
        return template(chart, release, Cluster(), lambda _: NOT_FOUND, DEFAULT_CAPS)
    except InputError as error:
        raise InputError(f"Helm cannot render {title}:\n{hide(str(error), release, ())}") from None
