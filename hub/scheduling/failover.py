"""When a silent member is given up on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fleet_api.spec.policy import Failover
from hub.scheduling.candidate import Candidate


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
        """A hub that hears from only a minority is more likely to be cut off than they are to be down."""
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
