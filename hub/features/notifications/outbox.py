"""The webhook's place in the event log: which event is next, and when it may be tried."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import Select, func, select, update

from fleet_api.models.operations import Event
from hub.store.engine import upsert
from hub.store.rows import view_of
from hub.store.schema import (
    EventRow,
    HubRow,
    WebhookRow,
)
from hub.store.transaction import Txn

CALL_SECONDS = 10
_TYPES = ("Failed", "Recovered", "AwaitingApproval", "RemovalHeld", "RolloutHalted", "RolledBack")
_LONGEST_PAUSE_SECONDS = 300
_STALE_SECONDS = 24 * 3600
_NEWEST = select(func.coalesce(func.max(EventRow.id), 0))


@dataclass(frozen=True)
class Call:
    hub_id: str
    event: Event
    attempt: int


def begin(txn: Txn) -> None:
    """Makes the webhook's row if there is none, so that it starts from the present end of the event log."""
    txn.execute(upsert(txn.dialect, WebhookRow.__table__).on_conflict_do_nothing(), id=1, cursor=txn.scalar(_NEWEST))


def due(now: float) -> Select[int]:
    """The query for the webhook's job if that is due. It is also due if its row is missing, as after a restore."""
    idle = (WebhookRow.due_at > now) | (WebhookRow.cursor >= _NEWEST.scalar_subquery())
    return select(HubRow.id).where(~select(WebhookRow.id).where(idle).exists())


def next_call(txn: Txn) -> Call | None:
    begin(txn)
    state = txn.one(WebhookRow.query().with_for_update())
    if state.due_at > txn.now:
        return None
    # Ids commit in order, so nothing up to this one can still turn up.
    newest = txn.scalar(_NEWEST) or 0
    unsent = EventRow.id > state.cursor, EventRow.type.in_(_TYPES), EventRow.time > txn.now - _STALE_SECONDS
    event = txn.row(EventRow.query().where(*unsent).order_by(EventRow.id).limit(1))
    if event is None:
        txn.execute(update(WebhookRow).values(cursor=max(newest, state.cursor), attempts=0))
        return None
    attempt = state.attempts + 1
    txn.execute(update(WebhookRow).values(cursor=event.id - 1, attempts=attempt))
    return Call(txn.one(HubRow.query()).hub_id, view_of(Event, event), attempt)


def settle(txn: Txn, call: Call, *, delivered: bool, retry_after: float = 0) -> None:
    backoff = min(2 ** min(call.attempt - 1, 10), _LONGEST_PAUSE_SECONDS)
    pause = max(backoff, retry_after)
    changes = {"cursor": call.event.id, "attempts": 0, "due_at": 0} if delivered else {"due_at": txn.now + pause}
    # A restore moves the cursor.
    txn.execute(update(WebhookRow).where(WebhookRow.cursor == call.event.id - 1).values(changes))
