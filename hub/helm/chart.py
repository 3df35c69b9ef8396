"""A chart, with what can be told of it without running Helm."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fleet_api.errors import InputError
from fleet_api.manifests.documents import Document, read_stream
from fleet_api.models.charts import ServedApis, ServedResource
from fleet_api.sources.chart_files import ChartFiles, pack
from hub.helm.schemas import with_local_schemas

_CRD_FILE = re.compile(r"(charts/[^/]+/)*crds/.+\.(yaml|yml|json)", re.I)
_README = re.compile(r"(charts/[^/]+/)*(README|CHANGELOG|UPGRAD\w+|CONTRIBUTING)\.md", re.I)
# `helm template` always says that it is revision 1. Helm renders the deepest template first, and all share .Release.
_SET_REVISION = "templates/" + "_/" * 40 + "revision.yaml"


@dataclass
class Chart:
    files: ChartFiles
    unserved: ServedApis = field(default_factory=dict)
    """Kinds that it has rendered for a member that did not serve them. Knowing them saves a run."""

    def archive(self, revision: int) -> bytes:
        if revision == 1 or b".Revision" not in self.text:
            return self._archive
        return pack(
            with_local_schemas(self.files)[0] | {_SET_REVISION: b'{{- $_ := set .Release "Revision" %d -}}' % revision}
        )

    @cached_property
    def _archive(self) -> bytes:
        return pack(with_local_schemas(self.files)[0])

    @cached_property
    def text(self) -> bytes:
        """All that may be a template. `tpl` can make one of any file."""
        return b"\n".join(
            data for name, data in self.files.items() if not (_CRD_FILE.fullmatch(name) or _README.fullmatch(name))
        )

    @cached_property
    def capitalised_words(self) -> frozenset[bytes]:
        return capitalised_words(self.text)

    @cached_property
    def crd_apis(self) -> ServedApis:
        """What crds/ brings, also in subcharts that are turned off."""
        documents: list[Document] = []
        for name in filter(_CRD_FILE.fullmatch, self.files):
            with contextlib.suppress(InputError):  # Reading Helm's output reports it.
                documents += read_stream(self.files[name], name)
        return apis_defined_by(documents)


def capitalised_words(text: bytes) -> frozenset[bytes]:
    """The kinds that the text names are among them."""
    return frozenset(re.findall(rb"[A-Z][A-Za-z0-9]*", text))


def apis_defined_by(documents: Iterable[Document]) -> ServedApis:
    return with_apis({}, *(each for document in documents for each in _defined(document.content)))


def _defined(content: object) -> Iterator[ServedApis]:
    match content:
        case {
            "kind": "CustomResourceDefinition",
            "spec": {
                "group": str(group),
                "names": {"kind": str(kind), "plural": str(plural)},
                "scope": scope,
                "versions": list(versions),
            },
        }:
            resource = ServedResource.model_construct(name=plural, kind=kind, namespaced=scope != "Cluster")
            for version in versions:
                if isinstance(version, dict) and version.get("served"):
                    yield {f"{group}/{version.get('name')}": [resource]}


def with_apis(apis: ServedApis, *more: ServedApis) -> ServedApis:
    merged = dict(apis)
    for api_version, resources in (pair for each in more for pair in each.items()):
        known = merged.get(api_version, [])
        merged[api_version] = known + [new for new in resources if all(new.kind != old.kind for old in known)]
    return merged
