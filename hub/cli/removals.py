"""Saying what a command takes away, asking first when that is a lot, and `fleethub confirm`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from fleet_api.errors import FleethubError
from fleet_api.models.removals import Impact, Removal
from fleet_api.wording import some
from hub.cli import diff_view, wording
from hub.cli.options import Output, PlacementName, connect
from hub.cli.polling import poll
from hub.cli.terminal import Line, Styled, note, report

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before a large removal.")]
_OBJECTS_SHOWN = 20
_PLANNING_SECONDS = 30


def may_ask(yes: bool, *, reads_stdin: bool = False) -> bool:
    """`helm template | fleethub apply -f -` is typed on a terminal too."""
    return not yes and sys.stderr.isatty() and (reads_stdin or sys.stdin.isatty())


def ask_if_large(removals: Iterable[Removal | None]) -> None:
    """Raises FleethubError unless there is no large removal, or the answer is yes."""
    large = [each for each in removals if each and each.large]
    if not large:
        return
    try:
        keyboard = sys.stdin if sys.stdin.isatty() else open("/dev/tty")  # noqa: SIM115
    except OSError:
        return  # The process has no terminal to read from.
    for each in large:
        note((Styled(each.placement, "strong"), f" would lose {each.message}:"), *object_lines(each))
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if keyboard.readline().strip().lower() not in ("y", "yes"):
        raise FleethubError("Nothing was changed.")


def impact_lines(name: str, impact: Impact) -> list[Line]:
    selection: list[Line] = [f"{name} {impact.selection.message}."] if impact.selection else []
    return selection + removal_lines([impact.removal] if impact.removal else [])


def removal_lines(removals: Sequence[Removal]) -> list[Line]:
    lines: list[Line] = []
    for each in removals:
        text = f"{each.placement} will lose {each.message}"
        if each.needs_confirmation:
            lines.append((f"{text}, once you run: ", wording.command(f"confirm {each.placement}")))
        else:
            lines.append(f"{text}.")
    return lines


def object_lines(removal: Removal, *, everything: bool = False) -> list[Line]:
    shown = sys.maxsize if everything else _OBJECTS_SHOWN
    lines: list[Line] = []
    for group in removal.groups[:shown]:
        lines.append(f"  From {some(group.members, shown)}:")
        lines += [diff_view.action_line("Prune", str(each.identity), "    ") for each in group.objects[:shown]]
        if len(group.objects) > shown:
            lines.append(f"    and {len(group.objects) - shown:,} more")
    if len(removal.groups) > shown:
        lines.append("  and more, from other members")
    return lines


def confirm(
    name: PlacementName,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Refuse unless this is what is held; status shows it.")
    ] = None,
    output: Output = "table",
) -> None:
    """Let a held removal go ahead: exactly the objects that status lists.

    Example: fleethub confirm shop
    """
    for placement in poll(lambda client: client.placement(name), timeout=_PLANNING_SECONDS):
        # Until then, status does not list what the latest change takes away.
        if placement.status.observed_generation >= placement.metadata.generation:
            break
    with connect() as client:
        removal = client.confirm(name, id=id)
    report(removal, output, f"{name} will lose {removal.message}:", *object_lines(removal))
