"""What can be told of a revision's charts without running Helm: what they depend on, and what they will hold."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fleet_api.base import Model
from fleet_api.models.charts import ObjectQuery, ServedApis
from fleet_api.spec.sources import HelmSource
from hub.rendering.variables import label_keys

_LOOKUP = re.compile(r"""\blookup\s+(\\?["`]|[$.(])""")
_API_VERSION = re.compile(r"(?<![-\w.])([a-z][-a-z0-9.]{0,252}+)/v\d")


class ChartReads(Model):
    """What the text of the templates and values asks about."""

    lookup: bool = False
    kubernetes_version: bool = False
    release_revision: bool = False
    api_groups: list[str] | None = None
    """Those that it names. None if it does not read `.Capabilities.APIVersions`."""

    @classmethod
    def of(cls, text: str) -> ChartReads:
        return cls(
            lookup=bool(_LOOKUP.search(text)),
            kubernetes_version="KubeVersion" in text or "kubeVersion" in text,
            release_revision=".Revision" in text,
            api_groups=sorted({"", *_API_VERSION.findall(text)}) if "APIVersions" in text else None,
        )

    @property
    def capabilities(self) -> bool:
        return self.kubernetes_version or self.api_groups is not None


class TrialRender(Model):
    """The trial was an install on this one cluster, so it may have that render instead of another run of Helm."""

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


class ChartTrial(Model):
    """What rendering the charts showed when the revision was submitted."""

    reads: ChartReads
    forecasts: dict[str, frozenset[str]] = {}
    """By variant, the keys that a member is likely to get."""
    render: TrialRender | None = None


class MemberKeys(Model):
    """The objects of one member's render, after overrides."""

    content: str = ""
    variant: str = ""
    placed: frozenset[str]
    wanted: frozenset[str]
    """With the hooks."""
    unforeseen: frozenset[str] = frozenset()
    """Those that the trial did not show, such as one that is named after the member."""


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

    def variant(self, labels: Mapping[str, str]) -> list[bool]:
        return [each.applies_to(labels) for source in self.sources for each in source.member_values]

    def label_inputs(self, labels: Mapping[str, str]) -> list[list[str | None] | None]:
        applies = [*(True for _ in self.sources), *self.variant(labels)]
        return [[labels.get(key) for key in read] if on else None for on, read in zip(applies, self._read, strict=True)]

    def capabilities(self, kubernetes_version: str | None, apis: ServedApis | None) -> str:
        """A digest of what the charts may read of these. When it changes, the rollout has them rendered again.

        Other groups are left out, and those of the charts' own CRDs, or every new CRD would start a rollout.
        """
        reads = self.trial.reads
        groups = set(reads.api_groups or ()) - self._own_groups
        served = {
            api_version: sorted(each.kind for each in resources)
            for api_version, resources in (apis or {}).items()
            if api_version.rpartition("/")[0] in groups
        }
        read = [reads.kubernetes_version and kubernetes_version, served, reads.lookup and apis is None]
        return hashlib.sha256(json.dumps(read, sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def _read(self) -> list[list[str]]:
        own = ([source.values, source.settings] for source in self.sources)
        for_members = (each.values for source in self.sources for each in source.member_values)
        return [label_keys(json.dumps(values)) for values in (*own, *for_members)]

    @cached_property
    def _own_groups(self) -> set[str]:
        crds = (key for key in self.sample if key.startswith("apiextensions.k8s.io/CustomResourceDefinition/"))
        return {key.rpartition("/")[2].partition("%")[0].partition(".")[2] for key in crds}
