"""Loading a round of a check, and recording it. No transaction is open between the two."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Select, delete, func, select

from fleet_api.models.gates import EndpointRequest
from fleet_api.spec.strategy import StageTask
from hub.decisions.rollout.checks import Reading, Tally, When
from hub.store import blobs
from hub.store.rows import Values
from hub.store.schema import BindingRow, CheckRow, EndpointRow, MeasurementRow, MemberRow, PlacementRow
from hub.store.transaction import Txn

CALL_SECONDS = 10
CALLS_AT_ONCE = 8
_LONGEST_ROUND_SECONDS = 60
# A check that never has data would otherwise fill the table.
_ROUNDS_KEPT = 1500


@dataclass(frozen=True)
class Round:
    """What it takes to measure each member once."""

    check_id: int
    placement: str
    revision: int
    stage: str
    when: When
    task: StageTask
    endpoint: EndpointRequest | None
    labels: Mapping[str, Mapping[str, str]]
    """By member. Those with the fewest measurements come first, so that a slow endpoint leaves none out for good."""
    tallies: Mapping[str, Tally]
    available_since: Mapping[str, float]
    """By member, when the revision had replaced the one before. Empty for a check before a stage."""
    started_at: float
    seconds: float
    due_at: float | None


def due(now: float) -> Select[int]:
    return select(CheckRow.id).where(CheckRow.due_at <= now)


def endpoint_of(txn: Txn, id: int) -> str | None:
    task = txn.scalar(select(CheckRow.task).where(CheckRow.id == id))
    return task.endpoint if task else None


def load(txn: Txn, id: int) -> Round | None:
    """The check's next round, if that is due."""
    if (row := txn.row(CheckRow.query().where(CheckRow.id == id, CheckRow.due_at <= txn.now))) is None:
        return None
    digest = txn.scalar(select(EndpointRow.request).where(EndpointRow.name == row.task.endpoint))
    stored = blobs.read(txn, [digest]).get(digest) if digest else None
    bound = select(MemberRow.name, MemberRow.labels).join(BindingRow).where(BindingRow.placement_id == row.placement_id)
    found = txn.tuples(bound.add_columns(func.coalesce(BindingRow.available_since, BindingRow.assigned_at)))
    labels = {member: its_labels for member, its_labels, _ in found}
    members = sorted(row.tallies.keys() & labels.keys(), key=lambda member: (row.tallies[member].measured, member))
    return Round(
        check_id=id,
        placement=txn.scalars(select(PlacementRow.name).where(PlacementRow.id == row.placement_id))[0],
        revision=row.revision,
        stage=row.stage,
        when=row.gate,
        task=row.task,
        endpoint=EndpointRequest.model_validate_json(stored) if stored else None,
        labels={member: labels[member] for member in members},
        tallies=row.tallies,
        available_since={member: since for member, _, since in found if row.gate == "After"},
        started_at=txn.now,
        seconds=min(CALL_SECONDS * math.ceil(len(members) / CALLS_AT_ONCE) + 1, _LONGEST_ROUND_SECONDS),
        due_at=row.due_at,
    )


def record(txn: Txn, round: Round, readings: Mapping[str, Reading]) -> None:
    """Adds a round's readings to the check's tallies, unless the check has been stopped meanwhile."""
    ours = CheckRow.query().where(CheckRow.id == round.check_id, CheckRow.due_at == round.due_at)
    if (row := txn.row(ours.with_for_update(key_share=True))) is None:
        return
    tallies, number = dict(row.tallies), row.rounds + 1
    rows: list[Values] = []
    for member, reading in readings.items():
        # A member that was assigned other content during the call has a new tally. This reading is not for it.
        if member in tallies and tallies[member].given_at == round.tallies[member].given_at:
            # A breach stays, with its value, even if the placement task is too late to stop the next round.
            if tallies[member].state(row.task) != "Failed":
                tallies[member] = tallies[member].after(reading)
            key: Values = {MeasurementRow.check_id: row.id, MeasurementRow.member: member, MeasurementRow.round: number}
            found: Values = {MeasurementRow.result: reading.result, MeasurementRow.value: reading.value}
            rows.append({**key, **found, MeasurementRow.time: round.started_at})
    txn.insert(MeasurementRow, rows)
    if number > _ROUNDS_KEPT:
        old = MeasurementRow.check_id == row.id, MeasurementRow.round <= number - _ROUNDS_KEPT
        txn.execute(delete(MeasurementRow).where(*old))
    changes: Values = {CheckRow.tallies: tallies, CheckRow.rounds: number, CheckRow.measured_at: round.started_at}
    txn.update(CheckRow, {row.id: {**changes, CheckRow.due_at: round.started_at + row.task.interval_seconds}})
    if tallies != row.tallies:
        txn.enqueue("placement", [row.placement_id])
