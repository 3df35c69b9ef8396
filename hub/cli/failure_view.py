"""A group of failures as one short entry: the cause, where, the remedy and the next command."""

from __future__ import annotations

from collections.abc import Iterable

from fleet_api.models.operations import Failure, FailureGroup
from fleet_api.wording import count, some
from hub.cli import wording
from hub.cli.terminal import Line, Styled, fields, table

_MESSAGE_CHARACTERS = 600


def entry(group: FailureGroup, *, whole: bool = False) -> list[Line]:
    """With `whole`, the instances follow, so nothing is cut and no command to list them is offered."""
    sample, change = group.sample, group.change
    extent = f"{count(group.count, 'resource')} on {count(group.member_count, 'member')}"
    message = wording.about(sample.identity, group.message)
    if not whole and len(message) > _MESSAGE_CHARACTERS:
        message = f"{message[:_MESSAGE_CHARACTERS]}…"
    members = some(group.members, total=group.member_count)
    if group.distinguished_by:
        members += f" (unlike the others: {', '.join(group.distinguished_by)})"
    since = f"{wording.age(group.since)} ago"
    if change:
        since += f", under revision {change.revision} of {change.placement}, by {change.author}"
    several = group.count > group.member_count
    placements = some(group.placements, total=group.placement_count)
    return [
        (Styled(group.reason, "bad"), f"  {extent}, in {placements}"),
        *fields(
            [
                ("Example" if several else "Object", str(sample.identity)),
                ("Cause", message),
                ("Members", members),
                ("Since", since),
                ("Remedy", group.remedy),
                ("Retry", None if group.permanent else "Automatic, with backoff."),
                ("Details", None if whole else wording.command(f"failures --group {group.id}")),
            ],
            indent="  ",
        ),
    ]


def instances(failures: Iterable[Failure]) -> list[Line]:
    rows = (
        (
            each.placement,
            each.cluster_name,
            str(each.identity),
            each.condition.reason,
            wording.about(each.identity, each.condition.message),
        )
        for each in failures
    )
    return table(("PLACEMENT", "MEMBER", "OBJECT", "REASON", "MESSAGE"), rows)
