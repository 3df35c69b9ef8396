"""What a rollout is told, and what it decides. Times are seconds since the epoch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fleet_api.models.placements import RolloutStatus
from fleet_api.spec.strategy import DisruptionBudget, Strategy
from hub.rollout.restoring import Restoring


@dataclass(frozen=True, slots=True)
class Copy:
    """The placement on one member."""

    member: str
    labels: Mapping[str, str]
    selected: bool = True
    leaving: Literal["Policy", "Drain", "Failover"] | None = None
    """Why it is no longer selected."""
    revision: int | None = None
    """What it was given; None if nothing yet."""
    withdrawn: bool = False
    """Its tombstones are out. The copy goes when the agent confirms them."""
    given_at: float = 0
    health: Literal["InFlight", "Failed", "Available", "Silent"] = "InFlight"
    """For the revision given, from a fresh report only. Silent includes held and never joined."""
    available_since: float | None = None
    untrackable: bool = False
    """Some object's health cannot be read."""
    failure: str = ""
    """A line on what failed, or what it is waiting for."""
    waits_for: str | None = None
    """A dependsOn placement whose newest revision is not available on the member."""
    relabelled_to: str | None = None
    """Set if it has the revision, but its labels have since changed what overrides make of it: what they now read."""
    removal_held: bool = False
    """Taking objects from it needs a confirmation that has not come."""

    @property
    def placed(self) -> bool:
        return self.revision is not None and not self.withdrawn

    @property
    def available(self) -> bool:
        return self.placed and self.health == "Available"

    @property
    def silent(self) -> bool:
        return self.health == "Silent"

    @property
    def down(self) -> bool:
        """Known to be unavailable, unlike a silent copy, which may well be serving.

        A copy that is stuck cannot be told from one that is slow, so in flight counts.
        """
        return self.placed and self.health in ("InFlight", "Failed")


@dataclass(frozen=True, slots=True)
class Rollout:
    strategy: Strategy
    revision: int
    copies: Sequence[Copy]
    wanted: int
    """How many members the policy asks for. Percentages are of this."""
    now: float
    fulfilled: bool = True
    """The policy got the members that it asks for."""
    paused: bool = False
    proven: bool = False
    """The revision is on record as having been available on every selected member."""
    disruption_budget: DisruptionBudget | None = None
    approvals: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """When each of this revision's was given, by stage and "Before" or "After"."""
    last_good: int | None = None
    """The newest earlier revision that was fully available."""
    restores: int | None = None
    """If `revision` is a rollback, the revision that it went back to."""
    restoring: Restoring = field(default_factory=Restoring)
    memory: Mapping[str, Any] = field(default_factory=dict)
    """The last plan's."""
    name: str = "NAME"
    """The placement's, for the commands that messages suggest."""
    divided: bool = False
    """The members share the replicas, so all that are selected take over from one that leaves."""

    @property
    def selected(self) -> list[Copy]:
        return [copy for copy in self.copies if copy.selected]

    @property
    def retraces(self) -> bool:
        """This is a rollback to a point that the whole fleet had reached."""
        return self.restoring.retraces

    def updated(self, copy: Copy) -> bool:
        return copy.revision == self.revision and not copy.withdrawn and not copy.relabelled_to

    def goes_back(self, copy: Copy) -> bool:
        """Whether this is a rollback for the copy, and so needs no approval."""
        if copy.relabelled_to:
            return False
        return self.retraces or (copy.placed and copy.revision in self.restoring.undoes)

    def settles_at(self, copy: Copy) -> float:
        """When an available copy may be relied on. Only the revision on trial has anything to prove."""
        if not copy.untrackable or copy.available_since is None or self.retraces or not self.updated(copy):
            return 0
        return copy.available_since + self.strategy.rolling_update.unavailable_period_seconds

    def ready(self, copy: Copy) -> bool:
        """Available, and for long enough that the rollout may move on."""
        return copy.available and self.settles_at(copy) <= self.now


@dataclass(frozen=True, slots=True)
class Plan:
    give: frozenset[str]
    """The members that get the revision now. This also revives a withdrawn copy that is selected again."""
    withdraw: frozenset[str]
    status: RolloutStatus
    """Without `approvals` and `rollback`, which the caller knows."""
    memory: dict[str, Any]
    """JSON, to be saved with the decisions and passed to the next plan."""
    due_at: float | None
    """When to plan again even if nothing changes."""
    fully_available: bool
    failed: str | None
    """Why the revision has failed, if it has."""
    roll_back: bool
    events: list[tuple[str, str]]
    """Types and messages, each given once."""
