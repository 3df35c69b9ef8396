"""Whether a member's agent is there, and whether it may act."""

from __future__ import annotations

from typing import Literal

from sqlalchemy import bindparam, func, select

from fleet_api.reasons import Reason
from hub.errors import NotFoundError
from hub.store.schema import hub_state, leases, members
from hub.store.transaction import Record, Txn

MemberState = Literal["NotJoined", "Ready", "Silent", "Held"]
# What `member_state` reads, from `members` joined to `leases`.
PRESENCE = (
    leases.c.last_seen_at,
    leases.c.silent,
    leases.c.outage,
    func.coalesce(select(hub_state.c.paused).scalar_subquery(), members.c.held).label("hold"),
)
_LOCK = select(members).where(members.c.id == bindparam("member_id")).with_for_update(key_share=True)


def member_state(row: Record, heard_since: float = 0) -> MemberState:
    """The sweep marks members silent, and the tasks go by that mark. Readers also give `heard_since`."""
    if row.last_seen_at is None:
        return "NotJoined"
    if row.silent or row.last_seen_at < heard_since:
        return "Silent"
    return "Held" if row.hold else "Ready"


def silence_cutoff(txn: Txn) -> float:
    return txn.now - txn.lease_seconds


def describe_absence(state: MemberState, row: Record) -> str:
    if row.outage:
        return f"Its state is unknown, since its agent cannot use the API server: {row.outage}"
    return {
        "NotJoined": "Its agent has not called the hub yet. Start one with the member's token.",
        "Silent": "Its agent has stopped calling the hub. Check the agent, its API server and its path to the hub.",
        "Held": f"{row.hold} See fleethub delivery status.",
        "Ready": "",
    }[state]


def absence_reason(state: MemberState, row: Record) -> str:
    return Reason.MEMBER_API_UNAVAILABLE.value if row.outage else f"Member{state}"


def lock_member(txn: Txn, member_id: int) -> Record:
    """Whoever changes a member's placed resources holds this lock. None if the member is gone."""
    return txn.first(_LOCK, member_id=member_id)


def find_member(txn: Txn, name: str, *, lock: bool = False) -> Record:
    query = select(members).where(members.c.name == name)
    row = txn.first(query.with_for_update(key_share=True) if lock else query)
    if row is None:
        raise NotFoundError(f"There is no member named {name}. See fleethub member list.")
    return row


def announce(txn: Txn, member: Record) -> int:
    """Tell the member's agent that there is news, and return the cursor to file it under. Needs the member's lock."""
    cursor: int = member.cursor + 1
    txn.update(members, {member.id: {"cursor": cursor}})
    txn.wake(member.id)
    return cursor
