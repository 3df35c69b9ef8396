"""Deciding which members a placement goes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from fleet_api.spec.policy import Failover, Policy
from hub.scheduling.candidate import Candidate
from hub.scheduling.failover import FleetSilence
from hub.scheduling.selection import Departure, select
from hub.scheduling.summary import is_fulfilled, summarize


@dataclass(frozen=True, slots=True)
class Schedule:
    selected: frozenset[str]
    dropped: Mapping[str, Departure]
    """The members of `current` that are no longer selected, and why."""
    wanted: int
    fulfilled: bool
    message: str
    recheck_seconds: float | None
    """When time alone could change the answer."""


def schedule(
    policy: Policy,
    candidates: Sequence[Candidate],
    current: AbstractSet[str],
    *,
    policy_changed: bool = False,
    failover: Failover | None = None,
    seed: str = "",
) -> Schedule:
    """Select members, given the whole fleet and those selected so far.

    A member of `current` stays until the policy changes, it is drained or failed over, or it is no longer a candidate.
    `seed` is the placement's name, so that equal members do not all lose their ties to the same one.
    """
    silence = FleetSilence.of(failover, candidates)
    selection = select(policy, candidates, current, silence, policy_changed=policy_changed, seed=seed)
    selected = frozenset(member.name for member in selection.members)
    return Schedule(
        selected=selected,
        dropped={name: selection.moved.get(name, "Policy") for name in sorted(current - selected)},
        wanted=selection.wanted,
        fulfilled=is_fulfilled(policy, selection),
        message=summarize(policy, selection, silence),
        recheck_seconds=min(filter(None, map(silence.seconds_left, selection.members)), default=None),
    )
