"""Deciding which of a member's dropped objects stay, because another placement wants them there, or may want them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from hub.decisions.rollout.removals import NO_KEYS, Keys


class Cause(IntEnum):
    """Why an object stays. A member's status shows the first that applies."""

    WANTED = 1
    UNRENDERABLE = 2
    """A chart cannot show yet whether it wants the object. This is the one wait that a person can end."""
    FORECAST_DUE = 3
    """The hub is about to find out."""


class ExpectedClaim(NamedTuple):
    cause: Cause
    keys: Keys
    is_certain: bool = False
    """The other placement has selected the member, and is known to have these objects."""


@dataclass(frozen=True, slots=True)
class Successor:
    """What is known of another placement's plans for one member. All keys are of objects that the member is losing."""

    has_selected: bool
    wanted: Keys
    """By its manifests, and by its charts' newest render or else their trial."""
    possible: Keys = NO_KEYS
    """What its next render could have. This is empty if none is due, and leaves out what a person has let go."""
    forecast: Keys = NO_KEYS
    forecast_is_fresh: bool = False
    forecast_failed: bool = False
    awaits_inputs: bool = False
    """The member has yet to get one of its dependencies, or a change to an object that it takes values from."""
    loses_values: bool = False
    """Such an object is about to be deleted. The forecast has what it would render both before and after that."""

    @property
    def needs_forecast(self) -> bool:
        """One from before its inputs have arrived would tell nothing."""
        return bool(self.possible) and not (self.forecast_is_fresh or self.awaits_inputs)

    def expected_claims(self) -> list[ExpectedClaim]:
        claims = [ExpectedClaim(Cause.FORECAST_DUE, self.possible)] if self.needs_forecast else []
        if self.awaits_inputs or self.forecast_failed:
            claims.append(ExpectedClaim(Cause.UNRENDERABLE, self.possible))
        if self.forecast_failed and not self.awaits_inputs:
            # It may be failing because of the very object, so a person must be able to end this wait too.
            claims.append(ExpectedClaim(Cause.UNRENDERABLE, self.wanted & self.possible, self.has_selected))
        elif self.loses_values:
            # The deletion of its values may be a part of the very withdrawal that waits.
            claims.append(ExpectedClaim(Cause.UNRENDERABLE, self.forecast & self.possible, self.has_selected))
            claims.append(ExpectedClaim(Cause.WANTED, self.wanted, self.has_selected))
        else:
            claims.append(ExpectedClaim(Cause.WANTED, self.wanted | self.forecast, self.has_selected))
        return [each for each in claims if each.keys]


class KeptObjects(NamedTuple):
    """The dropped objects that stay on one member."""

    by_cause: dict[Cause, Keys]
    """Each key is under the first cause that applies to it. No cause is listed without keys."""
    certain: Keys

    @property
    def keys(self) -> Keys:
        return NO_KEYS.union(*self.by_cause.values())


def kept_objects(expected: Iterable[ExpectedClaim], claimed: Keys) -> KeptObjects:
    """An object that another placement has `claimed` already is safe, and need not be kept."""
    by_cause, seen, certain = dict[Cause, Keys](), claimed, NO_KEYS
    for cause, keys, is_certain in sorted(expected, key=lambda each: each.cause):
        if new := keys - seen:
            by_cause[cause], seen = by_cause.get(cause, NO_KEYS) | new, seen | new
        certain |= keys - claimed if is_certain else NO_KEYS
    return KeptObjects(by_cause, certain)
