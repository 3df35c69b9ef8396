"""What a change takes away from members, and the prompt before a large removal."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from fleet_api.errors import FleethubError
from fleet_api.models.placements import ChangedPlacement
from fleet_api.models.removals import Impact, Removal
from fleet_api.wording import some
from fleet_cli.terminal import Line, Styled, note
from fleet_cli.views import wording
from fleet_cli.views.wording import action_line

_OBJECTS_SHOWN = 20


def may_ask(yes: bool, *, reads_stdin: bool = False) -> bool:
    """Whether a person can answer a prompt. That includes `helm template | fleethub apply -f -` on a terminal."""
    return not yes and sys.stderr.isatty() and (reads_stdin or sys.stdin.isatty())


def ask_if_large(removals: Iterable[Removal | None]) -> dict[str, str]:
    """The ids of the removals that the answer confirms, by placement. Raises FleethubError if the answer is no."""
    large = [each for each in removals if each and (each.large or each.confirmable)]
    if not large:
        return {}
    try:
        keyboard = sys.stdin if sys.stdin.isatty() else open("/dev/tty")  # noqa: SIM115
    except OSError:
        return {}  # The process has no terminal to read from.
    for each in large:
        note((Styled(each.placement, "strong"), f" would lose {each.message}:"), *object_lines(each))
        held = ("  After yes, the hub holds this until you run: ", wording.command(f"confirm {each.placement}"))
        stays_held = each.needs_confirmation and not each.confirmable
        note(held if stays_held else "  Yes starts deleting these at once, with no further confirmation.")
    require_yes(keyboard)
    return {each.placement: each.id for each in large if each.confirmable}


def require_yes(keyboard: TextIO) -> None:
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if keyboard.readline().strip().lower() not in ("y", "yes"):
        raise FleethubError("Nothing was changed.")


def impact_lines(name: str, impact: Impact) -> list[Line]:
    selection: list[Line] = [f"{name} {impact.selection.message}."] if impact.selection else []
    return selection + removal_lines([impact.removal] if impact.removal else [])


def change_lines(name: str, changed: ChangedPlacement, *, yes: bool) -> list[Line]:
    """What an apply or a rollback does. With `yes` no prompt has listed the objects that it confirms, so this does."""
    lines = impact_lines(name, changed)
    if yes and changed.removal and changed.removal.large and not changed.removal.needs_confirmation:
        lines += object_lines(changed.removal)
    if held := changed.status.held_removal:
        lines.append((f"Taking {held.message} still waits for: ", wording.command(f"confirm {name}")))
    return lines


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
        lines += [action_line("Prune", str(each.identity), "    ") for each in group.objects[:shown]]
        if len(group.objects) > shown:
            lines.append(f"    and {len(group.objects) - shown:,} more")
    if len(removal.groups) > shown:
        lines.append("  and more, from other members")
    return lines
