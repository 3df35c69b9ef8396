"""`fleethub failures` and `fleethub retry`."""

import difflib
import sys
from typing import Annotated

import typer

from fleet_api.reasons import Reason
from fleet_api.wording import count
from fleet_cli.arguments.options import (
    KindFilter,
    MemberFilter,
    Output,
    PlacementFilter,
    PlacementSelector,
    connect,
    selector_text,
)
from fleet_cli.terminal import note, paragraphs, print_reply, report, say
from fleet_cli.views import wording
from fleet_cli.views.placement import failure_group, failure_table
from fleet_cli.views.removals import may_ask, require_yes

_Group = Annotated[str | None, typer.Option(metavar="ID", help="Only this group, by the id that failures prints.")]


def _reason_names(incomplete: str) -> list[str]:
    return [reason.value for reason in Reason if reason.startswith(incomplete)]


_Reason = Annotated[
    str | None, typer.Option("--reason", metavar="REASON", autocompletion=_reason_names, help="Such as QuotaExceeded.")
]


def failures(
    name: PlacementFilter = None,
    member: MemberFilter = None,
    reason: _Reason = None,
    kind: KindFilter = None,
    group: _Group = None,
    selectors: PlacementSelector = None,
    every_instance: Annotated[bool, typer.Option("--all", help="List every failing resource, ungrouped.")] = False,
    output: Output = "table",
) -> None:
    """Show what has failed across the fleet: one entry for each cause, with its remedy.

    With --group or --all, list every failing resource.

    Example: fleethub failures
    Example: fleethub failures shop --member eu-1 --all
    """
    filters = {"member": member, "reason": _known_reason(reason) if reason else None, "kind": kind}
    filters["selector"] = selector_text(selectors)
    listed = bool(group or every_instance)
    with connect() as client:
        instances = list(client.failure_instances(name, group=group, **filters)) if listed else []
        groups = list(client.failures(name, **filters)) if group or not every_instance else []
    summaries = [failure_group(each, whole=listed) for each in groups if each.id == group or not group]
    nothing = "No failure matches." if group or any(filters.values()) else "Nothing has failed."
    report(instances if listed else groups, output, *paragraphs(*summaries, failure_table(instances)), if_none=nothing)


def retry(
    name: PlacementFilter = None,
    member: MemberFilter = None,
    reason: _Reason = None,
    kind: KindFilter = None,
    group: _Group = None,
    selectors: PlacementSelector = None,
    everything: Annotated[bool, typer.Option("--all", help="Every failure in the fleet.")] = False,
    skip_delete_hooks: Annotated[
        bool, typer.Option("--skip-delete-hooks", help="Let a withdrawal go on without its delete hooks.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before running a failed Job again.")] = False,
    output: Output = "table",
) -> None:
    """Try the objects again now that `failures` lists with the same filters, those that are not retried by themselves
    included. With a placement's name alone, a check that has failed starts again too.

    Example: fleethub retry shop
    Example: fleethub retry --member eu-1 --reason ImagePullFailed
    """
    filters = {"member": member, "reason": _known_reason(reason) if reason else None, "kind": kind, "group": group}
    filters["selector"] = selector_text(selectors)
    if bool(name or any(filters.values())) == everything:
        raise typer.BadParameter("give a placement or a filter, such as --member; or --all alone, for the whole fleet")
    with connect() as client:
        preview = client.preview_retry(name, **filters, skip_delete_hooks=skip_delete_hooks) if may_ask(yes) else None
        if preview and preview.job_count:
            more = preview.job_count - len(preview.jobs)
            note("These failed Jobs and hooks will run again, except a Job that was adopted or is marked to be kept:")
            note(*failure_table(preview.jobs))
            note(*([f"and {more:,} more"] if more else []))
            require_yes(sys.stdin)
        review_id = preview.review_id if preview else None
        result = client.retry(name, **filters, review_id=review_id, skip_delete_hooks=skip_delete_hooks)
    if output != "table":
        print_reply(result, output)
    elif result.check_count and not result.binding_count:
        say(f"Starting {count(result.check_count, 'failed check')} again.")
    elif result.binding_count:
        say(result.describe("member" if name else "placement" if member else "binding"))
        note(("See how it went: ", wording.command(f"failures {name or ''}".strip())))
    else:
        say("There is no such failure to retry.")


def _known_reason(text: str) -> str:
    known = {reason.lower(): reason.value for reason in Reason}
    if text.lower() in known:
        return known[text.lower()]
    nearest = difflib.get_close_matches(text.lower()[:100], known, n=1)
    hint = f"did you mean {known[nearest[0]]}?" if nearest else f"the reasons are {', '.join(Reason)}"
    raise typer.BadParameter(f"{text[:100]!r} is not a reason; {hint}", param_hint="--reason")
