"""What can be told of a revision's charts without running Helm: what they depend on, and what they will hold."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from fleet_api.base import Model
from fleet_api.member_variables import NAME_LABEL, VARIABLE, label_keys
from fleet_api.models.charts import ObjectQuery
from fleet_api.protocol import OrderedRelease
from fleet_api.spec.sources import HelmSource
from hub.decisions.revisions.variables import ObjectData


class ObjectSources(Model):
    """Where each object of a render comes from, by its key."""

    releases: dict[str, str] = {}
    """As namespace/name."""
    crds: frozenset[str] = frozenset()
    """Those from crds/, which several releases may bring."""
    looked_up: frozenset[str] = Field(default=frozenset(), repr=False)
    """The values that `lookup` read from Secrets, and that went into objects of other kinds."""
    read: ObjectData = Field(default={}, repr=False)
    """What `from` and `valuesFrom` read."""
    helm_releases: list[OrderedRelease] | None = None
    """As in a work."""


class HelmObject(Model):
    release: str
    version: str


class Takeover(Model):
    """What one member had of a render's releases before the placement came."""

    helm_objects: dict[str, HelmObject] = {}
    """By key, what Helm's own records hold. Those that the render lacks are pruned, as `helm upgrade` would."""
    applied: list[str] = []
    """The releases whose objects Flux or Argo CD applied with no record of Helm's. Their first render is no install."""
    moved: bool = False
    """Another placement has this very render there, so no hook is due."""


def capabilities_of(kubernetes_version: str | None, apis_digest: str | None) -> str:
    """Names what a chart can read in `.Capabilities`."""
    return f"{kubernetes_version or ''} {apis_digest or ''}"


class TrialRender(Model):
    """The trial was for this one cluster, so it may have that render instead of another run of Helm."""

    member: str
    cluster_uid: str
    made_at: float
    inputs: str
    lookups: list[ObjectQuery]
    """Each was taken to find nothing."""
    keys: list[str]
    """Its objects, in order. The sample holds them."""
    output: str
    """Their digest."""
    sources: ObjectSources = ObjectSources()


class ChartTrial(Model):
    """What rendering the charts showed when the revision was submitted."""

    releases: dict[str, str] = {}
    """The release of each object of the sample."""
    helm_releases: list[OrderedRelease] | None = None
    """The order of the sample's HelmReleases."""
    forecasts: dict[str, frozenset[str]] = {}
    """By `Contents.selection`, the keys that a member is likely to get."""
    labels: dict[str, dict[str, str]] = {}
    """Likewise, what the charts could read of the labels of the member that was tried, with its name."""
    render: TrialRender | None = None


class MemberKeys(Model):
    """The objects of one member's render, after overrides."""

    content: str = ""
    selection: str = Field(default="", alias="variant")
    placed: frozenset[str]
    wanted: frozenset[str]
    """With the hooks."""
    unforeseen: frozenset[str] = frozenset()
    """Those that the trial did not show, such as one that is named after the member."""
    takeover: Takeover | None = None


@dataclass(frozen=True)
class Charts:
    content: str
    """The revision's digest."""
    sources: Sequence[HelmSource]
    trial: ChartTrial
    sample: frozenset[str]
    """The revision's objects that came from the trial. Members get their own renders in place of those."""
    divided: frozenset[str]
    """Those whose replicas are divided among the members."""

    def selection(self, labels: Mapping[str, str]) -> list[bool]:
        selected = [source.applies_to(labels) for source in self.sources if source.selector is not None]
        return [*self._entries_for(labels), *selected]

    def _entries_for(self, labels: Mapping[str, str]) -> list[bool]:
        sources = ((source, source.applies_to(labels)) for source in self.sources)
        return [applies and each.applies_to(labels) for source, applies in sources for each in source.member_values]

    def label_inputs(self, labels: Mapping[str, str]) -> list[list[str | None] | None]:
        applies = [*(each.applies_to(labels) for each in self.sources), *self._entries_for(labels)]
        return [[labels.get(key) for key in read] if on else None for on, read in zip(applies, self._read, strict=True)]

    def sample_of(self, release: str) -> frozenset[str]:
        if len(self.sources) == 1:
            return self.sample
        return frozenset(key for key, each in self.trial.releases.items() if each == release)

    @cached_property
    def member_variables(self) -> frozenset[str]:
        """The labels that any values read. NAME_LABEL stands for the member's name."""
        return frozenset(match["key"] or NAME_LABEL for text in self._values for match in VARIABLE.finditer(text))

    @cached_property
    def _read(self) -> list[list[str]]:
        return list(map(label_keys, self._values))

    @cached_property
    def _values(self) -> list[str]:
        own = ([source.values, source.settings, [each.patch for each in source.patches]] for source in self.sources)
        entries = (each for source in self.sources for each in source.member_values)
        for_members = (
            [each.values, each.settings, each.helm_release and each.helm_release.to_json()] for each in entries
        )
        return [json.dumps(values) for values in (*own, *for_members)]
