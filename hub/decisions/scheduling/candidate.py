"""A member as the scheduler sees it, and when a failover stops waiting for a silent one."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fleet_api.protocol import AVAILABLE_CPU, AVAILABLE_MEMORY
from fleet_api.quantity import parse_quantity
from fleet_api.spec.policy import Failover, Taint


class Doubt(NamedTuple):
    """A member may have a lost hub's copy, under names that only a render of the charts would show."""

    inputs: str
    """A digest of that render's inputs."""
    error: str | None
    """Why it has failed. None if it has yet to be tried."""


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    labels: Mapping[str, str]
    taints: Sequence[Taint] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    state: Literal["NotJoined", "Ready", "Silent"] = "Ready"
    silent_seconds: float = 0
    cordoned: bool = False
    draining: bool = False
    evicted: bool = False
    """Someone has taken this placement off it."""
    load: int = 0
    """How many other placements have selected this member."""
    reserved_cpu: float = 0
    """Cores just placed here, which the member's properties do not reflect yet."""
    reserved_memory: float = 0
    inherited_share: float = 0
    """How much of the placement it runs already, from a hub that was lost. At 1 it has every object."""
    awaits_rebuild: bool = False
    """The copy that this member lacks may be on one that has yet to come back after a lost hub, or is in doubt."""
    doubt: Doubt | None = None

    def quantity(self, name: str) -> float | None:
        """A property's value, less what is reserved; None if the member does not report it."""
        text = self.properties.get(name)
        if text is None:
            return None
        value = float(parse_quantity(text))
        reserved = self.reserved_cpu if name == AVAILABLE_CPU else self.reserved_memory * (name == AVAILABLE_MEMORY)
        # Quantities stop at nine decimals; rounding there keeps 1.1 - 0.1 equal to 1.
        return max(0.0, round(value - reserved, 9)) if reserved else value


def tie_break(seed: str, member: str) -> bytes:
    """An order of members that is the same in every process, and different for each seed."""
    return hashlib.blake2b(f"{seed}\0{member}".encode(), digest_size=8).digest()


@dataclass(frozen=True, slots=True)
class FleetSilence:
    """The silence in the fleet, as one placement's failover setting sees it."""

    failover: Failover | None
    silent: int
    joined: int

    @classmethod
    def of(cls, failover: Failover | None, fleet: Iterable[Candidate]) -> FleetSilence:
        states = Counter(member.state for member in fleet)
        return cls(failover, states["Silent"], states["Silent"] + states["Ready"])

    @property
    def widespread(self) -> bool:
        """Whether most members are silent. Then it is likelier that the hub is cut off than that they are down."""
        return self.silent * 2 > self.joined

    def seconds_left(self, member: Candidate) -> float | None:
        """How much longer a silent member is waited for; None if it is not silent, or is waited for without end."""
        if self.failover is None or member.state != "Silent":
            return None
        return max(0.0, self.failover.after_seconds - member.silent_seconds)

    def overdue(self, member: Candidate) -> bool:
        return self.seconds_left(member) == 0

    def gives_up_on(self, member: Candidate) -> bool:
        return not self.widespread and self.overdue(member)
