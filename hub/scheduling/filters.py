"""What keeps a member from being picked, whatever the other members are."""

from __future__ import annotations

from typing import Literal

from fleet_api.spec.policy import Policy, Taint
from hub.scheduling.affinity import matches
from hub.scheduling.candidate import Candidate

Rejection = Literal[
    "NotRegistered", "NotNamed", "Affinity", "Taint", "Draining", "Cordoned", "Silent", "NotJoined", "TopologySpread"
]


def misfit(policy: Policy, member: Candidate) -> Rejection | None:
    """Why a PickAll or PickN policy rules the member out. After a change of policy, this also moves a copy."""
    if not matches(policy.required_terms, member):
        return "Affinity"
    return "Taint" if member.taints and untolerated(policy, member) else None


def closure(policy: Policy, member: Candidate) -> Rejection | None:
    """Why the member takes no new copy for now."""
    if member.draining:
        return "Draining"
    if member.cordoned:
        return "Cordoned"
    return "Silent" if member.state == "Silent" and policy.placement_type == "PickN" else None


def untolerated(policy: Policy, member: Candidate) -> list[Taint]:
    return [
        taint
        for taint in member.taints
        if not any(
            toleration.key in ("", taint.key) and (toleration.operator == "Exists" or toleration.value == taint.value)
            for toleration in policy.tolerations
        )
    ]
