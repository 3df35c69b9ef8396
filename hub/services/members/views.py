"""Members as the API shows them."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import func, select

from fleet_api.base import Page
from fleet_api.models.members import Member
from fleet_api.models.resources import Condition
from fleet_api.spec.selectors import LabelSelector
from hub.services.members.presence import (
    PRESENCE,
    absence_reason,
    describe_absence,
    find_member,
    member_state,
    silence_cutoff,
)
from hub.services.paging import Window, page_by
from hub.store.schema import bindings, leases, members
from hub.store.transaction import Record, Txn

_PLACEMENT_COUNT = select(func.count()).where(bindings.c.member_id == members.c.id).scalar_subquery()
_MEMBERS = select(members, *PRESENCE, _PLACEMENT_COUNT.label("placement_count")).join_from(members, leases)


def get_member(txn: Txn, name: str) -> Member:
    return _view(txn, txn.first(_MEMBERS.where(members.c.id == find_member(txn, name).id)))


def members_by_id(txn: Txn, ids: Sequence[int]) -> dict[int, Member]:
    return {row.id: _view(txn, row) for row in txn.all(_MEMBERS.where(members.c.id.in_(ids)))}


def list_members(txn: Txn, window: Window, selector: LabelSelector | None = None) -> Page[Member]:
    query = _MEMBERS
    if selector:
        labelled = txn.all(select(members.c.id, members.c.labels))
        query = query.where(members.c.id.in_([id for id, labels in labelled if selector.matches(labels)]))
    rows, cursor = page_by(txn, query, members.c.name, window)
    return Page[Member](items=[_view(txn, row) for row in rows], next=cursor)


def _view(txn: Txn, row: Record) -> Member:
    state = member_state(row, silence_cutoff(txn))
    message = describe_absence(state, row)
    ready = Condition(
        type="Ready",
        status="True" if state == "Ready" else "Unknown",
        reason="Ready" if state == "Ready" else absence_reason(state, row),
        message=message,
        last_transition_time=row.last_seen_at if state == "Silent" else row.created_at,
    )
    return Member.model_validate({**row._mapping, "state": state, "message": message, "conditions": [ready]})
