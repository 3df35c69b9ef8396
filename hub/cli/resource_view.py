"""Placed resources, as a table and one by one."""

from __future__ import annotations

from collections.abc import Iterable

from fleet_api.models.resources import FieldDiff, PlacedResource, ResourceDetail
from hub.cli import wording
from hub.cli.diff_view import field_lines
from hub.cli.terminal import Line, Styled, fields, paragraphs, table


def resource_table(resources: Iterable[PlacedResource]) -> list[Line]:
    rows = sorted((each.cluster_name, each.kind, each.namespace, each.name, *_standing(each)) for each in resources)
    return table(("MEMBER", "KIND", "NAMESPACE", "NAME", "STATE", "MESSAGE"), rows)


def details(resource: ResourceDetail) -> list[Line]:
    state, message = _standing(resource)
    sizes = (("desired", resource.desired_bytes), ("on the member", resource.live_bytes))
    facts = [
        ("Cause" if resource.remedy else "Message", message),
        ("Remedy", resource.remedy),
        *(("Warning", text) for text in resource.warnings),
        ("Size", ", ".join(f"{wording.size(size)} {which}" for which, size in sizes if size is not None)),
        ("Origin", resource.origin),
        ("UID", resource.uid),
    ]
    drift = [FieldDiff(path=each.path, before=each.hub_value, after=each.member_value) for each in resource.drift]
    return paragraphs(
        [(Styled(str(resource.identity), "strong"), f" on {resource.cluster_name}  ", state), *fields(facts, "  ")],
        _pending(resource),
        [Styled("Drift (hub -> member)", "strong"), *field_lines(drift, "  ")] if drift else [],
        _history(resource),
    )


def _standing(resource: PlacedResource) -> tuple[Styled, str]:
    """The first condition that does not hold says the most."""
    unmet = next((each for each in resource.conditions if each.status != "True"), None)
    message = wording.about(resource.identity, unmet.message) if unmet else ""
    if unmet and resource.remedy:
        return Styled(unmet.reason, "bad"), message
    if resource.withdrawing:
        return wording.state("Withdrawing"), message
    if unmet:
        return Styled(unmet.reason, "busy"), message
    return wording.state(resource.conditions[-1].type if resource.conditions else "Pending"), ""


def _pending(resource: ResourceDetail) -> list[Line]:
    if resource.desired is None:
        return []
    if resource.last_applied is None:
        return ["It has never been applied."]
    if not resource.changes:
        return ["What was last applied is what is desired."]
    return [Styled("Yet to apply (last applied -> desired)", "strong"), *field_lines(resource.changes, "  ")]


def _history(resource: ResourceDetail) -> list[Line]:
    rows = (
        (
            wording.moment(each.last_transition_time),
            each.type,
            wording.state(each.status),
            each.reason,
            wording.about(resource.identity, each.message),
        )
        for each in resource.history or resource.conditions
    )
    return table(("TIME", "CONDITION", "STATUS", "REASON", "MESSAGE"), rows)
