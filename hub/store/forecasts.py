"""Forecasts: which objects a placement's charts would give a member that they have not been rendered for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

from sqlalchemy import Executable, bindparam, select

from hub.decisions.revisions.contents import Contents
from hub.decisions.revisions.refs import canonical
from hub.store.engine import upsert
from hub.store.schema import ForecastRow
from hub.store.transaction import Txn

_REQUESTED = ""
"""In place of the inputs, until the chart task has made the forecast."""
IS_MADE = ForecastRow.inputs != _REQUESTED
_OF_PLACEMENT = ForecastRow.placement_id == bindparam("placement")
_FORECASTS = ForecastRow.query().where(_OF_PLACEMENT)
_REQUESTS = select(ForecastRow.member_id).where(_OF_PLACEMENT, ForecastRow.inputs == _REQUESTED)


class Forecast(NamedTuple):
    inputs: str
    object_keys: Sequence[str] = ()
    error: str | None = None


class _Capabilities(Protocol):
    @property
    def kubernetes_version(self) -> str | None: ...
    @property
    def apis(self) -> str | None: ...


def forecast_inputs(txn: Txn, contents: Contents, labels: Mapping[str, str], member: _Capabilities) -> str:
    assert contents.charts
    return txn.digest_of(canonical([contents.charts.content, labels, member.kubernetes_version, member.apis]))


def load_forecasts(txn: Txn, placement_id: int) -> dict[int, Forecast]:
    """By member id. One counts only while its inputs are the present ones."""
    rows = txn.rows(_FORECASTS, placement=placement_id)
    return {row.member_id: Forecast(row.inputs, row.object_keys, row.error) for row in rows}


def save_forecasts(txn: Txn, placement_id: int, forecasts: Mapping[int, Forecast]) -> None:
    for member_id, each in sorted(forecasts.items()):
        txn.execute(_replacing(txn.dialect), placement_id=placement_id, member_id=member_id, **each._asdict())


def request_forecasts(txn: Txn, placement_id: int, member_ids: Collection[int]) -> None:
    """Asks the chart task for them. A member that is not ready gets its forecast from a later request."""
    new = set(member_ids).difference(requested_members(txn, placement_id))
    save_forecasts(txn, placement_id, dict.fromkeys(new, Forecast(_REQUESTED, [])))
    txn.enqueue("chart", [placement_id], urgent=bool(new))


def requested_members(txn: Txn, placement_id: int) -> Sequence[int]:
    return txn.scalars(_REQUESTS, placement=placement_id)


@cache
def _replacing(dialect: str) -> Executable:
    added = upsert(dialect, ForecastRow.__table__)
    replaced = {each: added.excluded[each] for each in Forecast._fields}
    return added.on_conflict_do_update(index_elements=["placement_id", "member_id"], set_=replaced)
