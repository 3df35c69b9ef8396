"""Finding which objects a PickN placement's charts would give the members that a lost hub has left objects on."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import bindparam, delete

from fleet_api.errors import InputError
from fleet_api.wording import without_nul
from hub.decisions.revisions.refs import canonical
from hub.decisions.scheduling.candidate import Candidate, Doubt
from hub.features.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError
from hub.features.charts.members import MemberFacts, inputs_of, load_facts
from hub.features.charts.references import read_references
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.features.members.inherited import Forecast
from hub.features.members.selection import members_in_doubt
from hub.store.database import Database
from hub.store.placements import load_spec, lock_placement
from hub.store.revisions import find_revision
from hub.store.rows import Values
from hub.store.schema import ForecastRow, PlacementRow
from hub.store.sets import among
from hub.store.transaction import Txn

_WITH_VACANCY = PlacementRow.query().where(
    PlacementRow.id == bindparam("id"),
    PlacementRow.deleted_at.is_(None),
    PlacementRow.awaits_forecasts | ~PlacementRow.fulfilled,
)
# Helm's revision numbers. A member that has the release gets it as an upgrade.
_INSTALL, _UPGRADE = 1, 2


class Heir(NamedTuple):
    """A member that has objects from a lost hub."""

    id: int
    name: str
    labels: Mapping[str, str]
    facts: MemberFacts
    doubt: Doubt


def load_heirs(txn: Txn, doubted: Mapping[int, Candidate]) -> list[Heir]:
    facts = load_facts(txn, [each.name for each in doubted.values()])
    heirs = [Heir(id, it.name, it.labels, facts[it.name], it.doubt) for id, it in doubted.items() if it.doubt]
    # Members that keep failing must not take every turn.
    return sorted(heirs, key=lambda each: (each.doubt.error is not None, random.random()))


def forecast(database: Database, revision: ChartRevision, heirs: Sequence[Heir], seconds: float) -> dict[int, Forecast]:
    """By member id. A member is left out if it gets no turn within `seconds`."""
    deadline, outputs, made = time.monotonic() + seconds, dict[bytes, bytes](), {}
    for heir in takewhile(lambda _: time.monotonic() < deadline, heirs):
        try:
            try:
                keys = _keys_of(database, revision, heir, _UPGRADE, outputs)
            except InputError:
                keys = _keys_of(database, revision, heir, _INSTALL, outputs)
            made[heir.id] = Forecast(heir.doubt.inputs, keys)
        except (InputError, NoAnswerError) as error:
            made[heir.id] = Forecast(heir.doubt.inputs, error=without_nul(str(error))[:1000] or "It does not answer.")
    return made


def store_forecasts(database: Database, placement_id: int) -> tuple[int, int]:
    """Takes one turn. Of the members that had no forecast, returns how many have one now, and how many there were."""
    if (loaded := database.read(_load, placement_id)) is None:
        return 0, 0
    revision, heirs = loaded
    made, untried = forecast(database, revision, heirs, ANSWER_SECONDS), {it.id for it in heirs if not it.doubt.error}
    # The placement task has a failure tried again. It is not woken for one, whose text may differ each time.
    if news := {id: each for id, each in made.items() if id in untried or not each.error}:
        database.write(_save, placement_id, news)
    return len(untried & made.keys()), len(untried)


def _load(txn: Txn, placement_id: int) -> tuple[ChartRevision, list[Heir]] | None:
    if (placement := txn.row(_WITH_VACANCY, id=placement_id)) is None:
        return None
    doubted = members_in_doubt(txn, placement, load_spec(txn, placement.spec), placement.member_scope)
    return (load_chart_revision(txn, find_revision(txn, placement)), load_heirs(txn, doubted)) if doubted else None


def _keys_of(
    database: Database, revision: ChartRevision, member: Heir, number: int, outputs: dict[bytes, bytes]
) -> list[str]:
    """`outputs` has, by their inputs, the earlier renders that looked nothing up."""
    limits, contents = revision.namespace_limits, revision.contents
    references = revision.references(member.labels)
    read = read_references(references, contents, member.labels, Lookups(database, member.name, limits))
    numbers = dict.fromkeys(map(str, revision.release_names(member.labels)), number)
    inputs = revision.inputs(member.labels, numbers, member.facts.cluster, read)
    given = inputs_of(revision, inputs, member.facts.capabilities)
    if (output := outputs.get(given)) is None:
        lookups = Lookups(database, member.name, limits)
        output = canonical(revision.run(inputs, lookups).manifests)
        if not lookups.used:
            outputs[given] = output
    keys = contents.with_render(output, database.digest_of, read).keys_for(member.labels)
    return sorted(keys.placed) if keys else []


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
            ForecastRow.error: error,
        }
        for id, (inputs, keys, error) in made.items()
    ]
    txn.insert(ForecastRow, rows)
    txn.enqueue("placement", [placement_id], replan=True)
