"""`describe` and `logs`: questions about one placed resource, which its member's agent answers."""

from __future__ import annotations

import asyncio
from typing import Literal

from sqlalchemy import select

from fleet_api.identity import Identity
from fleet_api.member_requests import Inspection, InspectionResult, LogOptions
from fleet_api.models.troubleshooting import Description, Findings, Logs
from fleet_api.steps import events_in
from hub.errors import ConflictError, NotFoundError
from hub.features.access.control import require_control
from hub.features.members.requests import WAITING_THREADS, ask_one
from hub.principal import Principal
from hub.store.database import Database
from hub.store.evidence import inspection_of
from hub.store.member_messages import MessageMasker, message_maskers
from hub.store.members import MemberLease, presence_now
from hub.store.placements import find_placement
from hub.store.schema import EventRow, MemberRow, PlacementRow, ResourceRow
from hub.store.transaction import Txn

ANSWER_SECONDS = 8
_FOLLOW_RECORD_SECONDS = 300


async def describe(database: Database, principal: Principal, name: str, id: int) -> Description:
    def ask() -> Description:
        member, asked, masker = database.read(_target, principal, name, id, "Describe")
        found = masker.findings(_ask(database, "Describe", member, asked))
        return Description(**{**dict(asked), **dict(found)}, placement=name, cluster_name=member)

    return await asyncio.wrap_future(WAITING_THREADS.submit(ask))


async def read_logs(database: Database, principal: Principal, name: str, id: int, options: LogOptions) -> Logs:
    def ask() -> Logs:
        member, asked, masker = database.read(_target, principal, name, id, "Logs")
        found = masker.findings(_ask(database, "Logs", member, asked.model_copy(update=dict(options))))
        what = f"Read the logs of {asked.identity}."
        database.write(record_read, principal, name, member, what, following=bool(options.after))
        return Logs(**dict(asked), placement=name, cluster_name=member, logs=found.logs, notes=found.notes)

    return await asyncio.wrap_future(WAITING_THREADS.submit(ask))


def require_log_access(txn: Txn, principal: Principal, placement: PlacementRow, member: str, namespace: str) -> None:
    """Refuse a caller who may not change the placement, because a log can contain Secret values.

    The placement may have left this member or namespace, so the caller's limits are checked against those too.
    """
    require_control(txn, principal, placement)
    principal.require_members([member])
    principal.require_namespaces([namespace])


def record_read(txn: Txn, principal: Principal, name: str, member: str, what: str, *, following: bool = False) -> None:
    """Log an event for a read of logs. A caller who follows them asks every second, and is logged less often."""
    same = EventRow.placement == name, EventRow.member == member, EventRow.actor == principal.name
    recent = select(EventRow.id).where(
        *same, EventRow.message == what, EventRow.time > txn.now - _FOLLOW_RECORD_SECONDS
    )
    if not following or txn.scalar(recent.limit(1)) is None:
        txn.log("LogsRead", what, actor=principal.name, placement=name, member=member)


def _target(txn: Txn, principal: Principal, name: str, id: int, kind: str) -> tuple[str, Inspection, MessageMasker]:
    placement = find_placement(txn, name)
    row = txn.row(ResourceRow.query().where(ResourceRow.placement_id == placement.id, ResourceRow.id == id))
    if row is None:
        raise NotFoundError(f"{name} has no resource {id}. See fleethub resources {name}.")
    member = txn.one(MemberLease.query().where(MemberRow.id == row.member_id))
    if kind == "Logs":
        require_log_access(txn, principal, placement, member.name, row.namespace)
    if (presence := presence_now(txn, member)).reason:
        raise ConflictError(f"{member.name} cannot be asked. {presence.message}")
    if not events_in(row.key) and not (row.uid and row.claims and not row.blocked_by):
        raise ConflictError(f"{member.name}: {name} has not placed {Identity.parse(row.key)} there.")
    return member.name, inspection_of(txn, row), message_maskers(txn, [row])[row.id]


def _ask(database: Database, kind: Literal["Describe", "Logs"], member: str, asked: Inspection) -> Findings:
    if not (body := ask_one(database, kind, member, asked, ANSWER_SECONDS)):
        raise ConflictError(
            f"{member} did not answer in {ANSWER_SECONDS} s. Check its agent, its API server and its path to the hub."
        )
    answer = InspectionResult.model_validate_json(body)
    if answer.refusal:
        raise ConflictError(f"{member}: {answer.refusal}")
    return answer.findings
