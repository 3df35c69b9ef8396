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
    VALUES_TO_GO = 2
    """A chart will want it once its values are deleted, which may be a part of the very withdrawal that waits."""
    UNRENDERABLE = 3
    """A chart fails or lacks a dependency, and so cannot show whether it wants the object."""
    VALUES_TO_COME = 4
    """Nor can one whose new values have yet to arrive."""
    FORECAST_DUE = 5
    """The hub is about to find out."""

    @property
    def is_in_question(self) -> bool:
        """Whether the wait may never end by itself, so that a person can end it."""
        return self not in (Cause.WANTED, Cause.FORECAST_DUE)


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
    """What its next render could have. This is empty if none is due."""
    waived: Keys = NO_KEYS
    """What a person has let go. That ends the waits which are in question, and no others."""
    forecast: Keys = NO_KEYS
    forecast_is_fresh: bool = False
    forecast_failed: bool = False
    forecasts_are_overdue: bool = False
    """The hub has been trying to make them for so long that a person must be able to end the wait."""
    awaits_dependency: bool = False
    awaits_values: bool = False
    """The member has yet to get a change to an object that it takes values from."""
    loses_values: bool = False
    """Such an object is about to be deleted. The forecast has what it would render both before and after that."""

    @property
    def needs_forecast(self) -> bool:
        """One from before its inputs have arrived would tell nothing."""
        return bool(self.possible) and not (self.forecast_is_fresh or self.awaits_dependency or self.awaits_values)

    def expected_claims(self) -> list[ExpectedClaim]:
        unwaived, forecast = self.possible - self.waived, self.forecast & self.possible
        fails = self.forecast_failed and not (self.awaits_dependency or self.awaits_values)
        is_stuck = fails or (self.needs_forecast and self.forecasts_are_overdue)
        claims = [ExpectedClaim(Cause.WANTED, NO_KEYS if fails else self.wanted, self.has_selected)]
        if self.needs_forecast:
            claims.append(ExpectedClaim(Cause.FORECAST_DUE, unwaived if is_stuck else self.possible))
        if is_stuck or self.awaits_dependency:
            claims.append(ExpectedClaim(Cause.UNRENDERABLE, unwaived))
        if self.awaits_values:
            claims.append(ExpectedClaim(Cause.VALUES_TO_COME, unwaived))
        if fails:
            # It may be failing because of the very object, so a person must be able to end this wait too.
            claims.append(ExpectedClaim(Cause.UNRENDERABLE, self.wanted & unwaived, self.has_selected))
        elif self.loses_values:
            claims.append(ExpectedClaim(Cause.VALUES_TO_GO, forecast & unwaived, self.has_selected))
        else:
            claims.append(ExpectedClaim(Cause.WANTED, forecast, self.has_selected))
        return [each for each in claims if each.keys]


class KeptObjects(NamedTuple):
    """The dropped objects that stay on one member."""

    by_cause: dict[Cause, Keys]
    """Each key is under the first cause that applies to it. No cause is listed without keys."""
    certain: Keys

    @property
    def keys(self) -> Keys:
        return NO_KEYS.union(*self.by_cause.values())

    @property
    def in_question(self) -> Keys:
        return NO_KEYS.union(*(keys for cause, keys in self.by_cause.items() if cause.is_in_question))


def kept_objects(expected: Iterable[ExpectedClaim], claimed: Keys) -> KeptObjects:
    """An object that another placement has `claimed` already is safe, and need not be kept."""
    by_cause, seen, certain = dict[Cause, Keys](), claimed, NO_KEYS
    for cause, keys, is_certain in sorted(expected, key=lambda each: each.cause):
        if new := keys - seen:
            by_cause[cause], seen = by_cause.get(cause, NO_KEYS) | new, seen | new
        certain |= keys - claimed if is_certain else NO_KEYS
    return KeptObjects(by_cause, certain)
