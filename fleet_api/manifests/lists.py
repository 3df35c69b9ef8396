"""Taking Lists apart."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fleet_api.errors import LimitError
from fleet_api.manifests.budget import Budget
from fleet_api.manifests.documents import Document

_MAX_NESTED_LISTS = 20


def flatten(documents: Iterable[Document]) -> list[Document]:
    """The documents in order, with each List replaced by its items."""
    budget = Budget()
    flat: list[Document] = []

    def add(document: Document, depth: int) -> None:
        if not _is_list(document.content):
            if document.content is not None:
                flat.append(document)
            return
        if depth == _MAX_NESTED_LISTS:
            raise LimitError(f"{document.where}: Lists are nested more than {depth} deep, which is the limit.")
        items = document.content.get("items")
        # A misspelt `items` must not pass for an empty List, which would prune what it holds.
        if unknown := document.content.keys() - {"apiVersion", "kind", "metadata", "items"}:
            raise document.refusal(f"a List has items, and no field {min(map(str, unknown))[:100]!r}.")
        if not isinstance(items, list | None):
            raise document.refusal("the items of a List must be a list.")
        budget.documents -= len(items or ())
        budget.check(document.where)
        for index, item in enumerate(items or ()):
            content = _with_type(item, document.content)
            if document.item_lines:
                add(Document(content, document.source, document.item_lines[index]), depth + 1)
            else:
                add(Document(content, f"{document.where} items[{index}]", 0), depth + 1)

    for document in documents:
        add(document, 0)
    return flat


def _is_list(content: Any) -> bool:
    match content:
        case {"apiVersion": "v1", "kind": "List"}:
            return True
        case {"metadata": {"name": name}} if name:
            return False
        case {"kind": str(kind)} if kind.endswith("List"):
            return "items" in content or kind == "List"
    return False


def _with_type(item: Any, parent: dict[str, Any]) -> Any:
    """The API server leaves kind and apiVersion out of the items of a typed list, such as a ConfigMapList."""
    if isinstance(item, dict) and parent["kind"] != "List" and "kind" not in item:
        return {"apiVersion": parent.get("apiVersion"), "kind": parent["kind"].removesuffix("List"), **item}
    return item
