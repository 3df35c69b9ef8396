"""Dividing a workload's replicas among the selected members."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from fleet_api.protocol import AVAILABLE_CPU
from fleet_api.spec.policy import ReplicaScheduling, StaticWeight
from hub.decisions.scheduling.candidate import Candidate, tie_break

# A weight is stored as a 32-bit integer, whatever an agent reports.
_MAX_MILLICORES = 10**9


def member_weights(
    scheduling: ReplicaScheduling, selected: Sequence[Candidate], previous: Mapping[str, int]
) -> dict[str, int]:
    """Each member's weight. `previous` has the weights by capacity of the members that already have a copy.

    Capacity is read once: the replicas themselves use it up, so following it would move them back and forth.
    """
    if scheduling.type == "AvailableCapacity":
        return {member.name: previous.get(member.name) or _capacity(member) for member in selected}
    return {member.name: _static_weight(scheduling.weights, member) for member in selected}


def split_replicas(total: int, weights: Mapping[str, int], seed: str) -> dict[str, int]:
    """Parts that add up to `total`, in proportion to the weights, or equal if every weight is 0.

    This is Webster's method. Unlike rounding by largest remainder, it never takes a replica from one member because
    the total rose or another member left.
    """
    shares = {name: weight for name, weight in weights.items() if weight} or dict.fromkeys(weights, 1)
    if not shares:
        return {}
    # Each member is sure of this many, which leaves at most two for each to hand out one by one.
    sure, whole = max(0, total - len(shares)), sum(shares.values())
    parts = {name: sure * shares.get(name, 0) // whole for name in weights}
    queue = [((2 * parts[name] + 1) / share, tie_break(seed, name), name) for name, share in shares.items()]
    heapq.heapify(queue)
    for _ in range(total - sum(parts.values())):
        _, order, name = queue[0]
        parts[name] += 1
        heapq.heapreplace(queue, ((2 * parts[name] + 1) / shares[name], order, name))
    return parts


def _capacity(member: Candidate) -> int:
    """Available millicores. 0 stands for not yet reported, so a full member has 1."""
    cores = member.quantity(AVAILABLE_CPU)
    return 0 if cores is None else min(max(1, round(cores * 1000)), _MAX_MILLICORES)


def _static_weight(weights: Sequence[StaticWeight], member: Candidate) -> int:
    for entry in weights:
        selector = entry.label_selector
        if member.name in entry.cluster_names or (
            selector.matches(member.labels) if selector else not entry.cluster_names
        ):
            return entry.weight
    return 0 if weights else 1


def replica_shares(totals: Mapping[str, int], weights: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """For each member, its part of each divided object."""
    parts = {key: split_replicas(total, weights, key) for key, total in totals.items()} if weights else {}
    return {member: {key: split[member] for key, split in parts.items()} for member in weights}
