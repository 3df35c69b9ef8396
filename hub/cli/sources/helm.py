"""A chart, rendered by `helm template`. No release is installed, so hooks need a meaning of their own."""

from __future__ import annotations

import bisect
import re
from collections.abc import Sequence
from dataclasses import replace

from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_api.manifests.documents import Document, read_stream
from fleet_api.manifests.hooks import helm_hooks, without_unplaced_hooks
from fleet_api.manifests.lists import flatten
from fleet_api.manifests.prepare import identified
from fleet_api.manifests.sops import refuse_ciphertext
from fleet_api.pruning import PRUNE_ANNOTATION
from hub.cli.sources.helm_values import Values
from hub.cli.sources.programs import run

_SOURCE_COMMENT = re.compile(rb"# Source: (.+)")


def from_helm(
    chart: str, *, release: str, namespace: str | None, values: Sequence[str], sets: Sequence[str], version: str | None
) -> tuple[list[Document], list[str]]:
    arguments = ["template", "--include-crds", f"--namespace={namespace or 'default'}"]
    # Helm reads this option as a line of CSV.
    arguments += ['--values="{}"'.format(path.replace('"', '""')) for path in values]
    arguments += [f"--set={setting}" for setting in sets]
    arguments += [f"--version={version}"] if version else []
    arguments += ["--", release, chart]
    given = Values.read(values, sets)
    objects, notes = _render(chart, arguments, namespace, given)
    if not objects:
        raise InputError(f"The chart {chart} renders no objects with these values.")
    if any(identity.is_secret for identity, _ in objects) and given.repeatable:
        notes += _unstable(objects, _render(chart, arguments, namespace, given)[0])
    documents, hook_notes = _settle_hooks(objects)
    return documents, notes + hook_notes


def _render(
    chart: str, arguments: Sequence[str], namespace: str | None, values: Values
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


def _unstable(first: Sequence[tuple[Identity, Document]], second: Sequence[tuple[Identity, Document]]) -> list[str]:
    """A chart that makes up a password, and counts on `lookup` to keep it, would change it at every apply."""
    again = {identity: document.content for identity, document in second}
    return [
        f"{identity} differs each time the chart is rendered, so every apply will change it. Set it in the values."
        for identity, document in dict(first).items()
        if identity.is_secret and again.get(identity) != document.content
    ]


def _settle_hooks(objects: Sequence[tuple[Identity, Document]]) -> tuple[list[Document], list[str]]:
    taken = {identity for identity, document in objects if not helm_hooks(document.content)}
    documents, notes = [], []
    for identity, document in objects:
        annotations = document.content["metadata"].get("annotations", {})
        if annotations.get("helm.sh/resource-policy") == "keep":
            annotations.setdefault(PRUNE_ANNOTATION, "false")
        if hooks := helm_hooks(document.content):
            title = f"{identity}, a Helm {', '.join(hooks)[:200]} hook,"
            if identity in taken:
                notes.append(f"{title} is left out: the chart has another object of that name.")
                continue
            taken.add(identity)
            notes.append(f"{title} is placed together with the other objects, not before or after them.")
            # Helm deletes a hook before it runs it again, and these two kinds cannot be changed in place.
            if identity.group_kind in ("batch/Job", "/Pod"):
                annotations.setdefault("fleethub/recreate", "true")
        documents.append(document)
    return documents, notes
