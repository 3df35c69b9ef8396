"""Whether the hub can see a member."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from fleet_api.models.members import MemberState
from fleet_api.models.resources import Condition, Status
from fleet_api.reasons import Reason

_MESSAGES: dict[MemberState, str] = {
    "NotJoined": "Its agent has not called the hub yet. Start one with the member's token.",
    "Silent": "Its agent has stopped calling the hub. Check the agent, its API server and its path to the hub.",
}
MEMBER_STATES_BY_URGENCY: tuple[MemberState, ...] = ("Silent", "Held", "NotJoined", "Ready")


class LeaseFacts(Protocol):
    @property
    def last_seen_at(self) -> float | None: ...
    @property
    def silent(self) -> bool: ...
    @property
    def outage(self) -> str | None: ...
    @property
    def hold(self) -> str | None: ...


class Presence(NamedTuple):
    state: MemberState
    reason: str | None = None
    """Why the hub cannot see the member. None if it can."""
    message: str = ""


READY = Presence("Ready")


def presence(lease: LeaseFacts, heard_since: float = 0) -> Presence:
    """A member's state, from its lease.

    The sweep marks members silent, and the tasks go by that mark. A request need not wait for the sweep: it passes
    `heard_since`, and a member that was last seen before then is silent too.
    """
    state: MemberState
    if lease.last_seen_at is None:
        state = "NotJoined"
    elif lease.silent or lease.last_seen_at < heard_since:
        state = "Silent"
    else:
        return Presence("Held", "MemberHeld", f"{lease.hold} See fleethub delivery status.") if lease.hold else READY
    if lease.outage:
        message = f"Its state is unknown, since its agent cannot use the API server: {lease.outage}"
        return Presence(state, Reason.MEMBER_API_UNAVAILABLE.value, message)
    return Presence(state, f"Member{state}", _MESSAGES[state])


def condition(type: str, status: Status, reason: str, message: str, generation: int, since: float) -> Condition:
    at = datetime.fromtimestamp(since, UTC)
    return Condition(
        type=type,
        status=status,
        reason=reason,
        message=message,
        observed_generation=generation,
        last_transition_time=at,
    )
