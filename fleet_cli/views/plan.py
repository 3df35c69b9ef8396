"""A tree's plan, for a terminal and for a pull request."""

import html
import re
from collections import Counter

from fleet_api.models.trees import Plan, PlannedPlacement
from fleet_api.wording import some
from fleet_cli.terminal import Line, Styled, Tone, paragraphs, printable
from fleet_cli.views.changes import diff_lines

_ACTIONS: dict[str, tuple[str, str, Tone]] = {
    "Create": ("to create", "would be created", "good"),
    "Change": ("to change", "would change", "busy"),
    "Remove": ("to remove", "would be removed", "bad"),
    "Refuse": ("refused", "is refused", "bad"),
    "Keep": ("unchanged", "would not change", "faint"),
}
# GitHub takes a comment of up to 65,536.
_MARKDOWN_CHARACTERS = 60_000


def plan_lines(plan: Plan) -> list[Line]:
    blocks: list[list[Line]] = [
        [Styled(_title(each), _ACTIONS[each.action][2]), *map(_indented, _details(each))] for each in _shown(plan)
    ]
    return paragraphs(*blocks, [_summary(plan)])


def plan_markdown(plan: Plan) -> list[Line]:
    """The plan as a pull request's comment. Text from the tree is escaped or fenced, so it cannot pose as ours."""
    lines, room = ["### fleethub plan", "", _summary(plan)], _MARKDOWN_CHARACTERS
    for number, each in enumerate(shown := _shown(plan)):
        details = [*(printable("".join(line)) for line in _details(each))]
        details += [printable(line) for problem in each.problems for line in problem.split("\n")]
        if sum(len(line) + 1 for line in details) > room / 2:
            details = ["It is too long for this page. Run fleethub plan to see it."]
        fence = "`" * max([3, *(len(run) + 1 for line in details for run in re.findall("`+", line))])
        title = f"<details open><summary>{html.escape(printable(_title(each)))}</summary>"
        block = ["", title, "", f"{fence}text", *details, fence, "", "</details>"]
        if (room := room - sum(len(line) + 1 for line in block)) < 0:
            return [*lines, "", f"And {len(shown) - number:,} more. Run `fleethub plan` to see them."]
        lines += block
    return [*lines]


def _shown(plan: Plan) -> list[PlannedPlacement]:
    """The placements to show, with those that most need a reviewer's look first."""
    order = ["Refuse", "Remove", "Change", "Create"]
    wanted = (each for each in plan.placements if each.action != "Keep")
    return sorted(wanted, key=lambda each: order.index(each.action))


def _summary(plan: Plan) -> str:
    counts = Counter[str](each.action for each in plan.placements)
    return "Placements: " + ", ".join(f"{counts[a]:,} {words[0]}" for a, words in _ACTIONS.items() if counts[a]) + "."


def _title(placement: PlannedPlacement) -> str:
    verb = _ACTIONS[placement.action][1]
    return f"{placement.name} {verb} ({placement.file})" if placement.name else f"{placement.file} {verb}"


def _details(placement: PlannedPlacement) -> list[Line]:
    if placement.action == "Remove":
        held = (
            f"Its {'objects' if placement.members else 'history'} would stay until: fleethub confirm {placement.name}"
        )
        return [
            f"It has left the tree, and is on {some(placement.members, 20) or 'no member'}.",
            held if placement.needs_confirmation else "It would be deleted at once, with no confirmation.",
        ]
    lines = diff_lines(placement.diff) if placement.diff else []
    if removal := placement.diff and placement.diff.removal:
        held = " That would wait for fleethub confirm." if removal.needs_confirmation else ""
        lines.append(f"It would lose {removal.message}.{held}")
    return lines


def _indented(line: Line) -> Line:
    return ("  ", line) if isinstance(line, str) else ("  ", *line)
