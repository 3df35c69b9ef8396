"""Why each member was or was not selected."""

from __future__ import annotations

from collections.abc import Sequence
from collections.abc import Set as AbstractSet

from fleet_api.models.placements import Explanation, MemberDecision
from fleet_api.spec.policy import Failover, Policy
from fleet_api.spec.selectors import ClusterSelectorTerm, long_form
from hub.decisions.scheduling.affinity import describe_mismatch
from hub.decisions.scheduling.candidate import Candidate, FleetSilence
from hub.decisions.scheduling.filters import Rejection, filter_members, unschedulable_reason, untolerated
from hub.decisions.scheduling.schedule import describe_doubt, describe_selection, is_fulfilled
from hub.decisions.scheduling.selection import Selection, select

_SELECTED = {
    "PickAll": "It matches the policy.",
    "PickFixed": "It is named in clusterNames.",
    "PickN": "It was among the best when it was picked.",
}
_REJECTED: dict[Rejection, str] = {
    "NotRegistered": "No member has this name; register it with `fleethub member add`.",
    "NotNamed": "It is not in clusterNames.",
    "Evicted": "The placement was evicted from it. `fleethub evict --undo` lets it return.",
    "Draining": "It is being drained.",
    "Cordoned": "It is cordoned, so it takes no new placement.",
    "Silent": "Its agent is silent.",
    "NotJoined": "Its agent has not joined, so it cannot replace another member.",
    "Rebuilding": "It lacks the objects, and a lost hub's copy may be on another member.",
}


def explain(
    policy: Policy,
    candidates: Sequence[Candidate],
    current: AbstractSet[str],
    *,
    failover: Failover | None = None,
    seed: str = "",
) -> Explanation:
    """The decision that `schedule` makes, member by member: the selected first, then by name."""
    silence = FleetSilence.of(failover, candidates)
    selection = select(policy, candidates, current, silence, policy_changed=False, seed=seed)
    selected = {member.name for member in selection.members}
    decisions = [
        MemberDecision(cluster_name=name, selected=False, reason=reason, message=_REJECTED[reason])
        for name, reason in selection.rejected.items()
        if reason == "NotRegistered"
    ]
    for member in candidates:
        is_selected = member.name in selected
        reason, message = _why_selected(policy, member, silence) if is_selected else _why_not(policy, member, selection)
        decision = MemberDecision(cluster_name=member.name, selected=is_selected, reason=reason, message=message)
        if selection.spread and member.name in selection.affinity:
            decision.affinity_score = selection.affinity[member.name]
            if selection.spread.covers(member):
                decision.topology_spread_score = selection.spread.score(member, holder=is_selected)
        decisions.append(decision)
    return Explanation(
        fulfilled=is_fulfilled(policy, selection),
        message=describe_selection(policy, selection, silence, candidates),
        members=sorted(decisions, key=lambda decision: (not decision.selected, decision.cluster_name)),
    )


def _why_selected(policy: Policy, member: Candidate, silence: FleetSilence) -> tuple[str, str]:
    if member.draining:
        return "Kept", "It is being drained, but no member can take over its copy."
    if member.state == "Silent" and policy.placement_type == "PickN":
        if left := silence.seconds_left(member):
            return "Kept", f"Its agent is silent; failover is due in {left:.0f} s."
        if silence.overdue(member):
            why = "failover is held back" if silence.widespread else "no member can take over its copy"
            return "Kept", f"Its agent is silent, but {why}."
        return "Kept", "Its agent is silent, and the placement has no failover."
    if rejection := filter_members(policy, [member]).get(member.name) or unschedulable_reason(policy, member):
        return "Kept", f"{_describe(rejection, policy, member)} That does not move the copy that it has."
    waiting = "" if member.state == "Ready" else " Its work waits for its agent."
    return "Picked", _SELECTED[policy.placement_type] + waiting


def _why_not(policy: Policy, member: Candidate, selection: Selection) -> tuple[str, str]:
    rejection = selection.rejected.get(member.name)
    if rejection in (None, "TopologySpread") and selection.spread and (key := selection.spread.violation(member)):
        return "TopologySpread", f"One more copy in {key}={member.labels[key]} would exceed maxSkew."
    if rejection is None:
        return "NotNeeded", "It fits, but enough members are selected; a better score never moves a copy."
    return rejection, _describe(rejection, policy, member)


def _describe(rejection: Rejection, policy: Policy, member: Candidate) -> str:
    if member.doubt:
        return describe_doubt(member)
    if rejection == "Selector":
        term = ClusterSelectorTerm(label_selector=long_form(policy.selector or ""))
        return f"The policy requires {describe_mismatch([term], member)}."
    if rejection == "Affinity":
        return f"The policy requires {describe_mismatch(policy.required_terms, member)}."
    if rejection == "Taint":
        return f"The policy does not tolerate {', '.join(map(str, untolerated(policy, member)))}."
    return _REJECTED[rejection]
