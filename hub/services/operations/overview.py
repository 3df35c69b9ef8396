"""The fleet at a glance, with trouble first. Only what is on the page is read in detail."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy import func, select

from fleet_api.models.placements import Binding, BindingState, StatusSummary
from fleet_api.spec.selectors import LabelSelector
from hub.services.members.presence import PRESENCE, MemberState, find_member, member_state, silence_cutoff
from hub.services.operations.failing import Filter, failing
from hub.services.paging import Slice, Span
from hub.services.placements.bindings import BINDINGS, Standing, binding_view, load_standings
from hub.services.placements.lookup import find_placement
from hub.services.placements.views import STORED_PHASE, URGENCY, stored_summary
from hub.store.schema import bindings, hub_state, leases, members, placements
from hub.store.transaction import Record, Txn

_Item = TypeVar("_Item")
_PHASES = (
    *("Failed", "Halted", "Unscheduled", "Unknown", "AwaitingApproval", "Paused"),
    *("Deleting", "Progressing", "Pending", "Applied", "Available"),
)
_PRESENCES = ("Silent", "Held", "NotJoined", "Ready")
_p, _b = placements.c, bindings.c
_FLEET = select(members.c.id, members.c.name, *PRESENCE).join_from(members, leases)


@dataclass(frozen=True)
class Ranking(Generic[_Item]):
    shown: Slice[_Item]
    states: dict[str, int]
    """How many are in each state before any filter, the most urgent first."""


@dataclass(frozen=True)
class PlacementLine:
    id: int
    name: str
    status: StatusSummary


@dataclass(frozen=True)
class MemberLine:
    id: int
    name: str
    state: MemberState
    failure_count: int


@dataclass(frozen=True)
class Grid:
    placements: Ranking[PlacementLine]
    members: Ranking[MemberLine]
    cells: dict[tuple[int, int], BindingState]
    """By the ids of the placement and the member."""


@dataclass(frozen=True)
class Hold:
    paused: str | None
    member_count: int


def health_grid(txn: Txn, rows: Span, columns: Span, *, name: str = "", phase: str = "", member: str = "") -> Grid:
    lines = _rank_placements(txn, rows, name, phase)
    placement_ids = [line.id for line in lines.shown.items]
    heads = rank_members(txn, columns, member, placement_ids=placement_ids)
    shown = _b.placement_id.in_(placement_ids), _b.member_id.in_([head.id for head in heads.shown.items])
    cutoff = silence_cutoff(txn)
    cells = {
        (row.placement_id, row.member_id): Standing.of(row, cutoff).state for row in txn.all(BINDINGS.where(*shown))
    }
    return Grid(lines, heads, cells)


def _rank_placements(txn: Txn, span: Span, name: str, phase: str) -> Ranking[PlacementLine]:
    every = txn.all(select(STORED_PHASE, _p.name, _p.id))
    part = name.strip().lower()
    wanted = [(_PHASES.index(its), called, id) for its, called, id in every if part in called and phase in ("", its)]
    page = span.of(sorted(wanted))
    ids = [id for _, _, id in page.items]
    rows = {row.id: row for row in txn.all(select(placements).where(_p.id.in_(ids)))}
    lines = [PlacementLine(id, rows[id].name, stored_summary(txn, rows[id])) for id in ids]
    return Ranking(page.holding(lines), _tally([row[0] for row in every], _PHASES))


def rank_members(
    txn: Txn, span: Span, search: str = "", state: str = "", *, placement_ids: Sequence[int] | None = None
) -> Ranking[MemberLine]:
    """`search` is part of a name, or a label selector.

    With `placement_ids`, only their failures count, and the members that hold none of them come last.
    """
    found = failing(Filter())
    counted = select(found.c.member_id, func.count()).group_by(found.c.member_id)
    holders = None
    if placement_ids is not None:
        counted = counted.where(found.c.placement_id.in_(placement_ids))
        holders = set(txn.scalars(select(_b.member_id).where(_b.placement_id.in_(placement_ids)).distinct()))
    failures, cutoff = dict(txn.all(counted)), silence_cutoff(txn)
    every = [
        MemberLine(row.id, row.name, member_state(row, cutoff), failures.get(row.id, 0)) for row in txn.all(_FLEET)
    ]

    def urgency(line: MemberLine) -> tuple[bool, bool, int, str]:
        idle = holders is not None and line.id not in holders
        return idle, not line.failure_count, _PRESENCES.index(line.state), line.name

    wanted = [line for line in _search(txn, every, search.strip()) if state in ("", line.state)]
    return Ranking(span.of(sorted(wanted, key=urgency)), _tally([line.state for line in every], _PRESENCES))


def _search(txn: Txn, lines: list[MemberLine], text: str) -> list[MemberLine]:
    if not re.search(r"[=!(,]", text):
        return [line for line in lines if text.lower() in line.name]
    selector = LabelSelector.parse(text)
    matching = {id for id, labels in txn.all(select(members.c.id, members.c.labels)) if selector.matches(labels)}
    return [line for line in lines if line.id in matching]


def rank_placement_bindings(txn: Txn, name: str, span: Span, search: str = "", state: str = "") -> Ranking[Binding]:
    placement = find_placement(txn, name)
    standings = load_standings(txn, placement.id, silence_cutoff(txn))
    page, states = _rank_standings(standings, "member", span, search, state)
    return Ranking(
        page.holding([binding_view(each, name, placement.observed_generation) for each in page.items]), states
    )


def rank_member_bindings(txn: Txn, name: str, span: Span, search: str = "", state: str = "") -> Ranking[Binding]:
    query = BINDINGS.join(placements).add_columns(_p.name.label("placement"), _p.observed_generation.label("planned"))
    rows: Sequence[Record] = txn.all(query.where(_b.member_id == find_member(txn, name).id))
    standings = [Standing.of(row, silence_cutoff(txn)) for row in rows]
    page, states = _rank_standings(standings, "placement", span, search, state)
    return Ranking(
        page.holding([binding_view(each, each.row.placement, each.row.planned) for each in page.items]), states
    )


def _rank_standings(
    standings: Sequence[Standing], named_by: str, span: Span, search: str, state: str
) -> tuple[Slice[Standing], dict[str, int]]:
    part = search.strip().lower()
    wanted = [each for each in standings if part in getattr(each.row, named_by) and state in ("", each.state)]
    wanted.sort(key=lambda each: (URGENCY.index(each.state), getattr(each.row, named_by)))
    return span.of(wanted), _tally([each.state for each in standings], URGENCY)


def _tally(states: Sequence[str], order: Sequence[str]) -> dict[str, int]:
    counts = Counter(states)
    return {state: counts[state] for state in order if counts[state]}


def failure_totals(txn: Txn) -> tuple[int, int]:
    """How many failures there are, and how many causes."""
    found = failing(Filter())
    counts = txn.scalars(select(func.count(found.c.id)).group_by(found.c.failure_group))
    return sum(counts), len(counts)


def current_hold(txn: Txn) -> Hold | None:
    held = select(func.count()).where(members.c.held.is_not(None)).scalar_subquery()
    paused, member_count = txn.first(select(hub_state.c.paused, held))
    return Hold(paused, member_count) if paused or member_count else None
