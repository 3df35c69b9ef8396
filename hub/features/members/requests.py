"""Asking members: a request waits in SQL until its agent answers, so any hub process can take either side."""

from __future__ import annotations

import time
from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pydantic import JsonValue, ValidationError
from sqlalchemy import delete, insert, select

from fleet_api.base import Model, describe_invalid
from fleet_api.errors import InputError
from fleet_api.member_requests import ANSWERS, InspectionResult
from fleet_api.protocol import RequestKind
from hub.decisions.revisions.refs import canonical
from hub.errors import NotFoundError
from hub.features.access.agents import find_agent, find_agents
from hub.store import blobs
from hub.store.database import Database
from hub.store.evidence import keep_evidence
from hub.store.members import MemberLease, advance_cursors, presence_now
from hub.store.schema import MemberRow, RequestRow
from hub.store.sets import among
from hub.store.transaction import Txn, chunks

# Waiting for a member that has just gone away occupies one of these threads, and none that other requests need.
WAITING_THREADS = ThreadPoolExecutor(64, "asking")
# Many answers take a while to come, and are taken in a few large batches.
_PAUSE_PER_MEMBER, _LONGEST_PAUSE = 0.001, 0.2
_MOST_ERRORS_LISTED = 1000
_ADD = insert(RequestRow.__table__).returning(RequestRow.id, RequestRow.member_id)
_THESE = among(RequestRow.id, "ids")
_WITH_ANSWER = select(RequestRow.id).where(_THESE, RequestRow.answer.is_not(None))
_WITHOUT_ANSWER = select(RequestRow.id).where(_THESE, RequestRow.answer.is_(None)).limit(1)
_TAKE = delete(RequestRow.__table__).where(_THESE).returning(RequestRow.id, RequestRow.answer)
_ANSWERED = RequestRow.query().where(_THESE).order_by(RequestRow.id)


class Answer(NamedTuple):
    token: str
    request_id: int
    body: Mapping[str, JsonValue]


class _Asked(MemberLease):
    cursor = MemberRow.cursor


def ask(txn: Txn, kind: RequestKind, bodies: Mapping[str, str], timeout: float) -> dict[int, str]:
    """Store a request for each member in `bodies`, which has its blob's digest. Returns the members by request id.

    A member is left out unless it is Ready.
    """
    query = _Asked.query().order_by(MemberRow.id).with_for_update(key_share=True, of=MemberRow)
    rows = [row for names in chunks(bodies) for row in txn.rows(query.where(MemberRow.name.in_(names)))]
    able = [row for row in rows if presence_now(txn, row).state == "Ready"]
    cursors = advance_cursors(txn, {row.id: row.cursor for row in able})
    names, common = {row.id: row.name for row in able}, {"kind": kind, "expires_at": txn.now + timeout}
    added = [{**common, "member_id": id, "body": bodies[name], "cursor": cursors[id]} for id, name in names.items()]
    return {id: names[member_id] for id, member_id in txn.connection.execute(_ADD, added)} if added else {}


def ask_and_wait(
    database: Database, kind: RequestKind, bodies: Mapping[str, Model], timeout: float
) -> Generator[dict[str, bytes], None, None]:
    """Ask the members, and yield their new answers by member after each look, until the time is up. It blocks."""

    def ask_all(txn: Txn) -> dict[int, str]:
        digests = blobs.put(txn, [canonical(body.to_json()) for body in bodies.values()])
        return ask(txn, kind, dict(zip(bodies, digests, strict=True)), timeout)

    waiting, started = database.write(ask_all) if bodies else {}, time.monotonic()
    try:
        while waiting:
            late = (waited := time.monotonic() - started) > timeout
            time.sleep(min(0.005 + waited / 10 + len(waiting) * _PAUSE_PER_MEMBER, _LONGEST_PAUSE))
            answered = {id: waiting.pop(id) for id in database.read(_answered, waiting)}
            yield database.write(take_answers, answered) if answered else {}
            if late:
                return
    finally:
        if waiting:
            database.write(take_answers, waiting)


def ask_one(database: Database, kind: RequestKind, member: str, body: Model, timeout: float) -> bytes | None:
    """The member's answer, or None if it gives none in time. It blocks."""
    answers = [each[member] for each in ask_and_wait(database, kind, {member: body}, timeout) if each]
    return answers[0] if answers else None


def _answered(txn: Txn, ids: Collection[int]) -> list[int]:
    return list(txn.scalars(_WITH_ANSWER, ids=list(ids)))


def any_unanswered(txn: Txn, ids: Collection[int]) -> bool:
    return txn.scalar(_WITHOUT_ANSWER, ids=list(ids)) is not None


def take_answers(txn: Txn, asked: Mapping[int, str]) -> dict[str, bytes]:
    """End the requests. Returns the answers that have come, as JSON by member."""
    taken = txn.tuples(_TAKE, ids=list(asked))
    contents = blobs.read(txn, (digest for _, digest in taken if digest))
    return {asked[id]: contents[digest] for id, digest in taken if digest}


def read_request(txn: Txn, token: str, id: int) -> bytes:
    own = RequestRow.id == id, RequestRow.member_id == find_agent(txn, token).id
    body = txn.scalar(select(RequestRow.body).where(*own))
    if body is None:
        raise NotFoundError(f"This member has no request {id}. It may have timed out.")
    return blobs.read(txn, [body])[body]


def record_answers(txn: Txn, answers: Sequence[Answer], alone: bool) -> list[bool | None]:
    """Store a batch of answers, encrypted like manifests. The result for each is whether its request still waited.

    They come in batches because a new chart has the whole fleet answer a release search at once.
    """
    tokens = [answer.token for answer in answers]
    agents = {tokens[0]: find_agent(txn, tokens[0])} if alone else find_agents(txn, tokens)
    own = _ANSWERED.where(among(RequestRow.member_id, "members")).with_for_update(key_share=True, skip_locked=not alone)
    rows = txn.rows(own, ids=[answer.request_id for answer in answers], members=[each.id for each in agents.values()])
    kinds = {(row.member_id, row.id): row.kind for row in rows}
    results: list[bool | None] = []
    contents: dict[int, bytes] = {}
    for token, id, body in answers:
        kind = kinds.pop((agents[token].id, id), None) if token in agents else None
        if kind is None:
            results.append(False if alone else None)
            continue
        results.append(True)
        answer = _validated(kind, body)
        if kind == "Evidence" and isinstance(answer, InspectionResult):
            keep_evidence(txn, id, answer)
        else:
            contents[id] = canonical(answer.to_json())
    if contents:
        blobs.require_same_hub(txn)
        digests = zip(contents, blobs.put(txn, list(contents.values())), strict=True)
        txn.update_guarded(RequestRow, {id: {RequestRow.answer: digest} for id, digest in digests})
    return results


def _validated(kind: str, body: Mapping[str, JsonValue]) -> Model:
    try:
        return ANSWERS[kind].model_validate(body)
    except ValidationError as error:
        # Listing an error takes far more memory than the value that caused it.
        many = error.error_count() > _MOST_ERRORS_LISTED
        raise InputError("The answer is not valid." if many else describe_invalid(error.errors())) from None
