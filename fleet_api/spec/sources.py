"""Where a placement's manifests come from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from fleet_api.base import NAME_PATTERN, NAMESPACE_PATTERN, StrictModel, Text
from fleet_api.spec.selectors import ClusterSelector

HelmValues = dict[str, JsonValue]
_Path = Annotated[Text, Field(min_length=1)]


def merge_values(base: HelmValues, over: HelmValues) -> HelmValues:
    """As Helm merges values files: mappings key by key, and anything else as a whole. A null stays, for Helm to see."""
    merged = dict(base)
    for key, value in over.items():
        below = merged.get(key)
        merged[key] = merge_values(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return merged


class MemberValues(StrictModel):
    """Without a clusterSelector, these values are for every member."""

    name: Text | None = Field(default=None, description="Names these values in messages. By default, their files do.")
    cluster_selector: ClusterSelector | None = Field(default=None, description="The members, by label only.")
    values_files: list[_Path] = Field(default=[], max_length=100, description="Values files, merged in order.")
    values: HelmValues = Field(default={}, description="Merged over the files. Variables expand in them.")

    def applies_to(self, labels: Mapping[str, str]) -> bool:
        return self.cluster_selector is None or self.cluster_selector.matches_labels(labels)

    @model_validator(mode="after")
    def _selects_by_label(self) -> Self:
        if self.cluster_selector and self.cluster_selector.reads_properties:
            raise ValueError("memberValues select members by labelSelector only")
        return self


class HelmSource(StrictModel):
    chart: _Path = Field(description="A folder, an archive, an oci:// address, or a name in repo.")
    repo: Text | None = Field(default=None, description="The address of a chart repository.")
    version: Text | None = Field(default=None, description="A version or a range. The revision records the result.")
    release_name: str | None = Field(
        default=None, pattern=NAME_PATTERN, max_length=53, description="By default, the placement's name."
    )
    namespace: str | None = Field(
        default=None, pattern=NAMESPACE_PATTERN, max_length=63, description="By default, defaultNamespace."
    )
    create_namespace: bool = Field(default=False, description="Also place the Namespace.")
    skip_crds: bool = Field(default=False, description="Leave out what the chart has in crds/.")
    values_files: list[_Path] = Field(default=[], max_length=100, description="Values files, merged in order.")
    values: HelmValues = Field(default={}, description="Merged over the files. Variables expand in them.")
    member_values: list[MemberValues] = Field(default=[], max_length=1000, description="Merged over those, in order.")
    settings: list[str] = Field(
        default=[], alias="set", max_length=1000, description="As Helm's --set: KEY=VALUE. These win over all values."
    )

    @field_validator("settings")
    @classmethod
    def _fit_a_command_line(cls, settings: list[str]) -> list[str]:
        if any("\0" in each for each in settings) or sum(map(len, settings)) > 30_000:
            raise ValueError("it takes at most 30,000 characters and no NUL; put the value in a values file")
        return settings


class Source(StrictModel):
    """Exactly one of these. Paths are relative to the Placement's file."""

    files: _Path | None = Field(default=None, description="A file, or a folder with its subfolders.")
    kustomize: _Path | None = Field(default=None, description="A kustomization's folder.")
    helm: HelmSource | None = Field(default=None, description="A chart, rendered for each member.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.files, self.kustomize, self.helm].count(None) != 2:
            raise ValueError("a source has exactly one of files, kustomize and helm; start each with its own '-'")
        return self
