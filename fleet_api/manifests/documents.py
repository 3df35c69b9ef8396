"""From bytes to documents that remember where they came from."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from fleet_api.errors import InputError, LimitError
from fleet_api.manifests import sops
from fleet_api.manifests.budget import Budget
from fleet_api.manifests.json_reader import read_json

_LOOKS_LIKE_JSON = re.compile(rb"\s*+[{\[]")


@dataclass(frozen=True, slots=True)
class Document:
    content: Any
    source: str
    line: int
    """Counted from 1. It is 0 where there are no lines."""
    item_lines: tuple[int, ...] = ()
    """Where each of a List's items starts, if that is known."""

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")


def read_stream(data: bytes, source: str, budget: Budget | None = None) -> list[Document]:
    """The documents in a YAML or JSON stream, without the empty ones."""
    budget = budget or Budget()
    budget.size -= len(data)
    budget.check(source)
    data = _as_utf8(data, source)
    try:
        return _documents(data, source, budget)
    except LimitError:
        raise
    except InputError:
        # SOPS also writes dotenv and INI files.
        if sops.is_encrypted_file(data) and b"apiVersion" not in data:
            raise sops.refusal(source) from None
        raise


def _documents(data: bytes, source: str, budget: Budget) -> list[Document]:
    if not _LOOKS_LIKE_JSON.match(data):
        return _yaml_documents(data, source, budget)
    unspent = replace(budget)
    try:
        return [Document(content, source, line) for content, line in read_json(data, source, budget)]
    except json.JSONDecodeError as error:
        not_json = InputError(f"{source}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno}).")
    # YAML's flow style starts with a brace too.
    budget.values, budget.documents = unspent.values, unspent.documents
    try:
        return _yaml_documents(data, source, budget)
    except LimitError:
        raise
    except InputError:
        if re.match(rb'[\s\[]*+\{\s*+["/]', data):
            raise not_json from None
        raise


def _yaml_documents(data: bytes, source: str, budget: Budget) -> list[Document]:
    from fleet_api.manifests.yaml_reader import read_yaml  # here, so that commands that read no YAML start sooner

    found = read_yaml(data, source, budget)
    return [Document(content, source, line, lines) for content, line, lines in found if content is not None]


def _as_utf8(data: bytes, source: str) -> bytes:
    try:
        return data.decode(json.detect_encoding(data)).encode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: the text is not UTF-8. Save the file as UTF-8.") from None
