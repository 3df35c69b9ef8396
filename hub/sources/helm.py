"""A chart, rendered by `helm template`. No release is installed."""

from __future__ import annotations

import base64
import bisect
import contextlib
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_api.limits import MAX_REQUEST_BYTES
from fleet_api.manifests import sops
from fleet_api.manifests.documents import Document, flatten, read_stream
from fleet_api.manifests.prepare import identified
from fleet_api.manifests.skipping import without_unplaced_hooks
from fleet_api.manifests.sops import refuse_ciphertext
from fleet_api.manifests.values import scalars_in
from fleet_api.masking import MASK
from fleet_api.pruning import HELM_POLICY_ANNOTATION, PRUNE_ANNOTATION
from fleet_api.sources.programs import run

_SOURCE_COMMENT = re.compile(rb"# Source: (.+)")
_REMEDY = "sops -d FILE | fleethub apply NAME --helm CHART --values -"
# Hiding shorter ones, such as "1" or "tcp", would leave little to read.
_SHORTEST_HIDDEN = 4


class Chart(NamedTuple):
    reference: str
    values: Sequence[str] = ()
    sets: Sequence[str] = ()
    version: str | None = None


def from_helm(source: Chart, *, release: str, namespace: str | None) -> tuple[list[Document], list[str]]:
    chart, values, sets, version = source
    arguments = ["template", "--include-crds", f"--namespace={namespace or 'default'}"]
    # Helm reads this option as a line of CSV.
    arguments += ['--values="{}"'.format(path.replace('"', '""')) for path in values]
    arguments += [f"--set={setting}" for setting in sets]
    arguments += [f"--version={version}"] if version else []
    arguments += ["--", release, chart]
    given = _HelmValues.read(values, sets)
    objects, notes = _render(chart, arguments, namespace, given)
    if not objects:
        raise InputError(f"The chart {chart} renders no objects with these values.")
    if any(identity.is_secret for identity, _ in objects) and given.repeatable:
        notes += _random_secret_notes(objects, _render(chart, arguments, namespace, given)[0])
    for _, document in objects:
        annotations = document.content["metadata"].get("annotations", {})
        # Pruning reads Helm's annotation too. Stored revisions hold both, so dropping ours would change every such
        # object at the next apply.
        if annotations.get(HELM_POLICY_ANNOTATION) == "keep":
            annotations.setdefault(PRUNE_ANNOTATION, "false")
    return [document for _, document in objects], notes


def _render(
    chart: str, arguments: Sequence[str], namespace: str | None, values: _HelmValues
) -> tuple[list[tuple[Identity, Document]], list[str]]:
    rendered = run("helm", arguments, values.stdin or None)
    rendered = replace(rendered, messages=values.hide("\n".join(rendered.messages)).splitlines())
    if not rendered.succeeded:
        values.refuse_ciphertext(chart, [])
        raise rendered.failure(f"helm cannot render {chart}")
    documents = _by_template(read_stream(rendered.output, f"helm template {chart}"), rendered.output)
    # Some versions report an OCI pull on standard output.
    documents = [each for each in documents if not (isinstance(each.content, dict) and "Pulled" in each.content)]
    values.refuse_ciphertext(chart, documents)
    for document in documents:
        refuse_ciphertext(document.content, document.where)
    documents, notes = without_unplaced_hooks(flatten(documents), namespace)
    return identified(documents, namespace), [*(f"helm: {message}" for message in rendered.messages[:20]), *notes]


def _by_template(documents: Sequence[Document], output: bytes) -> list[Document]:
    """Name each document after its template, since nobody sees the line numbers of the whole output."""
    lines = enumerate(output.split(b"\n"), 1)
    templates = {number: found[1].decode().strip() for number, line in lines if (found := _SOURCE_COMMENT.match(line))}
    starts = list(templates)
    named = []
    for document in documents:
        before = bisect.bisect(starts, document.line)
        named.append(Document(document.content, templates[starts[before - 1]], 0) if before else document)
    return named


def _random_secret_notes(
    first: Sequence[tuple[Identity, Document]], second: Sequence[tuple[Identity, Document]]
) -> list[str]:
    """A chart that makes up a password, and counts on `lookup` to keep it, would change it at every apply."""
    again = {identity: document.content for identity, document in second}
    return [
        f"{identity} differs each time the chart is rendered, so every apply will change it. Set it in the values."
        for identity, document in dict(first).items()
        if identity.is_secret and again.get(identity) != document.content
    ]


@dataclass(frozen=True)
class _HelmValues:
    """The values that a chart is given, read here to refuse ciphertext and to keep them out of Helm's messages."""

    given: list[Document]
    stdin: bytes
    """What `--values -` read, to be passed on."""
    repeatable: bool
    """False if a file is a pipe, as in `<(sops -d FILE)`, which only Helm may read, and only once."""

    @classmethod
    def read(cls, files: Sequence[str], sets: Sequence[str]) -> _HelmValues:
        stdin = sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1) if "-" in files else b""
        given = _parsed(stdin, "standard input")
        for path in filter(os.path.isfile, files):
            given += _parsed(Path(path).read_bytes(), path)
        for setting in sets:
            # Helm splits at each comma, and quotes the pieces that it cannot read.
            value = setting.partition("=")[2].replace("\\,", ",")
            given.append(Document(value, "--set", 0))
            given += [Document(piece, "--set", 0) for piece in re.split(r"[,={}]", value)]
        return cls(given, stdin, not any(os.path.exists(path) and not os.path.isfile(path) for path in files))

    def refuse_ciphertext(self, chart: str, rendered: Sequence[Document]) -> None:
        """Checked in the values, since a template may hash or test one. A chart may pass one on to a SopsSecret."""
        holders = [each.content for each in rendered if sops.is_made_for_ciphertext(each.content)]
        passed_on = sops.ciphertexts_in(json.dumps(holders))
        defaults = os.path.join(chart, "values.yaml")
        own = _parsed(Path(defaults).read_bytes(), defaults) if os.path.isfile(defaults) else []
        # The chart's own file may hold an example that the given values replace. It counts if SOPS encrypted it.
        own = [each for each in own if sops.is_encrypted_file(json.dumps(each.content).encode())]
        for document in [*self.given, *own]:
            for field, ciphertext in sops.find_ciphertext(document.content):
                if ciphertext not in passed_on:
                    raise sops.refusal(document.source, field, _REMEDY)

    def hide(self, message: str) -> str:
        """A schema's or a template's error can quote a value, and any value may be a password."""
        values = [str(value) for each in self.given for value in scalars_in(each.content)]
        texts = {
            text
            for value in values
            for text in (value, *map(str.strip, value.splitlines()))
            if len(text) >= _SHORTEST_HIDDEN
        }
        encoded = {base64.b64encode(text.encode(errors="replace")).decode() for text in texts}
        forms = texts | encoded | {json.dumps(text)[1:-1] for text in texts}
        for form in sorted((form for form in forms if form in message), key=len, reverse=True):
            # Within a path, it is the chart's name or the like.
            message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9]|/templates/|/charts/)", "\0", message)
        return message.replace("\0", MASK)


def _parsed(data: bytes, source: str) -> list[Document]:
    with contextlib.suppress(InputError):
        return read_stream(data, source)
    # Helm itself reports what is not YAML, such as a dotenv file.
    return [Document(data.decode(errors="replace"), source, 0)]
