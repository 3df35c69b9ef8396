"""How much of a placement each member runs already, because a hub that was lost had placed it there.

A chart may name its objects after the member, so they are known only from a render for that member. The chart task
makes those, in features/charts/forecasts.py.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from sqlalchemy import select

from fleet_api.identity import Identity
from fleet_api.steps import shows_install
from hub.decisions.revisions.contents import Contents
from hub.decisions.scheduling.candidate import Candidate, Doubt
from hub.store.forecasts import Forecast, forecast_inputs, load_forecasts
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import Projection
from hub.store.schema import MemberRow, PlacementRow, ResourceRow, SurveyRow
from hub.store.sets import among
from hub.store.transaction import Txn


class _Survey(Projection):
    member_id = SurveyRow.member_id
    inherited = SurveyRow.inherited
    kubernetes_version = MemberRow.kubernetes_version
    apis = MemberRow.apis


_SURVEYS = _Survey.query().join_from(SurveyRow, MemberRow).where(SurveyRow.inherited_count > 0)
_ANY = select(SurveyRow.member_id).where(SurveyRow.inherited_count > 0).limit(1)
_PLACED = select(ResourceRow.member_id, ResourceRow.key).where(
    among(ResourceRow.member_id, "members"), among(ResourceRow.key, "keys")
)


class Inherited(NamedTuple):
    """Both are by member id."""

    shares: Mapping[int, float] = {}
    """The share of its objects that the member has, from 0 to 1."""
    doubts: Mapping[int, Doubt] = {}


def any_inherited(txn: Txn) -> bool:
    with txn.every_row():
        return txn.scalar(_ANY) is not None


def inherited_by(
    txn: Txn,
    placement: PlacementRow | None,
    contents: Contents | None,
    candidates: Mapping[int, Candidate],
    unstored: Mapping[int, Forecast] | None = None,
) -> Inherited:
    """A preview gives its own `contents`, in place of the latest revision's, and the forecasts that it has made."""
    with txn.every_row():
        surveys = {row.member_id: row for row in txn.rows(_SURVEYS) if row.member_id in candidates}
    if surveys and placement and contents is None:
        contents = contents_of(txn, find_revision(txn, placement))
    if not (surveys and contents):
        return Inherited()
    own = {id: keys.placed for id in surveys if (keys := contents.keys_for(candidates[id].labels))}
    doubts = {}
    if contents.charts:
        forecasts = load_forecasts(txn, placement.id) if placement else {}
        forecasts.update(unstored or {})
        for id in own:
            inputs = forecast_inputs(txn, contents, candidates[id].labels, surveys[id])
            if id not in forecasts or forecasts[id].inputs != inputs:
                doubts[id] = Doubt(inputs, None)
            elif forecasts[id].error is None:
                own[id] = frozenset(forecasts[id].object_keys)
            elif _may_be_among(contents.charts.sample, surveys[id].inherited):
                doubts[id] = Doubt(inputs, forecasts[id].error)
    wanted = {id: set(filter(shows_install, keys)) for id, keys in own.items()}
    taken_over = defaultdict(set)
    with txn.every_row():
        for id, key in txn.tuples(_PLACED, members=list(wanted), keys=list(set[str]().union(*wanted.values()))):
            taken_over[id].add(key)
    shares = {id: _share(keys, set(surveys[id].inherited), taken_over[id]) for id, keys in wanted.items()}
    # With no sample, the objects that are known may be a small part.
    certain = {id for id, share in shares.items() if share == 1 and contents.charts and contents.charts.sample}
    return Inherited(
        {id: share for id, share in shares.items() if share},
        {id: doubt for id, doubt in doubts.items() if id not in certain},
    )


def _may_be_among(sample: Set[str], inherited: Sequence[str]) -> bool:
    """Whether a member has an object of a kind that the trial has. Without a sample, any object counts."""
    kinds, found = ({Identity.parse(key)[:2] for key in keys} for keys in (filter(shows_install, sample), inherited))
    return not (kinds and kinds.isdisjoint(found))


def _share(wanted: Set[str], inherited: Set[str], taken_over: Set[str]) -> float:
    """`taken_over` are those of `wanted` that another placement has there by now."""
    return 0 if wanted.isdisjoint(inherited) else len(wanted & (inherited | taken_over)) / len(wanted)
