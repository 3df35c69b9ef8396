"""What `find` knows of a manifest without decrypting it: its images, and the chart that its label names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

import orjson

from fleet_api.identity import Identity
from fleet_api.masking import MASK

_CHART_LABEL = "helm.sh/chart"
_NAME_AND_VERSION = re.compile(r"(.+?)-(v?\d+\.\d.*)")
_IMAGE = re.compile(r"[!-~]{1,512}")
# In these, a key called `image` is data or a schema.
_WITHOUT_IMAGES = ("/Secret", "/ConfigMap", "apiextensions.k8s.io/CustomResourceDefinition")


class SearchTerms(NamedTuple):
    images: list[str]
    charts: list[str]

    @classmethod
    def parse(cls, text: str | None) -> SearchTerms:
        return cls(*orjson.loads(text)) if text else cls([], [])


def may_have_terms(content: bytes) -> bool:
    return content.startswith(b"{") and (b'"image":"' in content or _CHART_LABEL.encode() in content)


def search_terms(content: bytes) -> str:
    """Of any blob, as they are stored. Empty if it has none."""
    if not may_have_terms(content):
        return ""
    match manifest := orjson.loads(content):
        case {"apiVersion": str(), "kind": str(), "metadata": dict(metadata)}:
            has_images = Identity.of(manifest).group_kind not in _WITHOUT_IMAGES
            images = sorted(set(_images({**manifest, "metadata": None}))) if has_images else []
            labels = metadata.get("labels")
            chart = _NAME_AND_VERSION.fullmatch(str(labels.get(_CHART_LABEL))) if isinstance(labels, dict) else None
            # A label cannot hold a +, so charts write _ for it.
            charts = [f"{chart[1]}:{chart[2].replace('_', '+')}"] if chart else []
            return orjson.dumps([images, charts]).decode() if images or charts else ""
    return ""


def _images(manifest: object) -> Iterator[str]:
    """Wherever they stand, since custom resources hold pod templates and images at paths of their own."""
    pending = [manifest]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if isinstance(image := value.get("image"), str) and _IMAGE.fullmatch(image) and image != MASK:
                yield image
            pending += (item for key, item in value.items() if key not in ("labels", "annotations", "matchLabels"))
        elif isinstance(value, list):
            pending += value


def matching_images(images: Iterable[str], glob: str) -> list[str]:
    """The glob may leave out the registry and the path, and the tag or the digest."""

    def spellings(image: str) -> Iterator[str]:
        tagged, _, digest = image.partition("@")
        bare = re.sub(r":[^/]*$", "", tagged)
        for text in {image, tagged, bare, f"{bare}@{digest}" if digest else bare}:
            parts = text.split("/")
            yield from ("/".join(parts[start:]) for start in range(len(parts)))

    return [image for image in images if any(fnmatchcase(each, glob) for each in spellings(image))]


def matching_charts(charts: Iterable[str], glob: str) -> list[str]:
    """The glob is for NAME, NAME:VERSION, NAME@VERSION or NAME-VERSION."""

    def spellings(chart: str) -> list[str]:
        return [chart.partition(":")[0], *(chart.replace(":", separator, 1) for separator in ":@-")]

    return [chart for chart in charts if any(fnmatchcase(each, glob) for each in spellings(chart))]
