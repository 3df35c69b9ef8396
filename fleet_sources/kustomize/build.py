"""A kustomization, built by kustomize: in place, or from a copy if it is confined or has files to decrypt."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from fleet_api.decrypted import place_of
from fleet_api.errors import InputError, LimitError
from fleet_api.masking import Masker, scalars_in
from fleet_runtime.programs import CapExceededError, ProgramResult, run
from fleet_sources.kustomize.inputs import Inputs, Reader
from fleet_sources.manifests import sops
from fleet_sources.manifests.documents import Document, read_stream

_REMEDY = "sops -d -i FILE, in a copy that you do not commit"
_WORD = re.compile(r"""[^\s"'=:,]{4,}""")
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
_PLAIN_VALUE = re.compile(r"[-\w.]+")


def from_kustomize(directory: str, files: Reader) -> list[Document]:
    inputs = Inputs(files)
    inputs.add_folder(directory)
    copied = files.confined or inputs.plaintexts
    try:
        built = _build_copy(directory, inputs, files) if copied else run("kustomize", ["build", "--", directory])
    except CapExceededError as error:
        raise LimitError(f"Cannot build {directory}: {error} Split it into several placements.") from None
    if not built.succeeded:
        raise built.failure(f"kustomize cannot build {directory}", _secret_words(inputs))
    source = f"kustomize build {directory}"
    documents = read_stream(built.output, source)
    # With other files beside it, an empty build would pass unnoticed and prune what it used to contain.
    if not documents:
        raise InputError(f"There are no objects in the output of {source}.")
    for document in documents:
        for field, ciphertext in sops.find_ciphertext(document.content):
            # The output does not say where a value came from.
            holder = next((path for path, data in inputs.contents.items() if ciphertext.encode() in data), None)
            raise sops.refusal(holder or document.where, field, _REMEDY)
    return _with_decrypted(documents, inputs) if inputs.plaintexts else documents


def _secret_words(inputs: Inputs) -> Iterator[str]:
    """kustomize may quote any piece of a file that it cannot read."""
    for path, plaintext in inputs.plaintexts.items():
        public = inputs.contents[path].decode(errors="replace")
        yield from (word for word in _WORD.findall(plaintext.decode(errors="replace")) if word not in public)
        yield from plaintext.decrypted


def _with_decrypted(documents: list[Document], inputs: Inputs) -> list[Document]:
    """The output does not say where a value went, and a replacement can copy it into any object.

    A value that the plain files also have, such as 1 or the application's name, counts only for the kinds that its own
    file can become. Otherwise a Secret's DEBUG=1 would hide a Deployment's `replicas: 1`.
    """
    plain_files = (data for path, data in inputs.contents.items() if path not in inputs.plaintexts)
    public = {word for data in plain_files for word in _PLAIN_VALUE.findall(data.decode(errors="replace"))}

    @cache
    def decrypted_for(kind: str) -> frozenset[str]:
        return frozenset[str]().union(
            *(
                each.decrypted if kind == "ConfigMap" or each.count(kind.encode()) else each.decrypted - public
                for each in inputs.plaintexts.values()
            )
        )

    altered_in = _altered_values(inputs)
    return [
        replace(each, decrypted=decrypted_for(place_of(each.content).partition("/")[0]) | altered_in(each))
        for each in documents
    ]


def _altered_values(inputs: Inputs) -> Callable[[Document], set[str]]:
    """kustomize can take a part of a decrypted value or change one, as `delimiter` and `images` do.

    What it makes of the value is known by a word that no file contains in plain text.
    """
    values = frozenset[str]().union(*(each.decrypted for each in inputs.plaintexts.values()))
    words, whole = {word for value in values for word in _LETTERS_AND_DIGITS.findall(value)}, Masker(values)
    for data in inputs.contents.values():
        words.difference_update(_LETTERS_AND_DIGITS.findall(data.decode(errors="replace")))

    def altered_in(document: Document) -> set[str]:
        texts = map(str, scalars_in(document.content))
        return {
            text for text in texts if words.intersection(_LETTERS_AND_DIGITS.findall(text)) and not whole.finds(text)
        }

    return altered_in


def _build_copy(directory: str, inputs: Inputs, files: Reader) -> ProgramResult:
    with tempfile.TemporaryDirectory(prefix="fleethub-") as folder, contextlib.ExitStack() as pipes:
        top = os.path.realpath(folder)
        for path in (*inputs.contents, *inputs.links, os.path.realpath(directory) + "/"):
            os.makedirs(os.path.dirname(top + path), exist_ok=True)
        for path, data in inputs.contents.items():
            if path in inputs.plaintexts:
                pipes.enter_context(_pipe(top + path, inputs.plaintexts[path]))
            else:
                Path(top + path).write_bytes(data)
        for link, target in inputs.links.items():
            with contextlib.suppress(FileExistsError):
                os.symlink(top + target, top + link)
        # With no PATH it finds no git, whatever it takes for the address of a remote base.
        environment = {"HOME": os.devnull, "PATH": ""} if files.confined else None
        built = run("kustomize", ["build", "--", top + os.path.realpath(directory)], environment=environment)
        return ProgramResult(built.status, built.output, [line.replace(top, "") for line in built.messages])


@contextlib.contextmanager
def _pipe(path: str, plaintext: bytes) -> Iterator[None]:
    """A named pipe that gives the plaintext each time it is read, so that none is left on a disk by a crash."""
    done = threading.Event()

    def serve() -> None:
        while not done.is_set():
            with contextlib.suppress(BrokenPipeError), open(path, "wb") as pipe:
                # The next reader gets a new pipe. Otherwise this one could read the text twice.
                os.mkfifo(f"{path}.next", 0o600)
                os.rename(f"{path}.next", path)
                pipe.write(b"" if done.is_set() else plaintext)

    os.mkfifo(path, 0o600)
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        while thread.is_alive():
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
            thread.join(0.01)
