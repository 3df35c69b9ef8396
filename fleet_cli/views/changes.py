"""What a change does to the spec, the members and each object, and the prompt before a large removal."""

from __future__ import annotations

import difflib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from fleet_api.errors import FleethubError
from fleet_api.models.placements import ChangedPlacement
from fleet_api.models.removals import Impact, Removal
from fleet_api.models.resources import FieldDiff, Takeover
from fleet_api.wording import count, some
from fleet_cli.terminal import Line, Styled, Tone, fields, note, paragraphs
from fleet_cli.views import wording

if TYPE_CHECKING:
    from fleet_api.models.operations import Diff, DiffGroup, DryRun, ObjectChange

_MARKS: dict[str, tuple[str, Tone]] = {
    "Create": ("+", "good"),
    "Change": ("~", "busy"),
    "Prune": ("-", "bad"),
    "Release": ("=", "faint"),
}
_RELEASED = " (stays on the member, no longer managed)"
_OBJECTS_SHOWN = 20


def diff_lines(diff: Diff) -> list[Line]:
    moves = (("Create", diff.members_gained), ("Prune", diff.members_lost))
    members = [action_line(action, some(names, shown=20)) for action, names in moves if names]
    return paragraphs(
        [Styled("Spec", "strong"), *field_lines(diff.spec_changes, "  ")] if diff.spec_changes else [],
        [Styled("Members", "strong"), *members] if members else [],
        *map(_group, diff.groups),
        [Styled("When", "strong"), *(f"  {each.message}" for each in diff.arrivals)] if diff.arrivals else [],
        *_takeovers(diff.dry_runs or []),
        *_dry_runs(diff.dry_runs or []),
    )


def action_line(action: str, subject: str, indent: str = "  ") -> Line:
    mark, tone = _MARKS[action]
    return indent, Styled(f"{mark} {subject}", tone), _RELEASED if action == "Release" else ""


def field_lines(differences: Iterable[FieldDiff], indent: str) -> list[Line]:
    lines: list[Line] = []
    for each in differences:
        path = each.path or "/"
        if isinstance(each.before, str) and isinstance(each.after, str) and "\n" in each.before + each.after:
            lines += [f"{indent}{path}:", *_text_diff(each.before, each.after, f"{indent}  ")]
        else:
            before, after = Styled(wording.value(each.before), "bad"), Styled(wording.value(each.after), "good")
            lines.append((f"{indent}{path}: ", before, " -> ", after))
    return lines


def _text_diff(before: str, after: str, indent: str) -> list[Line]:
    """A diff of two texts, line by line. Otherwise a file in a ConfigMap would be shown as two long strings."""
    lines = list(difflib.unified_diff(before.split("\n"), after.split("\n"), n=1, lineterm=""))[3:]
    tones: dict[str, Tone] = {"+": "good", "-": "bad"}
    return [(indent, Styled("..." if line[0] == "@" else line, tones.get(line[0], "faint"))) for line in lines]


def _group(group: DiffGroup) -> list[Line]:
    if not (group.changes or group.error):
        return []
    counts = Counter[str](change.action for change in group.changes)
    summary = ", ".join(f"{counts[action]:,} to {action.lower()}" for action in _MARKS if counts[action])
    title = f"On {some(group.members)}" if group.members else "Objects"
    lines: list[Line] = [(Styled(title, "strong"), f": {summary}" if summary else "")]
    if group.error:
        lines.append(("  ", Styled(group.reason or "OverrideFailed", "bad"), f"  {group.error}"))
    return lines + [line for change in group.changes for line in _object(change)]


def _object(change: ObjectChange) -> list[Line]:
    lines = [action_line(change.action, str(change.identity)), *field_lines(change.fields, "      ")]
    if change.omitted_field_count:
        lines.append(f"      and {count(change.omitted_field_count, 'more field')}")
    return lines


def _takeovers(runs: Sequence[DryRun]) -> list[list[Line]]:
    alike: dict[str, tuple[Takeover, list[str]]] = {}
    for run in runs:
        for each in run.takeovers:
            alike.setdefault(each.model_dump_json(), (each, []))[1].append(run.cluster_name)
    return [
        [Styled(f"Taking over {each.identity} on {some(members)} changes", "strong"), *field_lines(each.fields, "  ")]
        for each, members in alike.values()
    ]


def _dry_runs(runs: Sequence[DryRun]) -> list[list[Line]]:
    refusals: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
    for run in runs:
        for each in run.failures:
            refusals[each.reason, str(each.identity), each.message, each.remedy].append(run.cluster_name)
    passed = [run.cluster_name for run in runs if run.answered and not run.failures]
    blocks: list[list[Line]] = [[f"The dry run passed on {some(passed)}."]] if passed else []
    if unchecked := max((run.unchecked_count for run in runs), default=0):
        where = some(run.cluster_name for run in runs if run.unchecked_count)
        blocks.append([f"Not checked on {where}: {count(unchecked, 'object')} whose Namespace or CRD is new."])
    for (reason, subject, message, remedy), members in refusals.items():
        title = (Styled(reason, "bad"), f"  {subject}, in the dry run on {some(members)}")
        blocks.append([title, *fields([("Cause", message), ("Remedy", remedy)], "  ")])
    return blocks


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
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if keyboard.readline().strip().lower() not in ("y", "yes"):
        raise FleethubError("Nothing was changed.")
    return {each.placement: each.id for each in large if each.confirmable}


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
