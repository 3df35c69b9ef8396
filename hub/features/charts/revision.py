"""A revision's charts, ready to run, and one run of them for one member."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached

from fleet_api.base import Manifest
from fleet_api.decrypted import unmanaged_of, values_by_place
from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_api.models.charts import ReleaseName
from fleet_api.spec.sources import HelmSource
from fleet_api.steps import object_key
from hub.decisions.revisions.charts import Charts, ObjectSources
from hub.decisions.revisions.contents import Contents
from hub.decisions.revisions.helm_values import values_for
from hub.decisions.revisions.patches import PatchError
from hub.features.charts.helm.chart import Chart
from hub.features.charts.helm.generators import fixed_text, fixed_value
from hub.features.charts.helm.hiding import hide
from hub.features.charts.helm.template import Cluster, Release, missing_namespace, template
from hub.features.charts.lookups import Lookups, require_within
from hub.store.charts import charts_of
from hub.store.revisions import contents_of
from hub.store.schema import RevisionRow
from hub.store.secret_values import masker_for_secrets
from hub.store.transaction import Txn


def release_name(source: HelmSource) -> ReleaseName:
    """Returns the release's namespace and name, both of which the hub filled in at submission."""
    return ReleaseName(namespace=source.namespace or "", name=source.release_name or "")


class HelmInputs(NamedTuple):
    """Helm's inputs for one member, besides the charts and what their lookups find."""

    releases: Sequence[Release]
    cluster: Cluster


class ChartOutput(NamedTuple):
    manifests: list[Manifest]
    sources: ObjectSources
    notes: list[str]
    unmanaged: set[str]


@dataclass(frozen=True)
class ChartRevision:
    placement_id: int | None
    contents: Contents
    charts: Sequence[Chart]
    charts_digest: str
    namespace_limits: Sequence[Sequence[str]]

    @property
    def described(self) -> Charts:
        assert self.contents.charts
        return self.contents.charts

    @property
    def release_names(self) -> list[ReleaseName]:
        return [release_name(source) for source in self.described.sources]

    def releases(self, member: str, labels: Mapping[str, str], numbers: Mapping[str, int]) -> list[Release]:
        """Returns the releases with the member's values. Their `numbers` default to 1. Raises InputError."""
        releases = []
        for source in self.described.sources:
            name = release_name(source)
            try:
                values, settings = values_for(source, member, labels)
            except PatchError as error:
                cause = str(error).replace("give the rule a clusterSelector", "move the value to memberValues")
                raise InputError(f"the values of {name.name}: {cause}.") from None
            number = numbers.get(str(name), 1)
            options = source.create_namespace, source.skip_crds
            releases.append(Release(name.name, name.namespace, number, values, settings, *options))
        return releases

    def run(self, inputs: HelmInputs, lookups: Lookups, *, fixed: bool = False) -> ChartOutput:
        """Runs Helm for each release. Raises InputError, with the values hidden, or NoAnswerError.

        With `fixed`, constants stand in for all that the charts generate. Such an output is only for comparing.
        """
        listed, (releases, cluster) = self.contents.listed, inputs
        rendered: dict[str, Manifest] = {}
        release_of, crds, notes = dict[str, str](), set[str](), list[str]()
        unmanaged = set[str]()
        for chart, release in zip(self.charts, releases, strict=True):
            try:
                if fixed:
                    output = template(chart.fixed, _with_fixed_values(release), cluster, lookups)
                else:
                    output = template(chart, release, cluster, lookups)
            except InputError as error:
                raise type(error)(hide(str(error), release, lookups.used.values())) from None
            notes += output.notes
            unmanaged |= unmanaged_of(output.manifests)
            for manifest in output.manifests:
                key = object_key(manifest)
                # Each release's install applies its crds/ over those of the releases before it.
                agrees = rendered.get(key, manifest) == manifest or (key in crds and key in output.crds)
                if key in listed or not agrees:
                    raise InputError(
                        f"{Identity.of(manifest)} is in the chart of {release.name} and elsewhere. Keep one."
                    )
                rendered[key] = manifest
                release_of.setdefault(key, f"{release.namespace}/{release.name}")
            crds |= output.crds
        for release in releases:
            present = [Identity.parse(key) for key in (*listed, *rendered)]
            rendered |= {object_key(each): each for each in missing_namespace(release, present)}
        for identity in map(Identity.parse, rendered):
            require_within(self.namespace_limits, identity.namespace, f"the chart renders {identity}")
        looked_up = _copied_from_secrets(lookups, (each for key, each in rendered.items() if key not in crds))
        sources = ObjectSources(releases=release_of, crds=frozenset(crds), looked_up=looked_up)
        return ChartOutput([manifest for _, manifest in sorted(rendered.items())], sources, notes, unmanaged)


def _copied_from_secrets(lookups: Lookups, manifests: Iterable[Manifest]) -> frozenset[str]:
    found = [reply.body for query, reply in lookups.used.items() if query.resource == "secrets" and reply.status == 200]
    if not found:
        return frozenset()
    masker = masker_for_secrets(secret for body in found for secret in body.get("items") or [body])
    return frozenset(value for _, text in values_by_place(manifests, None) for value in masker.values_in(text))


def _with_fixed_values(release: Release) -> Release:
    values = {key: fixed_value(value) for key, value in release.values.items()}
    return replace(release, values=values, settings=[fixed_text(each) for each in release.settings])


def load_chart_revision(txn: Txn, revision: RevisionRow) -> ChartRevision:
    contents, limits = contents_of(txn, revision), revision.namespace_limits or []
    return ChartRevision(revision.placement_id, contents, _charts(txn, revision), revision.charts or "", limits)


@cached(LRUCache(8), key=lambda txn, revision: revision.charts, lock=Lock())
def _charts(txn: Txn, revision: RevisionRow) -> list[Chart]:
    return [Chart(files) for files in charts_of(txn, revision)]
