"""`fleethub history`, `rollback`, `approve`, `pause` and `resume`."""

from __future__ import annotations

from typing import Annotated

import typer

from fleet_api.models.placements import Revision
from hub.cli import diff_view, wording
from hub.cli.options import DEFAULT_TIMEOUT, Output, PlacementName, Timeout, WaitFor, connect
from hub.cli.terminal import note, print_json, report, say, table
from hub.cli.waiting import follow


def history(
    name: PlacementName,
    revision: Annotated[int | None, typer.Option(min=1, metavar="N", help="Show what this revision changed.")] = None,
    against: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Compare --revision with this one, not the one before it.")
    ] = None,
    output: Output = "table",
) -> None:
    """List a placement's revisions, newest first, or show what one of them changed.

    Example: fleethub history shop
    Example: fleethub history shop --revision 3
    """
    if against and not revision:
        raise typer.BadParameter("--against needs --revision")
    with connect() as client:
        if revision:
            diff = client.revision_diff(name, revision, against=against)
            report(diff, output, *(diff_view.changes(diff) or ["There are no differences."]))
        else:
            revisions = list(client.revisions(name))
            header = ("REVISION", "OUTCOME", "AUTHOR", "AGE", "OBJECTS", "SIZE", "NOTE")
            report(revisions, output, *table(header, map(_row, revisions)))


def rollback(
    name: PlacementName,
    to: Annotated[int | None, typer.Option(min=1, metavar="N", help="The revision; by default, the previous.")] = None,
    wait: WaitFor = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Go back to an earlier revision, by making a new one with its content.

    Example: fleethub rollback shop --wait available
    Example: fleethub rollback shop --to 2
    """
    with connect() as client:
        placement = client.rollback(name, to=to)
        if output == "table":
            # The status tells of a rollback only once a worker has planned it.
            number = placement.status.revision
            origin = next((each.rollback for each in client.revisions(name) if each.number == number), None)
            source = f"revision {origin.to_revision}" if origin else "an earlier one"
            say(f"{name} is rolling back: revision {number} restores {source}.")
        if placement.metadata.paused:
            note((f"{name} is paused, so nothing moves until you run: ", wording.command(f"resume {name}")))
        if wait:
            follow(client, placement, wait, timeout, as_json=output == "json")
        elif output == "json":
            print_json(placement)
        else:
            note(("Follow it: ", wording.command(f"status {name} --watch")))


def approve(
    name: PlacementName,
    stage: Annotated[str, typer.Argument(metavar="STAGE", help="The stage that awaits approval.")],
    revision: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Refuse unless this is the revision being rolled out.")
    ] = None,
    output: Output = "table",
) -> None:
    """Let the current revision pass a stage's approval. Your token's name is recorded.

    Example: fleethub approve shop canary
    """
    with connect() as client:
        approval = client.approve(name, stage, revision=revision)
    where = "into" if approval.when == "Before" else "past"
    report(approval, output, f"Revision {approval.revision} of {name} may go {where} stage {approval.stage}.")


def pause(name: PlacementName, output: Output = "table") -> None:
    """Hold a rollout where it is. No further member gets a revision until it is resumed.

    Example: fleethub pause shop
    """
    with connect() as client:
        report(client.pause(name), output, (f"{name} is paused. To go on: ", wording.command(f"resume {name}")))


def resume(name: PlacementName, output: Output = "table") -> None:
    """Continue a paused rollout.

    Example: fleethub resume shop
    """
    with connect() as client:
        report(client.resume(name), output, f"{name} is resumed.")


def _row(revision: Revision) -> tuple[str, ...]:
    origin, text = revision.rollback, revision.message
    if origin:
        text = f"{'Automatic rollback' if origin.automatic else 'Rollback'} to revision {origin.to_revision}. {text}"
    return (
        str(revision.number),
        wording.state(revision.outcome),
        revision.author,
        wording.age(revision.created_at),
        str(revision.object_count),
        wording.size(revision.size_bytes),
        text,
    )
