"""Required and preferred affinity: which members match, and how well."""

from __future__ import annotations

import math
import operator
import textwrap
from collections.abc import Sequence

from fleet_api.quantity import parse_quantity
from fleet_api.spec.policy import PreferredClusterSelector
from fleet_api.spec.selectors import ClusterSelectorTerm, LabelSelector, PropertyRequirement
from hub.decisions.scheduling.candidate import Candidate

_COMPARISONS = {
    "Gt": (operator.gt, ">"),
    "Ge": (operator.ge, ">="),
    "Eq": (operator.eq, "="),
    "Ne": (operator.ne, "!="),
    "Lt": (operator.lt, "<"),
    "Le": (operator.le, "<="),
}


def matching(terms: Sequence[ClusterSelectorTerm], members: Sequence[Candidate]) -> set[str]:
    """The members for which any one term is true; with no terms, all of them."""
    found: set[str] = set()
    for term in terms or [ClusterSelectorTerm()]:
        left = _labelled(term.label_selector, [member for member in members if member.name not in found])
        for requirement in _property_requirements(term):
            left = _meeting(requirement, left)
        found |= {member.name for member in left}
    return found


def describe_terms(terms: Sequence[ClusterSelectorTerm]) -> str:
    described = (
        ",".join(filter(None, [str(term.label_selector or ""), *map(_describe, _property_requirements(term))]))
        for term in terms
    )
    return textwrap.shorten(" or ".join(described), 300, placeholder=" ...")


def describe_mismatch(terms: Sequence[ClusterSelectorTerm], member: Candidate) -> str:
    """The first requirement of each term that the member fails, beside what it has instead."""
    return ", or ".join(dict.fromkeys(_first_unmet(term, member) for term in terms))


def affinity_scores(preferences: Sequence[PreferredClusterSelector], members: Sequence[Candidate]) -> dict[str, int]:
    """The sum of the weights that each member earns. A sorter shares its weight out among `members`."""
    scores = dict.fromkeys((member.name for member in members), 0)
    for preferred in preferences:
        earning = _labelled(preferred.preference.label_selector, members)
        sorter = preferred.preference.property_sorter
        if sorter is None:
            for member in earning:
                scores[member.name] += preferred.weight
            continue
        values = {member.name: value for member in earning if (value := member.quantity(sorter.name)) is not None}
        low, high = min(values.values(), default=0), max(values.values(), default=0)
        if low == high:
            continue
        worst = low if sorter.sort_order == "Descending" else high
        for name, value in values.items():
            earned = abs(value - worst) / (high - low) * preferred.weight
            # KubeFleet rounds halves away from zero; `round` would take them to the even side.
            scores[name] += int(earned + math.copysign(0.5, earned))
    return scores


def _labelled(selector: LabelSelector | None, members: Sequence[Candidate]) -> Sequence[Candidate]:
    """The members that match. One requirement at a time over all of them is much faster than member by member."""
    if selector is None:
        return members
    for key, value in selector.match_labels.items():
        members = [member for member in members if member.labels.get(key) == value]
    for requirement in selector.match_expressions:
        members = [member for member in members if requirement.matches(member.labels)]
    return members


def _meeting(requirement: PropertyRequirement, members: Sequence[Candidate]) -> Sequence[Candidate]:
    name, bound = requirement.name, float(parse_quantity(requirement.values[0]))
    compare, _ = _COMPARISONS[requirement.operator]
    return [member for member in members if (value := member.quantity(name)) is not None and compare(value, bound)]


def _property_requirements(term: ClusterSelectorTerm) -> list[PropertyRequirement]:
    return term.property_selector.match_expressions if term.property_selector else []


def _first_unmet(term: ClusterSelectorTerm, member: Candidate) -> str:
    if labels := term.label_selector:
        unmet = [(key, f"{key}={value}") for key, value in labels.match_labels.items() - member.labels.items()]
        unmet += [(each.key, str(each)) for each in labels.match_expressions if not each.matches(member.labels)]
        if unmet:
            key, wanted = min(unmet)
            has = f"{key}={member.labels[key]}" if key in member.labels else f"no {key} label"
            return f"{wanted} (it has {has})"
    failed = next(each for each in _property_requirements(term) if not _meeting(each, [member]))
    value = member.quantity(failed.name)
    has = "reports none" if value is None else f"has {value:.15g}"
    return f"{_describe(failed)} (it {has})"


def _describe(requirement: PropertyRequirement) -> str:
    return f"{requirement.name} {_COMPARISONS[requirement.operator][1]} {requirement.values[0]}"
