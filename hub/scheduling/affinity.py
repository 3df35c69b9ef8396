"""Required and preferred affinity: which members match, and how well."""

from __future__ import annotations

import math
import operator
import textwrap
from collections.abc import Sequence

from fleet_api.quantity import parse_quantity
from fleet_api.spec.policy import PreferredClusterSelector
from fleet_api.spec.selectors import ClusterSelectorTerm, PropertyRequirement
from hub.scheduling.candidate import Candidate

_COMPARISONS = {
    "Gt": (operator.gt, ">"),
    "Ge": (operator.ge, ">="),
    "Eq": (operator.eq, "="),
    "Ne": (operator.ne, "!="),
    "Lt": (operator.lt, "<"),
    "Le": (operator.le, "<="),
}


def matches(terms: Sequence[ClusterSelectorTerm], member: Candidate) -> bool:
    """Whether any one term holds. With no terms, every member matches."""
    return not terms or any(_term_holds(term, member) for term in terms)


def describe_terms(terms: Sequence[ClusterSelectorTerm]) -> str:
    described = []
    for term in terms:
        properties = term.property_selector.match_expressions if term.property_selector else []
        described.append(",".join(filter(None, [str(term.label_selector or ""), *map(_describe, properties)])))
    return textwrap.shorten(" or ".join(described), 300, placeholder=" ...")


def describe_mismatch(terms: Sequence[ClusterSelectorTerm], member: Candidate) -> str:
    """The first requirement of each term that the member fails, beside what it has instead."""
    return ", or ".join(dict.fromkeys(_first_unmet(term, member) for term in terms))


def affinity_scores(preferences: Sequence[PreferredClusterSelector], members: Sequence[Candidate]) -> dict[str, int]:
    """The sum of the weights that each member earns. A sorter shares its weight out among `members`."""
    scores = dict.fromkeys((member.name for member in members), 0)
    for preferred in preferences:
        selector, sorter = preferred.preference.label_selector, preferred.preference.property_sorter
        matching = [member for member in members if selector is None or selector.matches(member.labels)]
        if sorter is None:
            for member in matching:
                scores[member.name] += preferred.weight
            continue
        values = {member.name: value for member in matching if (value := member.quantity(sorter.name)) is not None}
        low, high = min(values.values(), default=0), max(values.values(), default=0)
        if low == high:
            continue
        worst = low if sorter.sort_order == "Descending" else high
        for name, value in values.items():
            earned = abs(value - worst) / (high - low) * preferred.weight
            # KubeFleet rounds halves away from zero; `round` would take them to the even side.
            scores[name] += int(earned + math.copysign(0.5, earned))
    return scores


def _term_holds(term: ClusterSelectorTerm, member: Candidate) -> bool:
    if term.label_selector and not term.label_selector.matches(member.labels):
        return False
    return not term.property_selector or all(_holds(each, member) for each in term.property_selector.match_expressions)


def _holds(requirement: PropertyRequirement, member: Candidate) -> bool:
    value = member.quantity(requirement.name)
    compare, _ = _COMPARISONS[requirement.operator]
    return value is not None and compare(value, float(parse_quantity(requirement.values[0])))


def _first_unmet(term: ClusterSelectorTerm, member: Candidate) -> str:
    if labels := term.label_selector:
        unmet = [(key, f"{key}={value}") for key, value in labels.match_labels.items() - member.labels.items()]
        unmet += [(each.key, str(each)) for each in labels.match_expressions if not each.matches(member.labels)]
        if unmet:
            key, wanted = min(unmet)
            has = f"{key}={member.labels[key]}" if key in member.labels else f"no {key} label"
            return f"{wanted} (it has {has})"
    assert term.property_selector
    failed = next(each for each in term.property_selector.match_expressions if not _holds(each, member))
    value = member.quantity(failed.name)
    has = "reports none" if value is None else f"has {value:.15g}"
    return f"{_describe(failed)} (it {has})"


def _describe(requirement: PropertyRequirement) -> str:
    return f"{requirement.name} {_COMPARISONS[requirement.operator][1]} {requirement.values[0]}"
