"""Publishing a binding's work to its agent."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, select, update

from fleet_api.reasons import Reason
from hub.services.agents.tally import tally
from hub.services.members.presence import announce
from hub.store.schema import bindings, resources
from hub.store.transaction import Record, Txn, Values, update_by_id

# A placed resource of which nothing is known until its agent reports.
UNREPORTED = {
    "pending": True,
    "applied": False,
    "available": False,
    "untrackable": False,
    "note": None,
    "reason": None,
    "failure_group": None,
    "failing_since": None,
    "failing_revision": None,
}
NO_BINDING_FAILURE = {"render_error": None, "failure_reason": None, "failure_group": None, "failing_since": None}
# Raised in SQL, since some who raise it hold the placement's lock and others the member's.
_RAISE_INTENT = update_by_id(bindings).values(intent=bindings.c.intent + bindparam("rise"))


def save_intents(txn: Txn, changes: Mapping[int, Values], to_render: Mapping[int, int]) -> None:
    """Save the changes. `to_render` maps the bindings whose work they alter to their members."""
    rows = {id: {**columns, "rise": int(id in to_render)} for id, columns in changes.items()}
    txn.update(bindings, rows, _RAISE_INTENT)
    txn.request("member", to_render.values())


def binding_failure(txn: Txn, binding: Record, reason: Reason, message: str, cause: str) -> Values:
    """The columns for a failure of the whole binding, as opposed to one of its resources."""
    group = failure_group(reason, cause)
    return {
        "render_error": message.replace("\x00", "\N{REPLACEMENT CHARACTER}"),
        "failure_reason": reason.value,
        "failure_group": group,
        "failing_since": binding.failing_since if group == binding.failure_group else txn.now,
    }


def failure_group(reason: str, cause: str) -> str:
    return hashlib.sha256(f"{reason}\n{cause}".encode()).hexdigest()[:10]


def publish(txn: Txn, member: Record, changes: Mapping[int, Values], quiet: Mapping[int, Values] | None = None) -> None:
    """Give these bindings a new generation, with any other column changes, and wake the agent.

    The `quiet` changes are saved with them but are no news. Needs the member's lock.
    """
    saved: dict[int, Values] = dict(quiet or {})
    if changes:
        fresh: dict[str, Any] = {"cursor": announce(txn, member), "applied_since": None, "available_since": None}
        for id, columns in changes.items():
            generation = columns.get("generation") or txn.scalar(
                select(bindings.c.generation + 1).where(bindings.c.id == id)
            )
            saved[id] = {**saved.get(id, {}), **columns, **tally(txn, id), **fresh, "generation": generation}
    txn.update(bindings, saved)


def ask_again(txn: Txn, member_id: int) -> None:
    """Drop what the member's agent has reported, and send it all its work anew."""
    txn.execute(update(resources).where(resources.c.member_id == member_id).values(UNREPORTED))
    given = bindings.c.member_id == member_id, bindings.c.revision.is_not(None)
    txn.execute(update(bindings).where(*given).values(intent=bindings.c.intent + 1))
    txn.request("member", [member_id], replan=True)
