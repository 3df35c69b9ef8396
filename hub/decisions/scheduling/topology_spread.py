"""Counting copies by topology domain: the members that share a value of one label."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fleet_api.spec.policy import TopologySpreadConstraint
from hub.decisions.scheduling.candidate import Candidate


class _Tally:
    """One constraint's count of copies in each domain. `floor` is the lowest count."""

    def __init__(self, constraint: TopologySpreadConstraint, members: Sequence[Candidate]) -> None:
        self.key = constraint.topology_key
        self.max_skew = constraint.max_skew
        self.hard = constraint.when_unsatisfiable == "DoNotSchedule"
        self.counts = {member.labels[self.key]: 0 for member in members if self.key in member.labels}
        self.floor = 0
        self._domains_at_floor = len(self.counts)

    def count(self, member: Candidate) -> int | None:
        domain = member.labels.get(self.key)
        return None if domain is None else self.counts[domain]

    def add(self, member: Candidate) -> bool:
        """Count a copy, and say whether that raised the floor."""
        count = self.count(member)
        if count is None:
            return False
        self.counts[member.labels[self.key]] += 1
        self._domains_at_floor -= count == self.floor
        if self._domains_at_floor:
            return False
        self.floor += 1
        self._domains_at_floor = list(self.counts.values()).count(self.floor)
        return True


class Spread:
    """How the copies of one placement lie across the domains of the members that have one or could take one.

    A domain with no such member is left out, so that a region that is excluded or lost does not stop the others.
    """

    def __init__(
        self,
        constraints: Iterable[TopologySpreadConstraint],
        holders: Sequence[Candidate],
        others: Sequence[Candidate],
    ) -> None:
        members = [*holders, *others]
        self._tallies = [_Tally(constraint, members) for constraint in constraints]
        self._names = {member.name for member in members}
        self._keys = [tally.key for tally in self._tallies]
        for member in holders:
            self.add(member)

    def add(self, member: Candidate) -> bool:
        """Count a copy, and say whether that may have opened a domain that was full."""
        raised = [tally.add(member) for tally in self._tallies]
        return any(raised)

    def domains(self, member: Candidate) -> tuple[str | None, ...]:
        return tuple(map(member.labels.get, self._keys))

    def covers(self, member: Candidate) -> bool:
        return member.name in self._names

    def crowding(self, member: Candidate) -> int:
        """How many copies share the member's domains. It never falls as copies are added.

        A member without the label is outside the spread, and ranks after every domain that still has room.
        """
        return sum(
            tally.floor + tally.max_skew if (count := tally.count(member)) is None else count for tally in self._tallies
        )

    def score(self, member: Candidate, *, holder: bool) -> int:
        """0 in the emptiest domains, and one less for each further copy, not counting the member's own."""
        own = sum((tally.count(member) or 0) > tally.floor for tally in self._tallies) if holder else 0
        return sum(tally.floor for tally in self._tallies) - self.crowding(member) + own

    def violation(self, member: Candidate) -> str | None:
        """The topology key of a hard constraint that a copy on this member would break."""
        for tally in self._tallies:
            if tally.hard and (tally.count(member) or 0) - tally.floor >= tally.max_skew:
                return tally.key
        return None

    def can_spare(self, holder: Candidate) -> bool:
        """Whether taking its copy away would leave its domains within maxSkew of the fullest."""
        return all(
            max(tally.counts.values()) - count < tally.max_skew
            for tally in self._tallies
            if tally.hard and (count := tally.count(holder)) is not None
        )

    def is_satisfied(self) -> bool:
        return all(
            max(tally.counts.values(), default=0) - tally.floor <= tally.max_skew
            for tally in self._tallies
            if tally.hard
        )
