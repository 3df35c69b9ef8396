"""Finding which objects a placement's charts would give a member, ahead of its turn.

A PickN placement needs that for the members that a lost hub has left objects on. So does another placement that drops
an object, which may be moving to this one.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from fleet_api.errors import InputError
from fleet_api.wording import some, without_nul
from hub.decisions.revisions.refs import canonical
from hub.decisions.scheduling.candidate import Candidate, Doubt
from hub.features.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError
from hub.features.charts.members import MemberFacts, inputs_of, load_facts
from hub.features.charts.references import read_references
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.features.members.selection import members_in_doubt
from hub.store.database import Database
from hub.store.forecasts import NO_ANSWER, Forecast, forecast_inputs, load_forecasts, requested_members, save_forecasts
from hub.store.inventories import inventories_of, load_assignments
from hub.store.placements import load_spec, lock_placement
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import BindingRow, ForecastRow, PlacementRow
from hub.store.sets import among
from hub.store.transaction import Txn

_LIVE = PlacementRow.query().where(PlacementRow.id == bindparam("id"), PlacementRow.deleted_at.is_(None))
_DROPPED = select(BindingRow.retained, BindingRow.yielded).where(
    BindingRow.member_id == bindparam("member"), BindingRow.retained.is_not(None) | BindingRow.yielded.is_not(None)
)
# Helm's revision numbers. A member that has the release gets it as an upgrade.
_INSTALL, _UPGRADE = 1, 2


class ForecastMember(NamedTuple):
    id: int
    name: str
    labels: Mapping[str, str]
    facts: MemberFacts
    doubt: Doubt
    numbers: Sequence[int] = (_UPGRADE, _INSTALL)
    """The revision numbers to try, in order."""


class _Turn(NamedTuple):
    revision: ChartRevision
    heirs: list[ForecastMember]
    requested: list[ForecastMember]
    """Those that another placement has asked about."""
    obsolete: Collection[int]
    """The members of the requests that a render has answered, or that the placement has left."""


def load_heirs(txn: Txn, doubted: Mapping[int, Candidate]) -> list[ForecastMember]:
    """The members that have objects from a lost hub."""
    facts = load_facts(txn, [each.name for each in doubted.values()])
    heirs = [ForecastMember(id, it.name, it.labels, facts[it.name], it.doubt) for id, it in doubted.items() if it.doubt]
    # Members that keep failing must not take every turn.
    return sorted(heirs, key=lambda each: (each.doubt.error is not None, random.random()))


def forecast(
    database: Database, revision: ChartRevision, members: Sequence[ForecastMember], seconds: float
) -> dict[int, Forecast]:
    """By member id. A member is left out if it gets no turn within `seconds`."""
    deadline, outputs, made = time.monotonic() + seconds, dict[bytes, bytes](), {}
    for member in takewhile(lambda _: time.monotonic() < deadline, members):
        lookups = Lookups(database, member.name, revision.namespace_limits)
        render = partial(_keys_of, database, revision, member, lookups, outputs)
        try:
            made[member.id] = _forecast(database, member, render, lookups)
        except NoAnswerError:
            made[member.id] = Forecast(member.doubt.inputs, error=NO_ANSWER)
    return made


def _forecast(
    database: Database, member: ForecastMember, render: Callable[[int], list[str]], lookups: Lookups
) -> Forecast:
    for number in member.numbers:
        try:
            return Forecast(member.doubt.inputs, render(number))
        except InputError as error:
            cause = without_nul(str(error))[:1000]
    # A chart may refuse to render until old objects have gone, so those must not be kept for it.
    if lookups.used and lookups.hide(database.read(_awaiting_deletion, member.id)):
        with contextlib.suppress(InputError):
            return Forecast(member.doubt.inputs, render(member.numbers[0]))
    return Forecast(member.doubt.inputs, error=cause)


def _awaiting_deletion(txn: Txn, member_id: int) -> set[str]:
    """The keys of the objects that a member's placements have dropped, and still keep."""
    return {key for row in txn.tuples(_DROPPED, member=member_id) for keys in row for key in keys or ()}


def store_forecasts(database: Database, placement_id: int) -> tuple[int, int]:
    """Takes one turn. Of the members that had no forecast, returns how many have one now, and how many there were."""
    if (turn := database.read(_load, placement_id)) is None:
        return 0, 0
    members = [*turn.requested, *turn.heirs]
    made = forecast(database, turn.revision, members, ANSWER_SECONDS)
    # The placement task has a failure tried again. It is not woken for one, whose text may differ each time.
    untried = {each.id for each in members if not each.doubt.error}
    if (news := {id: each for id, each in made.items() if id in untried or not each.error}) or turn.obsolete:
        database.write(_save, placement_id, turn, news)
    return len(untried & made.keys()), len(untried)


def _load(txn: Txn, placement_id: int) -> _Turn | None:
    if (placement := txn.row(_LIVE, id=placement_id)) is None:
        return None
    doubted: Mapping[int, Candidate] = {}
    if placement.awaits_forecasts or not placement.fulfilled:
        doubted = members_in_doubt(txn, placement, load_spec(txn, placement.spec), placement.member_scope)
    if not ((ids := set(requested_members(txn, placement_id))) or doubted):
        return None
    row = find_revision(txn, placement)
    contents, rows = contents_of(txn, row), [it for it in load_assignments(txn, placement) if it.member_id in ids]
    inventories = inventories_of(txn, placement, rows if contents.charts else ())
    rows = [it.row for it in inventories if it.row.read_digest or it.row.outdated or it.towards(contents).is_forecast]
    facts, requested = load_facts(txn, [each.member for each in rows]), []
    for each in (each for each in rows if facts[each.member].ready or each.apis is None):
        numbers = (_UPGRADE, _INSTALL) if each.built_revision else (_INSTALL, _UPGRADE)
        doubt = Doubt(forecast_inputs(txn, contents, each.member_labels, each), None)
        requested.append(
            ForecastMember(each.member_id, each.member, each.member_labels, facts[each.member], doubt, numbers)
        )
    random.shuffle(requested)
    obsolete = ids.difference(each.member_id for each in rows)
    return _Turn(load_chart_revision(txn, row), load_heirs(txn, doubted), requested, obsolete)


def _keys_of(
    database: Database,
    revision: ChartRevision,
    member: ForecastMember,
    lookups: Lookups,
    outputs: dict[bytes, bytes],
    number: int,
) -> list[str]:
    """`outputs` has, by their inputs, the earlier renders that looked nothing up."""
    limits, contents = revision.namespace_limits, revision.contents
    references = revision.references(member.labels)
    read = read_references(references, contents, member.labels, Lookups(database, member.name, limits))
    numbers = dict.fromkeys(map(str, revision.release_names(member.labels)), number)
    inputs = revision.inputs(member.labels, numbers, member.facts.cluster, read)
    given = inputs_of(revision, inputs, member.facts.capabilities)
    if (output := outputs.get(given)) is None:
        output = canonical(revision.run(inputs, lookups).manifests)
        if not lookups.used:
            outputs[given] = output
    keys = contents.with_render(output, database.digest_of, read).keys_for(member.labels)
    return sorted(keys.placed) if keys else []


def _save(txn: Txn, placement_id: int, turn: _Turn, made: Mapping[int, Forecast]) -> None:
    if (placement := lock_placement(txn, placement_id)) is None:
        return
    _log_new_failures(txn, placement, [it for it in turn.requested if it.id in made and made[it.id].error])
    obsolete = ForecastRow.placement_id == placement_id, among(ForecastRow.member_id, "ids")
    txn.execute(delete(ForecastRow).where(*obsolete), ids=list(turn.obsolete))
    save_forecasts(txn, placement_id, made)
    if any(each.id in made for each in turn.heirs):
        txn.enqueue("placement", [placement_id], replan=True)


def _log_new_failures(txn: Txn, placement: PlacementRow, failed: Sequence[ForecastMember]) -> None:
    """The placements that wait do not name this one, since their readers may not be allowed to see it."""
    before = load_forecasts(txn, placement.id) if failed else {}
    known = {(id, each.inputs) for id, each in before.items() if each.error}
    if names := sorted(each.name for each in failed if (each.id, each.doubt.inputs) not in known):
        message = (
            f"Its charts cannot be rendered for {some(names)}, so other placements may wait to prune there. "
            f"`fleethub render {placement.name} --member {names[0]}` shows the cause."
        )
        txn.log("PruningBlocked", message, placement=placement.name, member=names)
