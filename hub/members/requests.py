"""Asking members: a request waits in SQL until its agent answers, so any hub process can take either side."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from sqlalchemy import delete, select

from fleet_api.base import Model
from fleet_api.protocol import RequestKind
from hub.access.agents import find_agent
from hub.errors import NotFoundError
from hub.store import blobs
from hub.store.members import MemberLease, advance_cursors, presence_now
from hub.store.rows import Values
from hub.store.schema import MemberRow, RequestRow
from hub.store.transaction import Txn, chunks


class _Asked(MemberLease):
    cursor = MemberRow.cursor
    request_kinds = MemberRow.request_kinds


def ask(txn: Txn, kind: RequestKind, bodies: Mapping[str, str], timeout: float) -> dict[int, str]:
    """`bodies` has a blob's digest for each member. Returns the members by request id.

    A member is left out if its agent is not there, or does not serve this kind.
    """
    query = _Asked.query().order_by(MemberRow.id).with_for_update(key_share=True, of=MemberRow)
    rows = [row for names in chunks(bodies) for row in txn.rows(query.where(MemberRow.name.in_(names)))]
    able = [row for row in rows if presence_now(txn, row).state == "Ready" and kind in row.request_kinds]
    cursors = advance_cursors(txn, {row.id: row.cursor for row in able})
    asked = {}
    for row in able:
        what: Values = {RequestRow.kind: kind, RequestRow.body: bodies[row.name], RequestRow.member_id: row.id}
        when: Values = {RequestRow.cursor: cursors[row.id], RequestRow.expires_at: txn.now + timeout}
        asked[txn.add(RequestRow, {**what, **when}).id] = row.name
    return asked


def any_unanswered(txn: Txn, ids: Collection[int]) -> bool:
    waiting = select(RequestRow.id).where(RequestRow.answer.is_(None)).limit(1)
    return any(txn.scalar(waiting.where(RequestRow.id.in_(some))) for some in chunks(ids))


def take_answers(txn: Txn, asked: Mapping[int, str]) -> dict[str, bytes]:
    """End the requests. Returns the answers that have come, as JSON by member."""
    take = delete(RequestRow).returning(RequestRow.id, RequestRow.answer)
    taken = [row for ids in chunks(asked) for row in txn.tuples(take.where(RequestRow.id.in_(ids)))]
    contents = blobs.read(txn, (digest for _, digest in taken if digest))
    return {asked[id]: contents[digest] for id, digest in taken if digest}


def read_request(txn: Txn, token: str, id: int) -> bytes:
    request = _own_request(txn, token, id)
    if request is None:
        raise NotFoundError(f"This member has no request {id}. It may have timed out.")
    return blobs.read(txn, [request.body])[request.body]


def record_answer(txn: Txn, token: str, id: int, answer: Model) -> None:
    """It is stored encrypted, like a manifest. One that comes too late is dropped."""
    if _own_request(txn, token, id):
        txn.update(RequestRow, {id: {RequestRow.answer: blobs.put_value(txn, answer.to_json())}})


def _own_request(txn: Txn, token: str, id: int) -> RequestRow | None:
    return txn.row(RequestRow.query().where(RequestRow.id == id, RequestRow.member_id == find_agent(txn, token).id))
