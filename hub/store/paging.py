"""Cutting a query into pages."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from sqlalchemy import Label, Select, SQLColumnExpression, Text

from fleet_api.errors import InputError
from hub.store.rows import Projection
from hub.store.transaction import Txn

_Item = TypeVar("_Item")
_Row = TypeVar("_Row", bound=Projection)
_Key = TypeVar("_Key", int, str)
_Other = TypeVar("_Other")


@dataclass(frozen=True)
class Window:
    limit: int = 500
    cursor: str | None = None

    @property
    def number(self) -> int:
        """The cursor, where it is an id or an offset."""
        text = self.cursor or "0"
        if not re.fullmatch(r"-?[0-9]{1,18}", text):
            raise InputError("The cursor is not one that this list gave out.")
        return int(text)


def page_by(
    txn: Txn, query: Select[_Row], key: SQLColumnExpression[_Key], window: Window, *, descending: bool = False
) -> tuple[Sequence[_Row], str | None]:
    """One page in the order of a unique column, and the cursor of the next."""
    labelled: Label[_Key] = key.label("page_key")
    if window.cursor:
        after = window.cursor if isinstance(labelled.type, Text) else window.number
        query = query.where(key < after if descending else key > after)
    ordered = query.add_columns(labelled).order_by(key.desc() if descending else key)
    rows = txn.connection.execute(ordered.limit(window.limit + 1)).all()
    return cast(Sequence[_Row], rows[: window.limit]), str(rows[-2][-1]) if len(rows) > window.limit else None


@dataclass(frozen=True)
class Span:
    """A numbered page, for a list whose order changes too often for a cursor."""

    number: int
    size: int

    def of(self, items: Sequence[_Item]) -> Slice[_Item]:
        """Returns this page of the items, or the last page if the list has shrunk."""
        number = min(self.number, max(1, -(-len(items) // self.size)))
        start = (number - 1) * self.size
        return Slice(items[start : start + self.size], number, start, len(items))


@dataclass(frozen=True)
class Slice(Generic[_Item]):
    items: Sequence[_Item]
    number: int
    start: int
    total: int

    def with_items(self, items: Sequence[_Other]) -> Slice[_Other]:
        return Slice(items, self.number, self.start, self.total)
