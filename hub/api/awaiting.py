"""Delaying the reply with a placement's status, so that `--wait` hears of the end at once without asking often."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from fastapi.concurrency import run_in_threadpool
from sqlalchemy import bindparam, select

from fleet_api.models.placements import Placement
from fleet_api.waiting import Goal, check_wait
from hub.features.placements.views import get_placement
from hub.principal import Principal
from hub.store.database import Database
from hub.store.schema import BindingRow, PlacementRow
from hub.store.transaction import Txn

_HOLD_SECONDS = 0.5
_PAUSE, _PAUSE_PER_MEMBER = 0.02, 0.0005
# A wait nearly always ends with a change to one of these. Any other shows when the delay is over.
_PROGRESS = (
    select(
        PlacementRow.observed_generation, BindingRow.applied_since, BindingRow.available_since, BindingRow.failed_count
    )
    .outerjoin_from(PlacementRow, BindingRow)
    .where(PlacementRow.name == bindparam("name"))
    .order_by(BindingRow.id)
)


async def read_placement(store: Database, name: str, reveal_to: Principal | None, until: Goal | None) -> Placement:
    """The placement, once `until` is met or the delay is over. It watches SQL, as a report may reach another hub."""
    deadline = time.monotonic() + _HOLD_SECONDS
    seen: Sequence[object] = ()

    def look(txn: Txn) -> Placement | None:
        nonlocal seen
        if until is None or time.monotonic() > deadline:
            return get_placement(txn, name, reveal_to=reveal_to)
        before, seen = seen, txn.tuples(_PROGRESS, name=name)
        if seen and seen == before:
            return None
        placement = get_placement(txn, name, reveal_to=reveal_to)
        return None if check_wait(placement, placement, until).state == "Waiting" else placement

    while (placement := await run_in_threadpool(store.read, look)) is None:
        await asyncio.sleep(min(_PAUSE + _PAUSE_PER_MEMBER * len(seen), deadline - time.monotonic()))
    return placement
