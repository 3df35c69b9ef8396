"""A chart, with what can be told of it without running Helm."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fleet_api.errors import InputError
from fleet_api.models.charts import ServedApis, ServedResource
from fleet_sources.charts.chart_files import ChartFiles, pack, read_mapping
from fleet_sources.charts.schemas import with_local_schemas
from fleet_sources.manifests.cleaning import mappings_in
from fleet_sources.manifests.documents import Document, flatten, read_stream
from fleet_sources.manifests.yaml_format import dump_yaml
from hub.decisions.revisions.refs import canonical
from hub.features.charts.helm.generators import fixed_files
from hub.features.charts.helm.stub import END_OF_RENDERING

_CRD_FILE = re.compile(r"(charts/[^/]+/)*crds/.+\.(yaml|yml|json)", re.I)
# Helm renders the deepest template first, and last the shallowest one whose name sorts first.
_FIRST_TEMPLATE = "templates/" + "_/" * 40 + "revision.yaml"
_LAST_TEMPLATE = "templates/ "
# `helm template` always says that it is revision 1. All templates share .Release.
_SET_REVISION = b'{{- $_ := set .Release "Revision" %d -}}'
_SIGNAL_END = b'{{- $_ := lookup "%b" "End" "" "end" -}}' % END_OF_RENDERING.encode()


@dataclass
class Chart:
    files: ChartFiles
    unserved: ServedApis = field(default_factory=dict)
    """Kinds that it has rendered for a member that did not serve them. Knowing them saves a run."""
    enabled_crds: ServedApis | None = None
    """What crds/ brought in the last run, without the subcharts that were turned off. It too saves a run."""
    _last_archive: tuple[int, bytes] = (0, b"")

    def archive(self, revision: int) -> bytes:
        """The chart as Helm gets it for one revision of a release. Raises InputError."""
        if (last := self._last_archive)[0] != revision:
            files = self._with_local_schemas[0]
            ours = {
                _FIRST_TEMPLATE: _SET_REVISION % revision,
                _LAST_TEMPLATE: files.get(_LAST_TEMPLATE, b"") + _SIGNAL_END,
            }
            self._last_archive = last = revision, pack(files | ours)
        return last[1]

    def at_version(self, version: str | None) -> Chart:
        """The same chart with another version in its Chart.yaml."""
        if version is None:
            return self
        metadata = read_mapping(self.files, "Chart.yaml") | {"version": version}
        return Chart(self.files | {"Chart.yaml": dump_yaml([metadata]).encode()}, self.unserved, self.enabled_crds)

    @property
    def notes(self) -> list[str]:
        return self._with_local_schemas[1]

    @cached_property
    def _with_local_schemas(self) -> tuple[ChartFiles, list[str]]:
        return with_local_schemas(self.files)

    @cached_property
    def fixed(self) -> Chart:
        """The same chart with constants in place of what it generates."""
        return Chart(fixed_files(self.files))

    @cached_property
    def digest(self) -> str:
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        return hashlib.sha256(canonical(hashes)).hexdigest()

    @cached_property
    def text(self) -> bytes:
        """The text of all files but crds/. A template can build any word, so a search of it is only a hint."""
        return b"\n".join(data for name, data in self.files.items() if not _CRD_FILE.fullmatch(name))

    @cached_property
    def capitalised_words(self) -> frozenset[bytes]:
        return capitalised_words(self.text)

    @cached_property
    def crds(self) -> list[Document]:
        """What crds/ contains, also in subcharts that are turned off."""
        documents: list[Document] = []
        for name in filter(_CRD_FILE.fullmatch, self.files):
            with contextlib.suppress(InputError):  # Reading Helm's output reports it.
                documents += flatten(read_stream(self.files[name], name))
        return documents

    def crd_order(self, document: Document) -> tuple[int, str]:
        """A key that sorts the files of crds/ as an install takes them: the chart's own, then its dependencies'.

        Helm takes the subcharts that Chart.yaml does not list in a random order. Here they go by name, or the copy of
        a CRD that counts would change from one render to the next.
        """
        files = (each.source for each in self.crds if each.content == document.content)
        return max((self._position(file), file) for file in files)

    def _position(self, file: str) -> int:
        if not file.startswith("charts/"):
            return -2
        name = read_mapping(self.files, f"charts/{file.split('/')[1]}/Chart.yaml").get("name")
        listed = mappings_in(read_mapping(self.files, "Chart.yaml").get("dependencies"))
        return max((position for position, each in enumerate(listed) if each.get("name") == name), default=-1)

    def is_from_crds(self, document: Document) -> bool:
        """Judged by content, since a file may contain comments like those with which Helm names a template."""
        return any(document.content == each.content for each in self.crds)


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
