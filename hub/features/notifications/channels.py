"""The channels that get messages. Their addresses are kept in encrypted blobs."""

from __future__ import annotations

import httpx
from sqlalchemy import delete, func, select

from fleet_api.base import Page
from fleet_api.errors import InputError
from fleet_api.models.notifications import Channel, ChannelRequest
from hub.errors import ConflictError, NotFoundError
from hub.principal import Principal
from hub.store import blobs
from hub.store.paging import Window, page_by
from hub.store.rows import Values, view_of
from hub.store.schema import ChannelRow, EventRow
from hub.store.transaction import Txn


def add_channel(txn: Txn, principal: Principal, request: ChannelRequest, own_url: str) -> Channel:
    if txn.scalar(select(ChannelRow.id).where(ChannelRow.name == request.name)):
        raise ConflictError(f"The channel {request.name} exists. To change it, remove it first.")
    try:
        url = httpx.URL(request.url)
    except (httpx.InvalidURL, ValueError):
        raise InputError("url: must be an address such as https://chat.example.com/hooks/TOKEN") from None
    columns: Values = {
        ChannelRow.name: request.name,
        ChannelRow.origin: f"{url.scheme}://{url.netloc.decode()}",
        ChannelRow.url: blobs.put_value(txn, request.url),
        ChannelRow.placements: request.placements,
        ChannelRow.selector: request.selector,
        ChannelRow.console_url: (request.console_url or own_url).rstrip("/"),
        ChannelRow.author: principal.name,
        ChannelRow.created_at: txn.now,
        ChannelRow.cursor: txn.scalar(select(func.max(EventRow.id))) or 0,
    }
    txn.log("ChannelAdded", f"Failures are sent to {request.name}.", actor=principal.name)
    return view_of(Channel, txn.add(ChannelRow, columns))


def list_channels(txn: Txn, window: Window) -> Page[Channel]:
    rows, cursor = page_by(txn, ChannelRow.query(), ChannelRow.name, window)
    return Page[Channel](items=[view_of(Channel, row) for row in rows], next=cursor)


def remove_channel(txn: Txn, principal: Principal, name: str) -> None:
    if not txn.execute(delete(ChannelRow).where(ChannelRow.name == name)):
        raise NotFoundError(f"There is no channel named {name}. See fleethub notify list.")
    txn.log("ChannelRemoved", f"Failures are no longer sent to {name}.", actor=principal.name)
