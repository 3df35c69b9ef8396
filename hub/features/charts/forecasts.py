"""Finding which objects a placement's charts would give a member, ahead of its turn.

A PickN placement needs that for the members that a lost hub has left objects on. So does another placement that drops
an object, which may be moving to this one.
"""

from __future__ import annotations

import random
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from fleet_api.errors import InputError
from fleet_api.wording import without_nul
from hub.decisions.revisions.contents import Contents
from hub.decisions.revisions.refs import canonical
from hub.decisions.revisions.variables import query_for
from hub.decisions.scheduling.candidate import Candidate, Doubt
from hub.features.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError, Replies, ask_members
from hub.features.charts.members import MemberFacts, inputs_of, load_facts
from hub.features.charts.references import read_references
from hub.features.charts.reread import reread_soon
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.features.members.selection import members_in_doubt
from hub.store.database import Database
from hub.store.forecasts import Forecast, forecast_inputs, requested_members, save_forecasts, values_inputs
from hub.store.inventories import Inventory, inventories_of, load_assignments, may_render_again, render_is_in_doubt
from hub.store.placements import load_spec, lock_placement
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import BindingRow, ForecastRow, PlacementRow
from hub.store.sets import among
from hub.store.transaction import Txn
from hub.store.values_objects import ValuesObject, leaving_keys, load_values_objects, values_keys

_NO_ANSWER = "It does not answer the chart's lookup."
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
    read_digest: str | None = None
    """If only other values can change its render, the digest of those. While they stay, the forecast has no keys."""
    leaving_values: frozenset[str] = frozenset()
    """The objects that it takes values from, and that are about to be deleted there."""


class _Turn(NamedTuple):
    revision: ChartRevision
    heirs: list[ForecastMember]
    requested: list[ForecastMember]
    """Those that another placement has asked about."""
    obsolete: Collection[int]
    """The members of the requests that a render has answered, or that the placement has left."""
    started_at: float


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
    queries = {each.name: list(map(query_for, revision.references(each.labels))) for each in members}
    values = ask_members(database, queries)
    deadline, outputs, made = time.monotonic() + seconds, dict[bytes, bytes](), {}
    for member in takewhile(lambda _: time.monotonic() < deadline, members):
        try:
            made[member.id] = _Forecaster(database, revision, member, values.get(member.name, {}), outputs).forecast()
        except NoAnswerError:
            made[member.id] = Forecast(member.doubt.inputs, error=_NO_ANSWER)
    return made


class _Forecaster:
    def __init__(
        self,
        database: Database,
        revision: ChartRevision,
        member: ForecastMember,
        values: Replies,
        outputs: dict[bytes, bytes],
    ) -> None:
        """`outputs` has, by their inputs, the earlier renders that looked nothing up."""
        self._database, self._revision, self._member, self._outputs = database, revision, member, outputs
        self._lookups = Lookups(database, member.name, revision.namespace_limits)
        self._values = Lookups(database, member.name, revision.namespace_limits, replies=values)

    def forecast(self) -> Forecast:
        """It also renders as if the member's dropped objects had gone, if that can make a difference."""
        now = self._attempt()
        in_the_way = set[str]()
        if now.error and self._lookups.used:
            # A chart may refuse to render until old objects have gone, so those must not be kept for it.
            in_the_way = self._lookups.hide(self._database.read(_awaiting_deletion, self._member.id))
        if not (self._values.hide(self._member.leaving_values) or in_the_way):
            return now
        later = self._attempt()
        if later.error or not in_the_way.isdisjoint(later.object_keys):
            return now
        return later._replace(object_keys=sorted({*now.object_keys, *later.object_keys}))

    def _attempt(self) -> Forecast:
        for number in self._member.numbers:
            try:
                return Forecast(self._member.doubt.inputs, self._keys(number))
            except InputError as error:
                cause = without_nul(str(error))[:1000]
        return Forecast(self._member.doubt.inputs, error=cause)

    def _keys(self, number: int) -> list[str]:
        revision, member, digest_of = self._revision, self._member, self._database.digest_of
        read = read_references(revision.references(member.labels), revision.contents, member.labels, self._values)
        if member.read_digest == digest_of(canonical(read)):
            return []
        numbers = dict.fromkeys(map(str, revision.release_names(member.labels)), number)
        inputs = revision.inputs(member.labels, numbers, member.facts.cluster, read)
        given = inputs_of(revision, inputs, member.facts.capabilities)
        if (output := self._outputs.get(given)) is None:
            output = canonical(revision.run(inputs, self._lookups).manifests)
            if not self._lookups.used:
                self._outputs[given] = output
        keys = revision.contents.with_render(output, digest_of, read).keys_for(member.labels)
        return sorted(keys.placed) if keys else []


def _awaiting_deletion(txn: Txn, member_id: int) -> set[str]:
    """The keys of the objects that a member's placements have dropped, and still keep."""
    return {key for row in txn.tuples(_DROPPED, member=member_id) for keys in row for key in keys or ()}


def store_forecasts(database: Database, placement_id: int) -> tuple[int, int]:
    """Takes one turn. Of the members that had no forecast, returns how many have one now, and how many there were."""
    if (turn := database.read(_load, placement_id)) is None:
        return 0, 0
    members = [*turn.requested, *turn.heirs]
    made = forecast(database, turn.revision, members, ANSWER_SECONDS)
    if any(each.read_digest and made[each.id].object_keys for each in turn.requested if each.id in made):
        # Its values have changed, and a prune may be waiting for its new render.
        reread_soon(placement_id)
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
    due = [it for it in inventories if may_render_again(it.row, contents) or it.towards(contents).is_forecast]
    facts = load_facts(txn, [each.row.member for each in due])
    values = load_values_objects(txn, values_keys(load_spec(txn, placement.spec)), ids)
    reachable = (each for each in due if facts[each.row.member].ready or each.row.apis is None)
    requested = [
        _requested_member(txn, contents, each, facts[each.row.member], values[each.row.member_id]) for each in reachable
    ]
    random.shuffle(requested)
    obsolete = ids.difference(each.row.member_id for each in due)
    return _Turn(load_chart_revision(txn, row), load_heirs(txn, doubted), requested, obsolete, txn.now)


def _requested_member(
    txn: Txn, contents: Contents, inventory: Inventory, facts: MemberFacts, values: Sequence[ValuesObject]
) -> ForecastMember:
    row, labels = inventory.row, inventory.row.member_labels
    numbers = (_UPGRADE, _INSTALL) if row.built_revision else (_INSTALL, _UPGRADE)
    doubt = Doubt(forecast_inputs(txn, contents, labels, row, values_inputs(row, values)), None)
    read_digest = (
        None if render_is_in_doubt(row, contents) or inventory.towards(contents).is_forecast else row.read_digest
    )
    return ForecastMember(row.member_id, row.member, labels, facts, doubt, numbers, read_digest, leaving_keys(values))


def _save(txn: Txn, placement_id: int, turn: _Turn, made: Mapping[int, Forecast]) -> None:
    if lock_placement(txn, placement_id) is None:
        return
    obsolete = ForecastRow.placement_id == placement_id, among(ForecastRow.member_id, "ids")
    txn.execute(delete(ForecastRow).where(*obsolete), ids=list(turn.obsolete))
    save_forecasts(txn, placement_id, made, turn.started_at)
    if any(each.id in made for each in turn.heirs):
        txn.enqueue("placement", [placement_id], replan=True)
