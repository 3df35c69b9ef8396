"""A revision's charts, ready to run, and one run of them for one member."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_api.models.charts import ReleaseName
from fleet_api.spec.sources import HelmSource
from fleet_api.steps import object_key
from hub.charts.lookups import Lookups, require_within
from hub.helm.chart import Chart
from hub.helm.hiding import hide
from hub.helm.process import HelmCaps
from hub.helm.template import Cluster, Release, missing_namespace, template
from hub.rendering.charts import Charts
from hub.rendering.contents import Contents
from hub.rendering.helm_values import values_for
from hub.rendering.patches import PatchError
from hub.store.charts import charts_of
from hub.store.revisions import contents_of
from hub.store.schema import RevisionRow
from hub.store.transaction import Txn


def release_name(source: HelmSource) -> ReleaseName:
    """The hub has filled both in."""
    return ReleaseName(namespace=source.namespace or "", name=source.release_name or "")


class ChartOutput(NamedTuple):
    manifests: list[Manifest]
    notes: list[str]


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

    def releases(self, member: str, labels: Mapping[str, str], numbers: Mapping[str, int]) -> list[Release]:
        """`numbers` has each release's revision, unless it is 1. Raises InputError."""
        releases = []
        for source in self.described.sources:
            name = release_name(source)
            try:
                values, settings = values_for(source, member, labels)
            except PatchError as error:
                cause = str(error).replace("give the rule a clusterSelector", "move the value to memberValues")
                raise InputError(f"the values of {name.name}: {cause}.") from None
            number = numbers.get(str(name), 1)
            releases.append(Release(name.name, name.namespace, number, values, settings, source.create_namespace))
        return releases

    def run(self, releases: Sequence[Release], cluster: Cluster, lookups: Lookups, caps: HelmCaps) -> ChartOutput:
        """Raises InputError, with the values hidden, or NoAnswerError."""
        listed = self.contents.listed
        rendered: dict[str, Manifest] = {}
        notes: list[str] = []
        for chart, release in zip(self.charts, releases, strict=True):
            try:
                bundle = template(chart, release, cluster, lookups, caps)
            except InputError as error:
                raise type(error)(hide(str(error), release, lookups.used.values())) from None
            notes += bundle.notes
            for manifest in bundle.manifests:
                if (key := object_key(manifest)) in listed or rendered.setdefault(key, manifest) != manifest:
                    raise InputError(
                        f"{Identity.of(manifest)} is in the chart of {release.name} and elsewhere. Keep one."
                    )
        for release in releases:
            present = [Identity.parse(key) for key in (*listed, *rendered)]
            rendered |= {object_key(each): each for each in missing_namespace(release, present)}
        for identity in map(Identity.parse, rendered):
            require_within(self.namespace_limits, identity.namespace, f"the chart renders {identity}")
        return ChartOutput([manifest for _, manifest in sorted(rendered.items())], notes)


def load_chart_revision(txn: Txn, revision: RevisionRow) -> ChartRevision:
    contents, limits = contents_of(txn, revision), revision.namespace_limits or []
    return ChartRevision(revision.placement_id, contents, _charts(txn, revision), revision.charts or "", limits)


@cached(LRUCache(8), key=lambda txn, revision: revision.charts, lock=Lock())
def _charts(txn: Txn, revision: RevisionRow) -> list[Chart]:
    return [Chart(files) for files in charts_of(txn, revision)]
