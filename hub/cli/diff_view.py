"""What a change does: to the spec, to the set of members, and to each object."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from fleet_api.models.operations import Diff, DiffGroup, DryRun, ObjectChange
from fleet_api.models.resources import FieldDiff, Takeover
from fleet_api.wording import count, some
from hub.cli import wording
from hub.cli.terminal import Line, Styled, Tone, fields, paragraphs

_MARKS: dict[str, tuple[str, Tone]] = {
    "Create": ("+", "good"),
    "Change": ("~", "busy"),
    "Prune": ("-", "bad"),
    "Release": ("=", "faint"),
}
_RELEASED = " (stays on the member, no longer managed)"


def changes(diff: Diff) -> list[Line]:
    moves = (("Create", diff.members_gained), ("Prune", diff.members_lost))
    members = [action_line(action, some(names, shown=20)) for action, names in moves if names]
    return paragraphs(
        [Styled("Spec", "strong"), *field_lines(diff.spec_changes, "  ")] if diff.spec_changes else [],
        [Styled("Members", "strong"), *members] if members else [],
        *map(_group, diff.groups),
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
    """A configuration file in a ConfigMap reads best line by line."""
    lines = list(difflib.unified_diff(before.split("\n"), after.split("\n"), n=1, lineterm=""))[3:]
    tones: dict[str, Tone] = {"+": "good", "-": "bad"}
    return [(indent, Styled("..." if line[0] == "@" else line, tones.get(line[0], "faint"))) for line in lines]


def _group(group: DiffGroup) -> list[Line]:
    if not (group.changes or group.error):
        return []
    tally = Counter[str](change.action for change in group.changes)
    summary = ", ".join(f"{tally[action]:,} to {action.lower()}" for action in _MARKS if tally[action])
    title = f"On {some(group.members)}" if group.members else "Objects"
    lines: list[Line] = [(Styled(title, "strong"), f": {summary}" if summary else "")]
    if group.error:
        lines.append(("  ", Styled("OverrideFailed", "bad"), f"  {group.error}"))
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
