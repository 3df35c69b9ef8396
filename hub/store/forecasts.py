"""Forecasts: which objects a placement's charts would give a member that they have not been rendered for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import bindparam, select

from hub.decisions.revisions.contents import Contents
from hub.decisions.revisions.refs import canonical
from hub.store.engine import insert_or_replace
from hub.store.inventories import Assignment
from hub.store.schema import ForecastRow
from hub.store.transaction import Txn
from hub.store.values_objects import ValuesObject

_OF_PLACEMENT = ForecastRow.placement_id == bindparam("placement")
_FORECASTS = ForecastRow.query().where(_OF_PLACEMENT)
_REQUESTS = select(ForecastRow.member_id).where(_OF_PLACEMENT, ForecastRow.made_at.is_(None))


class Forecast(NamedTuple):
    inputs: str
    object_keys: Sequence[str] = ()
    error: str | None = None
    made_at: float | None = None


class _Capabilities(Protocol):
    @property
    def kubernetes_version(self) -> str | None: ...
    @property
    def apis(self) -> str | None: ...


def forecast_inputs(
    txn: Txn, contents: Contents, labels: Mapping[str, str], member: _Capabilities, values: Sequence[str | None] = ()
) -> str:
    """`values` is from `values_inputs`, if the placement has selected the member."""
    assert contents.charts
    inputs = [contents.charts.content, labels, member.kubernetes_version, member.apis, *filter(None, values)]
    return txn.digest_of(canonical(inputs))


def values_inputs(row: Assignment, objects: Sequence[ValuesObject]) -> list[str | None]:
    """All that the hub knows of the values on a member. Any change to them ends a forecast."""
    return [row.read_digest, row.read_now, *(str(tuple(each)) for each in objects)]


def load_forecasts(txn: Txn, placement_id: int) -> dict[int, Forecast]:
    """By member id. One counts only while its inputs are the present ones."""
    rows = txn.rows(_FORECASTS, placement=placement_id)
    return {row.member_id: Forecast(row.inputs, row.object_keys, row.error, row.made_at) for row in rows}


def save_forecasts(txn: Txn, placement_id: int, forecasts: Mapping[int, Forecast], made_at: float) -> None:
    """`made_at` is from before the members were asked."""
    statement = insert_or_replace(txn.dialect, ForecastRow.__table__, Forecast._fields)
    for member_id, each in sorted(forecasts.items()):
        txn.execute(
            statement, placement_id=placement_id, member_id=member_id, **each._replace(made_at=made_at)._asdict()
        )


def request_forecasts(txn: Txn, placement_id: int, member_ids: Collection[int]) -> set[int]:
    """Asks the chart task for new ones. Returns the members that it had not been asked about already.

    A member that is not ready gets its own from a later request.
    """
    new = set(member_ids).difference(requested_members(txn, placement_id))
    statement = insert_or_replace(txn.dialect, ForecastRow.__table__, ("made_at",))
    for member_id in sorted(new):
        txn.execute(statement, placement_id=placement_id, member_id=member_id, **Forecast("", [])._asdict())
    txn.enqueue("chart", [placement_id], urgent=bool(new))
    return new


def requested_members(txn: Txn, placement_id: int) -> Sequence[int]:
    return txn.scalars(_REQUESTS, placement=placement_id)
