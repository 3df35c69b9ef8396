"""Taking over a release that Helm itself installed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.helm_releases import how_to_retire
from fleet_api.identity import Identity, version_of
from fleet_api.models.charts import LiveRelease, ReleaseName, ReleaseSearch
from fleet_api.pruning import why_kept
from fleet_api.steps import object_key, shows_install
from fleet_api.wording import some
from fleet_sources.manifests.documents import read_stream
from fleet_sources.manifests.prepare import prepare_manifests
from hub.decisions.revisions.charts import HelmObject
from hub.features.charts.reuse import Outcome
from hub.features.charts.revision import ChartRevision


def released_manifests(release: LiveRelease) -> list[Manifest]:
    if release.error:
        raise InputError(release.error)
    documents = read_stream(release.manifest.encode(), f"Helm's record of {release}")
    namespace = release.namespace
    return prepare_manifests(
        documents, default_namespace=namespace, include_generated=True, may_be_empty=True
    ).manifests


def search_for(revision: ChartRevision, releases: Sequence[ReleaseName]) -> ReleaseSearch:
    """The question to a member on which these releases are new to the placement."""
    objects = revision.contents.objects
    samples = {str(each): sorted(filter(shows_install, revision.described.sample_of(str(each)))) for each in releases}
    versions = {release: {key: objects[key].version for key in keys} for release, keys in samples.items()}
    return ReleaseSearch(releases=list(releases), objects=versions)


def unsought_objects(search: ReleaseSearch, release_of: Mapping[str, str]) -> dict[str, str]:
    """The release of each object of a render that the search lacks, as it lacks one that is named after the member."""
    sought = search.objects
    return {
        key: its for key, its in release_of.items() if its in sought and key not in sought[its] and shows_install(key)
    }


def widened(search: ReleaseSearch, manifests: Iterable[Manifest], unsought: Mapping[str, str]) -> ReleaseSearch:
    objects = {release: dict(versions) for release, versions in search.objects.items()}
    for manifest in manifests:
        if (key := object_key(manifest)) in unsought:
            objects[unsought[key]][key] = version_of(manifest)
    return search.model_copy(update={"objects": objects})


def helm_objects(releases: Sequence[LiveRelease]) -> dict[str, HelmObject]:
    return {
        object_key(manifest): HelmObject(release=str(release), version=version_of(manifest))
        for release in releases
        for manifest in released_manifests(release)
    }


def describe_takeover(
    releases: Sequence[LiveRelease], rendered: Iterable[Manifest], listed: Iterable[str], outcome: Outcome
) -> str:
    placed = {*map(Identity.of, rendered), *map(Identity.parse, listed)}
    sentences = []
    for release in releases:
        sentences.append(f"Takes over the Helm release {release} at its revision {release.revision}.")
        dropped = {
            str(Identity.of(each)): why_kept(Identity.of(each), each["metadata"], adopted=False)
            for each in released_manifests(release)
            if Identity.of(each) not in placed
        }
        if pruned := sorted(name for name, why in dropped.items() if not why):
            sentences.append(f"The new render lacks these, which are pruned: {some(pruned, 20)}.")
        if kept := sorted(name for name, why in dropped.items() if why):
            sentences.append(f"The new render lacks these, which stay until you delete them: {some(kept, 20)}.")
        sentences.append(how_to_retire(release.name, release.storage_namespace or release.namespace))
    if outcome.kept_generated:
        sentences.append(
            "The chart generates values without lookup. They are kept now, and the next change to the chart or its "
            "values replaces them, as Helm would: set them in the values first."
        )
    return " ".join(sentences)
