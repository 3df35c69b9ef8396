"""Finding which objects a PickN placement's charts would give the members that a lost hub has left objects on."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import bindparam, delete

from fleet_api.errors import InputError
from hub.decisions.revisions.refs import canonical
from hub.decisions.scheduling.candidate import Candidate
from hub.features.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError
from hub.features.charts.members import MemberFacts, inputs_of, load_facts
from hub.features.charts.references import read_references
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.features.members.inherited import Forecast
from hub.features.members.selection import awaited_forecasts
from hub.store.database import Database
from hub.store.placements import load_spec, lock_placement
from hub.store.revisions import find_revision
from hub.store.rows import Values
from hub.store.schema import ForecastRow, PlacementRow
from hub.store.sets import among
from hub.store.transaction import Txn

_AWAITING = PlacementRow.query().where(PlacementRow.id == bindparam("id"), PlacementRow.awaits_forecasts)


class Heir(NamedTuple):
    """A member that has objects from a lost hub."""

    id: int
    name: str
    labels: Mapping[str, str]
    facts: MemberFacts
    inputs: str


def load_heirs(txn: Txn, awaited: Sequence[tuple[int, Candidate, str]]) -> list[Heir]:
    facts = load_facts(txn, [candidate.name for _, candidate, _ in awaited]) if awaited else {}
    heirs = [Heir(id, each.name, each.labels, facts[each.name], inputs) for id, each, inputs in awaited]
    # In a fixed order, members that do not answer could take every turn.
    random.shuffle(heirs)
    return heirs


def forecast(database: Database, revision: ChartRevision, heirs: Sequence[Heir], seconds: float) -> dict[int, Forecast]:
    """By member id. A member is left out if it does not answer, or gets no turn within `seconds`."""
    deadline, outputs, made = time.monotonic() + seconds, dict[bytes, bytes](), {}
    for heir in takewhile(lambda _: time.monotonic() < deadline, heirs):
        try:
            made[heir.id] = Forecast(heir.inputs, _keys_of(database, revision, heir, outputs))
        except InputError:
            made[heir.id] = Forecast(heir.inputs, None)
        except NoAnswerError:
            continue
    return made


def store_forecasts(database: Database, placement_id: int) -> tuple[int, int]:
    """Takes one turn. Returns for how many members it has stored a forecast, and how many had none."""
    if (loaded := database.read(_load, placement_id)) is None:
        return 0, 0
    revision, heirs = loaded
    if made := forecast(database, revision, heirs, ANSWER_SECONDS):
        database.write(_save, placement_id, made)
    return len(made), len(heirs)


def _load(txn: Txn, placement_id: int) -> tuple[ChartRevision, list[Heir]] | None:
    if (placement := txn.row(_AWAITING, id=placement_id)) is None:
        return None
    awaited = awaited_forecasts(txn, placement, load_spec(txn, placement.spec), placement.member_scope)
    return (load_chart_revision(txn, find_revision(txn, placement)), load_heirs(txn, awaited)) if awaited else None


def _keys_of(
    database: Database, revision: ChartRevision, member: Heir, outputs: dict[bytes, bytes]
) -> list[str] | None:
    """`outputs` has, by their inputs, the earlier renders that looked nothing up."""
    limits, contents = revision.namespace_limits, revision.contents
    references = revision.references(member.labels)
    read = read_references(references, contents, member.labels, Lookups(database, member.name, limits))
    # A member that has the release gets it as an upgrade.
    numbers = dict.fromkeys(map(str, revision.release_names(member.labels)), 2)
    inputs = revision.inputs(member.labels, numbers, member.facts.cluster, read)
    given = inputs_of(revision, inputs, member.facts.capabilities)
    if (output := outputs.get(given)) is None:
        lookups = Lookups(database, member.name, limits)
        output = canonical(revision.run(inputs, lookups).manifests)
        if not lookups.used:
            outputs[given] = output
    keys = contents.with_render(output, database.digest_of, read).keys_for(member.labels)
    return sorted(keys.placed) if keys else None


def _save(txn: Txn, placement_id: int, made: Mapping[int, Forecast]) -> None:
    if lock_placement(txn, placement_id) is None:
        return
    earlier = ForecastRow.placement_id == placement_id, among(ForecastRow.member_id, "ids")
    txn.execute(delete(ForecastRow).where(*earlier), ids=list(made))
    rows: list[Values] = [
        {
            ForecastRow.placement_id: placement_id,
            ForecastRow.member_id: id,
            ForecastRow.inputs: inputs,
            ForecastRow.object_keys: keys,
        }
        for id, (inputs, keys) in made.items()
    ]
    txn.insert(ForecastRow, rows)
    txn.enqueue("placement", [placement_id], replan=True)
