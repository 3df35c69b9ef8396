"""Failures grouped by cause across the fleet, and trying them again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from sqlalchemy import ColumnElement, Text, cast, func, select, tuple_

from fleet_api.base import Page
from fleet_api.models.operations import Change, FailureGroup, RetryRequest, RetryResult
from fleet_api.reasons import known_reason
from fleet_api.wording import count
from hub.errors import NotFoundError
from hub.services.access.caller import Caller
from hub.services.agents.work import save_intents
from hub.services.operations.failing import Filter, failing, failure_view, in_detail, require_known
from hub.services.paging import Window
from hub.services.placements.lookup import find_placement, has_control, require_control
from hub.store.schema import bindings, members, placements, revisions
from hub.store.transaction import Record, Txn, chunks

_NAMED = 10


def list_groups(txn: Txn, wanted: Filter, window: Window) -> Page[FailureGroup]:
    """The largest first. The cursor is an offset."""
    require_known(txn, wanted)
    found = failing(wanted)
    group, offset = found.c.failure_group, max(window.number, 0)
    sums = select(group, func.count().label("total"), func.min(found.c.failing_since), func.min(found.c.id))
    heads = txn.all(sums.group_by(group).order_by(func.count().desc(), group).offset(offset).limit(window.limit + 1))
    cursor = str(offset + window.limit) if len(heads) > window.limit else None
    heads = heads[: window.limit]
    if not heads:
        return Page[FailureGroup](items=[])

    spread: dict[str, tuple[set[int], set[int], set[str]]] = defaultdict(lambda: (set(), set(), set()))
    split = group, found.c.placement_id, found.c.kind
    parts = select(*split, _joined(found.c.member_id)).group_by(*split)
    for id, placement, kind, joined in txn.all(parts.where(group.in_([head[0] for head in heads]))):
        spread[id][0].update(_split(joined))
        spread[id][1].add(placement)
        spread[id][2].add(kind)
    samples = {row.id: row for row in txn.all(in_detail(found).where(found.c.id.in_([head[3] for head in heads])))}
    changes = _changes(txn, samples.values())
    fleet = {row.id: row for row in txn.all(select(*members.c["id", "name", "labels", "kubernetes_version"]))}
    traits = cache(lambda id: _traits(fleet[id]))
    names = dict(txn.all(select(placements.c.id, placements.c.name)))
    # With one member singled out, the others are not known to be well.
    compared = {id: [] if wanted.member else sorted(each[1])[:_NAMED] for id, each in spread.items()}
    tried = _tried_on(txn, {placement for some in compared.values() for placement in some})

    items = []
    for id, total, since, sample_id in heads:
        member_ids, placement_ids, kinds = spread[id]
        row = samples[sample_id]
        sample, reason = failure_view(row), known_reason(row.reason)
        spared = {member for each in compared[id] for member in tried.get(each, ())} - member_ids
        items.append(
            FailureGroup(
                id=id,
                reason=row.reason,
                message=sample.condition.message,
                remedy=reason.remedy,
                permanent=reason.permanent,
                count=total,
                member_count=len(member_ids),
                members=sorted(fleet[each].name for each in member_ids)[:_NAMED],
                placement_count=len(placement_ids),
                placements=sorted(names[each] for each in placement_ids)[:_NAMED],
                kinds=sorted(kinds)[:_NAMED],
                since=since,
                sample=sample,
                change=changes.get((row.placement_id, row.failing_revision)),
                distinguished_by=_set_apart(map(traits, member_ids), map(traits, spared)) if spared else [],
            )
        )
    return Page[FailureGroup](items=items, next=cursor)


def _joined(ids: ColumnElement[int]) -> ColumnElement[str]:
    """A group's ids as one value, which is much quicker to fetch than a row for each."""
    return func.aggregate_strings(cast(ids, Text), ",")


def _split(joined: str) -> list[int]:
    return list(map(int, joined.split(",")))


def _tried_on(txn: Txn, placement_ids: Collection[int]) -> dict[int, list[int]]:
    """For each placement, the members that have reported on its latest revision."""
    b = bindings.c
    reported = b.revision == placements.c.revision, b.observed_generation == b.generation, b.generation > 0
    query = select(b.placement_id, _joined(b.member_id)).join_from(bindings, placements).group_by(b.placement_id)
    rows = (row for some in chunks(placement_ids) for row in txn.all(query.where(b.placement_id.in_(some), *reported)))
    return {id: _split(member_ids) for id, member_ids in rows}


def _changes(txn: Txn, samples: Collection[Record]) -> dict[tuple[int, int], Change]:
    r = revisions.c
    wanted = tuple_(r.placement_id, r.number).in_({(row.placement_id, row.failing_revision) for row in samples})
    query = select(r.placement_id, r.number, r.author, r.created_at, placements.c.name).join_from(revisions, placements)
    return {
        (id, number): Change(placement=name, revision=number, author=author, created_at=created_at)
        for id, number, author, created_at, name in txn.all(query.where(wanted))
    }


def _traits(member: Record) -> set[str]:
    traits = {f"{key}={value}" for key, value in member.labels.items()}
    if member.kubernetes_version:
        traits.add(f"Kubernetes {'.'.join(member.kubernetes_version.split('.')[:2])}")
    return traits


def _set_apart(failed: Iterable[set[str]], spared: Iterable[set[str]]) -> list[str]:
    """The traits that every failing member has and no spared one does."""
    return sorted(set.intersection(*failed).difference(*spared))[:5]


def retry(txn: Txn, caller: Caller, request: RetryRequest) -> RetryResult:
    """Without a placement's name, those beyond the caller's scope are left alone."""
    caller.require("deployer")
    wanted = Filter(placement=request.placement, member=request.member, group=request.group)
    require_known(txn, wanted)
    if request.placement:
        require_control(txn, caller, find_placement(txn, request.placement))
    found = failing(wanted)
    by_placement = defaultdict(list)
    for placement_id, binding_id in txn.all(select(found.c.placement_id, found.c.binding_id).distinct()):
        by_placement[placement_id].append(binding_id)
    if request.group and not by_placement:
        raise NotFoundError(f"Nothing is failing in the group {request.group}. See fleethub failures.")
    retried = 0
    for id, binding_ids in sorted(by_placement.items()):
        placement = txn.first(select(placements).where(placements.c.id == id).with_for_update(key_share=True))
        if placement is None or not has_control(txn, caller, placement):
            continue
        for ids in chunks(binding_ids):
            rows = txn.all(select(*bindings.c["id", "member_id", "retry"]).where(bindings.c.id.in_(ids)))
            again = {row.id: {"retry": row.retry + 1, "given_at": txn.now} for row in rows}
            save_intents(txn, again, {row.id: row.member_id for row in rows})
        txn.request("placement", [id], urgent=False)
        txn.log(
            "Retried",
            f"Trying again on {count(len(binding_ids), 'member')}.",
            actor=caller.name,
            placement=placement.name,
        )
        retried += len(binding_ids)
    return RetryResult(binding_count=retried)
