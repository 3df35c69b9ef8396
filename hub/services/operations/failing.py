"""Everything that is failing now, one row each: placed resources, and bindings that fail as a whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, Subquery, func, literal, select, union_all

from fleet_api.base import Page
from fleet_api.models.operations import Failure
from fleet_api.models.resources import Condition, FailedPlacement
from fleet_api.reasons import Reason
from hub.services.members.presence import find_member
from hub.services.paging import Window, page_by
from hub.services.placements.bindings import condition
from hub.services.placements.lookup import find_placement
from hub.store.keys import identity_of
from hub.store.schema import bindings, members, placements, resources
from hub.store.transaction import Record, Txn

_b, _r = bindings.c, resources.c


@dataclass(frozen=True)
class Filter:
    placement: str | None = None
    member: str | None = None
    reason: str | None = None
    kind: str | None = None
    group: str | None = None


def failing(wanted: Filter) -> Subquery:
    """A binding's failure has the negative of the binding's id, so that ids are unique."""
    of_resources = select(
        *(_r.id, _r.binding_id, _r.placement_id, _r.member_id, _r.failure_group),
        *(_r.reason, _r.kind, _r.failing_since, _r.failing_revision),
    )
    of_renders = select(
        *(-_b.id, _b.id, _b.placement_id, _b.member_id, _b.failure_group),
        *(func.coalesce(_b.failure_reason, Reason.OVERRIDE_FAILED.value), literal("Placement")),
        *(_b.failing_since, _b.revision),
    )
    every = union_all(
        of_resources.where(_r.failure_group.is_not(None)),
        of_renders.where(_b.failure_group.is_not(None)),
    ).subquery()
    query = select(every)
    for table, column, name in (
        (placements, every.c.placement_id, wanted.placement),
        (members, every.c.member_id, wanted.member),
    ):
        if name is not None:
            query = query.where(column == select(table.c.id).where(table.c.name == name).scalar_subquery())
    for column, value in ((every.c.reason, wanted.reason), (every.c.kind, wanted.kind)):
        if value is not None:
            query = query.where(func.lower(column) == value.lower())
    if wanted.group is not None:
        query = query.where(every.c.failure_group == wanted.group)
    return query.subquery()


def require_known(txn: Txn, wanted: Filter) -> None:
    """A mistyped name must not read as "no failures"."""
    if wanted.placement is not None:
        find_placement(txn, wanted.placement)
    if wanted.member is not None:
        find_member(txn, wanted.member)


def in_detail(found: Subquery) -> Select[*tuple[Any, ...]]:
    """The rows that `failure_view` reads."""
    names = members.c.name.label("member"), placements.c.name.label("placement"), placements.c.observed_generation
    return select(found, *names, _r.key, _r.version, _r.state, _b.render_error).select_from(
        found.join(bindings, _b.id == found.c.binding_id)
        .join(members, members.c.id == found.c.member_id)
        .join(placements, placements.c.id == found.c.placement_id)
        .outerjoin(resources, _r.id == found.c.id)
    )


def failure_view(row: Record) -> Failure:
    where = {"cluster_name": row.member, "placement": row.placement}
    if row.key is None:
        type = "Overridden" if row.reason == Reason.OVERRIDE_FAILED else "WorkSynchronized"
        cause = condition(type, "False", row.reason, row.render_error, row.observed_generation, row.failing_since)
        return Failure(**where, group="fleethub", version="v1", kind="Placement", name=row.placement, condition=cause)
    cause = Condition.model_validate(next(each for each in row.state["conditions"] if each["reason"] == row.reason))
    return Failure(**where, **identity_of(row.key)._asdict(), version=row.version, resource_id=row.id, condition=cause)


def first_failures(txn: Txn, placement: str, limit: int) -> list[FailedPlacement]:
    rows = txn.all(in_detail(failing(Filter(placement))).order_by(members.c.name, _r.key.nulls_first()).limit(limit))
    return [FailedPlacement.model_validate(dict(failure_view(row))) for row in rows]


def list_failures(txn: Txn, wanted: Filter, window: Window) -> Page[Failure]:
    require_known(txn, wanted)
    found = failing(wanted)
    page, cursor = page_by(txn, select(found.c.id), found.c.id, window)
    rows = txn.all(in_detail(found).where(found.c.id.in_([row.id for row in page])).order_by(found.c.id))
    return Page[Failure](items=[failure_view(row) for row in rows], next=cursor)
