"""Deciding which members a placement goes to, and saying so in a line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from fleet_api.spec.policy import Failover, Policy
from fleet_api.wording import count, some
from hub.decisions.scheduling.affinity import describe_terms
from hub.decisions.scheduling.candidate import Candidate, FleetSilence
from hub.decisions.scheduling.filters import Rejection
from hub.decisions.scheduling.selection import Departure, Selection, select

_NAMES_SHOWN = 3
_EVICTION: Departure = "Eviction"
_REJECTIONS: dict[Rejection, str] = {
    "NotRegistered": "Not registered",
    "Selector": "Not matching {selector}",
    "Affinity": "Not matching {affinity}",
    "Taint": "With a taint that is not tolerated",
    "Evicted": "Evicted",
    "Draining": "Draining",
    "Cordoned": "Cordoned",
    "Silent": "Silent",
    "NotJoined": "Not joined yet",
    "Rebuilding": "Without all its objects, so not chosen until `fleethub delivery resume` ends the hub's rebuild",
    "TopologySpread": "Would exceed maxSkew",
}
_NO_REPLACEMENT = {
    "PickFixed": "the policy names its members, so none can be replaced. Change clusterNames",
    "PickAll": "no other member could run the workload, and a drain never takes the last copy. Add or uncordon one",
    "PickN": "no ready member can take over. Add or uncordon one, or lower numberOfClusters",
}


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
    evicted: frozenset[str] = frozenset()
    """The evicted members that the policy still matches. The eviction of any other has ended."""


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

    A member of `current` stays until the policy changes, it stops matching the selector, it is drained, evicted or
    failed over, or it is no longer a candidate. `seed` is the placement's name, so that equal members do not all lose
    their ties to the same one.
    """
    silence = FleetSilence.of(failover, candidates)
    selection = select(policy, candidates, current, silence, policy_changed=policy_changed, seed=seed)
    selected = frozenset(member.name for member in selection.members)
    moved = {**selection.moved, **dict.fromkeys(selection.evicted, _EVICTION)}
    return Schedule(
        selected=selected,
        dropped={name: moved.get(name, "Policy") for name in sorted(current - selected)},
        wanted=selection.wanted,
        fulfilled=is_fulfilled(policy, selection),
        message=describe_selection(policy, selection, silence, candidates),
        recheck_seconds=min(filter(None, map(silence.seconds_left, selection.members)), default=None),
        evicted=selection.evicted,
    )


def is_fulfilled(policy: Policy, selection: Selection) -> bool:
    return len(selection.members) == selection.wanted and (selection.wanted > 0 or policy.number_of_clusters == 0)


def describe_selection(policy: Policy, selection: Selection, silence: FleetSilence, fleet: Sequence[Candidate]) -> str:
    """The decision in a line. It names no time and no property value, so it changes only when the decision does."""
    kind, picked = policy.placement_type, len(selection.members)
    if picked < selection.wanted:
        sentences = [f"Selected {picked:,} of {count(selection.wanted, 'member')}."]
    else:
        sentences = [f"Selected {count(picked, 'member')}." if picked else "Selected no member."]

    stuck = [member.name for member in selection.members if member.draining]
    if stuck:
        sentences.append(f"The copy on {some(stuck, _NAMES_SHOWN)} stays despite the drain: {_NO_REPLACEMENT[kind]}.")
    if silent := [member.name for member in selection.members if silence.overdue(member) and not member.draining]:
        if kind != "PickN":
            why = "only a PickN placement has members to spare"
        elif silence.widespread:
            why = f"it is held back while more than half of the fleet is silent ({silence.silent} of {silence.joined})"
        else:
            why, stuck = _NO_REPLACEMENT[kind], silent
        sentences.append(f"No failover from {some(silent, _NAMES_SHOWN)}: {why}.")

    if doubted := sorted((each for each in fleet if each.doubt), key=lambda each: each.name):
        sentences.append(
            f"It waits for {some([each.name for each in doubted], _NAMES_SHOWN)}. {describe_doubt(doubted[0])}"
        )
    elif not is_fulfilled(policy, selection) and not selection.rejected:
        sentences.append(f"The fleet has no {'other ' if picked else ''}member; add one with `fleethub member add`.")
    elif stuck or not is_fulfilled(policy, selection):
        sentences += _rejections(policy, selection.rejected)
    else:
        sentences += _rejections(policy, dict.fromkeys(selection.evicted, "Evicted"))
    return " ".join(sentences)


def describe_doubt(member: Candidate) -> str:
    unknown = f"{member.name} has objects from another hub that may be its copy, and"
    if not (member.doubt and member.doubt.error):
        return f"{unknown} the charts have yet to be rendered for it."
    return f"{unknown} the charts cannot be rendered for it. Fix that, or cordon it: {member.doubt.error}"


def _rejections(policy: Policy, rejected: Mapping[str, Rejection]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in rejected.items():
        by_reason[reason].append(name)
    affinity = describe_terms(policy.required_terms)
    return [
        f"{text.format(affinity=affinity, selector=policy.selector)}: {some(by_reason[reason], _NAMES_SHOWN)}."
        for reason, text in _REJECTIONS.items()
        if reason in by_reason
    ]
