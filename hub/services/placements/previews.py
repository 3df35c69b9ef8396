"""Server previews: asking each member's agent to dry-run a draft, and gathering the answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import orjson
from sqlalchemy import delete, insert, select

from fleet_api.models.operations import DryRun, DryRunFailure
from fleet_api.models.resources import Takeover
from fleet_api.reasons import known_reason
from hub.services.access.caller import Caller
from hub.services.members.presence import PRESENCE, announce, member_state, silence_cutoff
from hub.services.placements.diff import Forecast
from hub.services.placements.draft import Draft
from hub.store import blobs
from hub.store.schema import leases, members, previews
from hub.store.transaction import Txn, chunks


def ask(txn: Txn, caller: Caller, name: str, draft: Draft, forecast: Forecast, timeout: float) -> dict[str, int | None]:
    """Each member's preview id; None for one whose agent is not there to ask."""
    requests: dict[str, str] = {}
    for names, work in forecast.works:
        preview = {
            "placement": name,
            "strategy": draft.spec.strategy.apply_strategy.to_json(),
            "namespacedOnly": caller.scope.namespaces is not None,
            "manifests": [orjson.Fragment(forecast.contents[entry.digest]) for entry in work.entries.values()],
        }
        requests |= dict.fromkeys(names, blobs.put_value(txn, preview))
    asked: dict[str, int | None] = dict.fromkeys(requests)
    query = select(members.c.id, members.c.name, members.c.cursor, *PRESENCE).join_from(members, leases)
    for names in chunks(requests):
        wanted = query.where(members.c.name.in_(names)).order_by(members.c.id)
        for member in txn.all(wanted.with_for_update(key_share=True, of=members)):
            if member_state(member, silence_cutoff(txn)) == "Ready":
                row = {"member_id": member.id, "request": requests[member.name], "expires_at": txn.now + timeout}
                added = insert(previews).values(**row, cursor=announce(txn, member))
                asked[member.name] = txn.scalar(added.returning(previews.c.id))
    return asked


def unanswered(txn: Txn, asked: Mapping[str, int | None]) -> bool:
    waiting = select(previews.c.id).where(previews.c.failures.is_(None)).limit(1)
    return any(txn.first(waiting.where(previews.c.id.in_(ids))) for ids in chunks(filter(None, asked.values())))


def take_answers(txn: Txn, asked: Mapping[str, int | None]) -> list[DryRun]:
    answers: dict[int | None, Any] = {}
    unchecked: dict[int | None, int] = {}
    takeovers: dict[int | None, list[Takeover]] = {}
    for ids in chunks(filter(None, asked.values())):
        taken = (
            delete(previews)
            .where(previews.c.id.in_(ids))
            .returning(*previews.c["id", "failures", "unchecked", "takeovers"])
        )
        for row in txn.all(taken):
            answers[row.id], unchecked[row.id] = row.failures, row.unchecked
            takeovers[row.id] = [Takeover.model_validate(each) for each in row.takeovers or ()]
    return [
        DryRun(
            cluster_name=member,
            answered=answers.get(id) is not None,
            unchecked_count=unchecked.get(id, 0),
            takeovers=takeovers.get(id, []),
            failures=[
                DryRunFailure(**failure, remedy=known_reason(failure["reason"]).remedy)
                for failure in answers.get(id) or []
            ],
        )
        for member, id in sorted(asked.items())
    ]
