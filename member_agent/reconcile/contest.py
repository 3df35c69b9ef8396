"""Backing off from an object that another writer changes again each time that it is put back."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport
from fleet_api.reasons import Reason
from member_agent.apply import managers
from member_agent.apply.failures import failed

# A repair that lasts so long has succeeded.
_QUIET_SECONDS = 10
_REPAIRS_AGAINST_A_CONTROLLER = 5
# A person may well try a few times. A deletion names no manager, and may be a person's too.
_REPAIRS_AGAINST_OTHERS = 10
_LONGEST_PAUSE_SECONDS = 30
# Writers that take turns are named together, and one that has stopped is soon dropped.
_REPAIRS_KEPT = 4


@dataclass(frozen=True, slots=True)
class Contest:
    """The repairs of one object that did not last. Times are those of the monotonic clock."""

    repairs: int = 0
    repaired_at: float = 0
    overruled: tuple[frozenset[str], ...] = ()
    """For each of the last few repairs, the field managers whose changes it undid."""
    fingerprint: str | None = None
    """The object's fingerprint as the last repair left it."""
    pause: float = 0
    """The seconds between repairs. Zero until there have been too many."""

    @property
    def rivals(self) -> frozenset[str]:
        return frozenset[str]().union(*self.overruled)

    @property
    def repair_at(self) -> float:
        """The object is left alone until then."""
        return self.repaired_at + self.pause if self.pause else 0

    @property
    def ends_at(self) -> float:
        """When the contest is over, provided that the last repair lasts until then."""
        return self.repaired_at + _QUIET_SECONDS

    def repair_stands(self, metadata: Manifest | None) -> bool:
        """Whether the last repair still stands. The object is then read at `ends_at`, however else it has changed."""
        return bool(self.pause and metadata and managers.is_unchanged(metadata, self.fingerprint))

    def after_repair(self, rivals: frozenset[str], fingerprint: str | None, now: float) -> Contest:
        if now >= self.ends_at + self.pause:
            return Contest(1, now, (rivals,), fingerprint)
        counted = Contest(self.repairs + 1, now, (*self.overruled, rivals)[-_REPAIRS_KEPT:], fingerprint, self.pause)
        by_controller = not all(map(managers.is_overridable, counted.rivals))
        if counted.repairs < (_REPAIRS_AGAINST_A_CONTROLLER if by_controller else _REPAIRS_AGAINST_OTHERS):
            return counted
        return replace(counted, pause=min(_LONGEST_PAUSE_SECONDS, self.pause * 2 or 1))

    def after_match(self, now: float) -> Contest:
        """The object was read, and needed no repair."""
        return Contest() if now >= self.ends_at else self

    def condition(self, identity: Identity) -> ConditionReport:
        """Returns the Contested condition. It has no count or time, since each new text would be a report."""
        names = sorted(self.rivals)[:5]
        who = ", ".join(f'"{name}"' for name in names)
        what = f"{who} changes it again" if names else "something deletes it or removes fields from it"
        message = (
            f"{identity}: {what} each time that it is put back. Repairs are slowed to one in up to "
            f"{_LONGEST_PAUSE_SECONDS} s until that writer stops."
        )
        return failed(Reason.CONTESTED, message, ", ".join(names) or f"removals of {identity.kind}")
