"""A kustomization, built by kustomize."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fleet_api.errors import InputError
from fleet_api.manifests import sops
from fleet_api.manifests.documents import Document, read_stream
from fleet_api.manifests.values import scalars_in
from fleet_api.sources.programs import run

_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_REMEDY = "sops -d -i FILE, in a copy that you do not commit"


def from_kustomize(directory: str) -> list[Document]:
    built = run("kustomize", ["build", "--", directory])
    if not built.succeeded:
        for path, data in _files(directory):
            if sops.is_encrypted_file(data) and not re.search(rb"""kind["']?: ["']?\w*Sops""", data):
                raise sops.refusal(path, remedy=_REMEDY)
        raise built.failure(f"kustomize cannot build {directory}")
    source = f"kustomize build {directory}"
    documents = read_stream(built.output, source)
    # With other files beside it, an empty build would pass unnoticed and prune what it used to hold.
    if not documents:
        raise InputError(f"There are no objects in the output of {source}.")
    for document in documents:
        for field, ciphertext in sops.find_ciphertext(document.content):
            holder = next((path for path, data in _files(directory) if ciphertext.encode() in data), None)
            raise sops.refusal(holder or document.where, field, _REMEDY)
    return documents


def _files(top: str) -> Iterator[tuple[str, bytes]]:
    """The local files that the kustomization and its bases name. The output does not say where a value came from."""
    waiting, seen = [top], set[str]()
    while waiting:
        path = os.path.normpath(waiting.pop())
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        if os.path.isdir(path):
            waiting += [os.path.join(path, name) for name in _FILE_NAMES]
        elif os.path.isfile(path):
            with contextlib.suppress(OSError, InputError):
                data = Path(path).read_bytes()
                yield path, data
                if os.path.basename(path) in _FILE_NAMES:
                    values = scalars_in([document.content for document in read_stream(data, path)])
                    # A generator's file may be given as KEY=PATH.
                    names = [each.rpartition("=")[2] for each in values if isinstance(each, str) and each.isprintable()]
                    waiting += [os.path.join(os.path.dirname(path), name) for name in names]
