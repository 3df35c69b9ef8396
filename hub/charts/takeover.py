"""Taking over a release that Helm itself installed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.helm_releases import how_to_retire
from fleet_api.identity import Identity
from fleet_api.manifests.documents import read_stream
from fleet_api.manifests.prepare import prepare_manifests
from fleet_api.models.charts import LiveRelease
from fleet_api.wording import some
from hub.charts.sharing import Outcome


def released_manifests(release: LiveRelease) -> list[Manifest]:
    if release.error:
        raise InputError(release.error)
    documents = read_stream(release.manifest.encode(), f"Helm's record of {release}")
    namespace = release.namespace
    return prepare_manifests(
        documents, default_namespace=namespace, include_generated=True, may_be_empty=True
    ).manifests


def describe_takeover(
    releases: Sequence[LiveRelease], rendered: Iterable[Manifest], listed: Iterable[str], outcome: Outcome
) -> str:
    placed = {*map(Identity.of, rendered), *map(Identity.parse, listed)}
    sentences = []
    for release in releases:
        sentences.append(f"Takes over the Helm release {release} at its revision {release.revision}.")
        if left := sorted(map(str, set(map(Identity.of, released_manifests(release))) - placed)):
            sentences.append(f"The new render lacks these, which stay until you delete them: {some(left, 20)}.")
        sentences.append(how_to_retire(release.name, release.namespace))
    if outcome.kept_generated:
        sentences.append(
            "The chart generates values without lookup. They are kept now, and the next change to the chart or its "
            "values replaces them, as Helm would: set them in the values first."
        )
    return " ".join(sentences)
