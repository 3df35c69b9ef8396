"""The files that a kustomization and its bases name, found without running kustomize."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fleet_api.errors import InputError, LimitError
from fleet_api.limits import MAX_OBJECTS, MAX_REQUEST_BYTES, TOO_LARGE, TOO_MANY_OBJECTS
from fleet_api.masking import without_credentials
from fleet_sources.manifests.documents import Document, Plaintext, read_stream
from fleet_sources.manifests.sops import ALLOW_ANNOTATION

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# In lower case, since kustomize reads keys in any.
_BASES = {"resources", "bases", "components"}
_PLUGINS = {"generators", "transformers", "validators"}
_FILES = {"path", "paths", "files", "env", "envs", "crds", "configurations", "patches", "patchesstrategicmerge"}
_FILES |= {"targetfilepath"}
# These contain the user's own keys, which may have any name.
_VALUES = {"labels", "pairs", "annotations", "commonlabels", "commonannotations"}
_ADDRESS = re.compile(r"(^|=)[a-z+]+://", re.IGNORECASE)
_DEEPEST_BASE = 50


class Reader(Protocol):
    confined: bool

    def resolve(self, folder: str, path: str) -> str: ...

    def read_as_stored(self, path: str) -> bytes: ...

    def decrypt(self, data: bytes, path: str) -> bytes: ...


class _Load(NamedTuple):
    """What kustomize has to read. It reads a base again for each kustomization that names it."""

    size: int = 0
    objects: int = 0


@dataclass
class Inputs:
    """The files that a build reads, by real path. Unless they are confined, kustomize reports an unreadable one."""

    files: Reader
    contents: dict[str, bytes] = field(default_factory=dict)
    plaintexts: dict[str, Plaintext] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    _total: _Load = field(default_factory=_Load)
    _scanned: dict[tuple[str, str], _Load] = field(default_factory=dict)
    """What each kustomization loads, with its bases."""

    def add_folder(self, folder: str, depth: int = 0) -> None:
        if depth > _DEEPEST_BASE:
            raise InputError(f"{folder}: kustomizations are nested more than {_DEEPEST_BASE} deep.")
        # As kustomize does, so that `..` in a linked folder means the same.
        folder = os.path.realpath(folder)
        for name in FILE_NAMES:
            if os.path.isfile(path := self.files.resolve(folder, name)):
                self._add_settings(path, folder, depth)

    def _add_settings(self, path: str, folder: str, depth: int) -> None:
        """A kustomization, or the settings of a generator or transformer."""
        if (real := self._real(path), folder) in self._scanned:
            self._count(self._scanned[real, folder], path)
            return
        self._scanned[real, folder], before = _Load(), self._total
        self.plaintexts.pop(real, None)
        self.contents[real] = data = self.files.read_as_stored(path)
        try:
            documents = read_stream(data, path)
        except InputError:
            if self.files.confined:
                raise
            return
        if self.files.confined:
            from fleet_sources.manifests.yaml_format import dump_yaml

            # kustomize gets what was checked, and not a text that its own parser might read another way.
            self.contents[real] = dump_yaml(document.content for document in documents).encode()
        for document in documents:
            self._add_named(document, folder, depth)
        self._scanned[real, folder] = _Load(self._total.size - before.size, self._total.objects - before.objects)

    def _count(self, more: _Load, path: str) -> None:
        """Counts the input against its limit, so that one that doubles at each level never reaches kustomize."""
        self._total = _Load(self._total.size + more.size, self._total.objects + more.objects)
        if self._total.size > MAX_REQUEST_BYTES or self._total.objects > MAX_OBJECTS:
            cause = TOO_MANY_OBJECTS if self._total.objects > MAX_OBJECTS else TOO_LARGE
            raise LimitError(f"{path}: with each base counted as often as it is named, {cause}")

    def _add_named(self, document: Document, folder: str, depth: int) -> None:
        for key, text, stays_encrypted in _named(document.content, "", False):
            if key in _PLUGINS and not _leads_somewhere(folder, text) and (inline := _inline(text, document)):
                for each in inline:
                    self._add_named(each, folder, depth)
                continue
            # Several lines are a patch, which may contain an address as a value.
            is_patch = "\n" in text and key != "files"
            if self.files.confined and (_ADDRESS.match(text) if is_patch else _ADDRESS.search(text)):
                raise _remote(document, text)
            # kustomize keeps only files within its root. A base may be anywhere, so none may go unchecked.
            if self.files.confined and key in _BASES | _PLUGINS and not text.isprintable():
                raise document.refusal(f"an entry of {key} is a path that is not plain text. Correct it.")
            # A generator's file may be given as KEY=PATH. A `path` may be that of a field.
            name = text.rpartition("=")[2] if key == "files" else text
            if not name.isprintable() or (key not in _BASES | _PLUGINS and name.startswith(("/", "{", "["))):
                continue
            path = self.files.resolve(folder, name)
            if os.path.isdir(path) and key in _PLUGINS and self.files.confined:
                raise document.refusal(f"{name} is a folder. In a tree, name each file of {key} itself.")
            if os.path.isdir(path) and key in _BASES | _PLUGINS:
                self.add_folder(self._real(path), depth + 1)
            elif os.path.isfile(path) and key in _PLUGINS:
                self._add_settings(path, folder, depth)
            elif os.path.isfile(path):
                self._add_file(path, stays_encrypted)
                data = self.contents[os.path.realpath(path)]
                self._count(_Load(len(data), max(1, data.count(b"\nkind:")) if key in _BASES else 0), path)
            elif key in _BASES | _PLUGINS and self.files.confined:
                raise _remote(document, text)

    def _add_file(self, path: str, stays_encrypted: bool) -> None:
        if (real := self._real(path)) not in self.contents:
            self.contents[real] = data = self.files.read_as_stored(path)
            if not stays_encrypted and isinstance(plaintext := self.files.decrypt(data, path), Plaintext):
                self.plaintexts[real] = plaintext

    def _real(self, path: str) -> str:
        if (real := os.path.realpath(path)) != os.path.abspath(path):
            self.links[os.path.abspath(path)] = real
        return real


def _remote(document: Document, text: str) -> InputError:
    shown = without_credentials(text)[:200]
    return document.refusal(f"{shown} is not in the repository. A remote base or file is not fetched: copy it in.")


def _leads_somewhere(folder: str, text: str) -> bool:
    """What kustomize cannot read as an inline generator or transformer, it tries as a path or an address."""
    outside = os.path.normpath(text).startswith(("/", "../")) or _ADDRESS.match(text)
    return bool(outside) or os.path.lexists(os.path.normpath(os.path.join(folder, text)))


def _inline(text: str, within: Document) -> list[Document]:
    """A generator or transformer that is given in place of its file's name."""
    if "kind" not in text.casefold() and "\n" not in text:
        return []
    found = read_stream(text.encode(), within.where)
    return [Document(each.content, within.source, within.line) for each in found if not isinstance(each.content, str)]


def _named(value: object, key: str, stays_encrypted: bool) -> Iterator[tuple[str, str, bool]]:
    """Yields each text that may name a file, with its key, and whether its object may contain ciphertext."""
    if isinstance(value, str) and key in _BASES | _PLUGINS | _FILES:
        yield key, value, stays_encrypted
    elif isinstance(value, list):
        for item in value:
            yield from _named(item, key, stays_encrypted)
    elif isinstance(value, dict) and key not in _VALUES:
        options = [value.get(name) for name in ("options", "generatorOptions", "commonAnnotations")]
        for name, item in value.items():
            yield from _named(item, str(name).casefold(), stays_encrypted or ALLOW_ANNOTATION in str(options))
