"""Reading the event log."""

from __future__ import annotations

from sqlalchemy import func, select

from fleet_api.base import Page
from fleet_api.models.operations import Event
from hub.services.paging import Window, page_by
from hub.store.schema import events
from hub.store.transaction import Txn


def list_events(
    txn: Txn,
    window: Window,
    *,
    placement: str | None = None,
    member: str | None = None,
    type: str | None = None,
    after: int | None = None,
) -> Page[Event]:
    """Newest first; or, with `after`, those that follow that id, oldest first."""
    query = select(events)
    for column, wanted in ((events.c.placement, placement), (events.c.member, member)):
        if wanted is not None:
            query = query.where(column == wanted)
    if type is not None:
        query = query.where(func.lower(events.c.type) == type.lower())
    if after is not None:
        query = query.where(events.c.id > after)
    rows, cursor = page_by(txn, query, events.c.id, window, descending=after is None)
    return Page[Event](items=[Event.model_validate(row._mapping) for row in rows], next=cursor)
