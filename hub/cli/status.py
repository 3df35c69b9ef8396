"""`fleethub status` and `fleethub list`."""

from __future__ import annotations

import contextlib
import itertools
import sys
from typing import Annotated

import typer

from fleet_api.client import Client
from fleet_api.models.placements import Placement, PlacementSummary
from hub.cli import placement_view, wording
from hub.cli.options import Output, PlacementName, ShowSecrets, connect
from hub.cli.polling import poll, unless_gone
from hub.cli.progress import Screen
from hub.cli.terminal import Line, is_interactive, note, print_json, say, table

_WATCH_PAUSE = 0.5


def status(
    name: PlacementName,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing changes, until Ctrl-C.")] = False,
    every_member: Annotated[
        bool, typer.Option("--all", help="List every member and held object, not only 20.")
    ] = False,
    show_secrets: ShowSecrets = False,
    output: Output = "table",
) -> None:
    """Show a placement's members, stages and conditions, and what has failed and why.

    Example: fleethub status shop
    Example: fleethub status shop --watch
    """

    def look(client: Client) -> tuple[Placement, list[Line]]:
        placement = client.placement(name, show_secrets=show_secrets)
        wanted = output == "table"
        return placement, placement_view.overview(client, placement, every_member=every_member) if wanted else []

    with connect() as client:
        first = look(client)
    later = poll(unless_gone(look), shortest_pause=_WATCH_PAUSE) if watch else ()
    in_place = watch and output == "table" and is_interactive(sys.stdout)
    shown = None
    with contextlib.closing(Screen(sys.stdout, transient=False)) as screen:
        for reply in itertools.chain([first], later):
            if reply is None:
                note(f"{name} was deleted.")
                return
            placement, lines = reply
            if in_place:
                screen.draw(lines)
            elif placement != shown and output == "json":
                print_json(placement, indent=None if watch else 2)
            elif placement != shown:
                say(*(["", "---"] if shown else []), *lines)
            shown = placement


def list_placements(output: Output = "table") -> None:
    """List the placements, with how many of their members are up to date, applied and available.

    Example: fleethub list
    """
    with connect() as client:
        placements = list(client.placements())
    if output == "json":
        print_json(placements)
    elif placements:
        header = ("NAME", "PHASE", "REVISION", "UPDATED", "APPLIED", "AVAILABLE", "FAILURES", "AGE", "NOTE")
        say(*table(header, map(_row, placements)))
    else:
        note(("There are no placements. Make one: ", wording.command("apply NAME -f FILE")))


def _row(placement: PlacementSummary) -> tuple[str, ...]:
    status, counts = placement.status, placement.status.member_counts
    return (
        placement.metadata.name,
        wording.state(status.phase),
        str(status.revision),
        *(f"{number}/{counts.selected}" for number in (counts.updated, counts.applied, counts.available)),
        str(status.failed_placement_count),
        wording.age(placement.metadata.creation_timestamp),
        "a removal waits for confirmation" if status.held_removal else "",
    )
