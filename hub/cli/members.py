"""`fleethub member`: the clusters of the fleet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from fleet_api.client import Client
from fleet_api.errors import FleethubError
from fleet_api.models.members import Member, MemberPatch
from fleet_api.models.placements import Binding
from fleet_api.models.removals import MemberPreviewRequest
from fleet_api.wording import count
from hub.cli import enrolment, member_view, wording
from hub.cli.member_flags import parse_label, parse_taint
from hub.cli.options import DEFAULT_TIMEOUT, MemberName, Output, Timeout, checked, connect, label_selector
from hub.cli.polling import TimedOutError, poll, unless_gone
from hub.cli.progress import Progress
from hub.cli.removals import Yes, ask_if_large, may_ask, removal_lines
from hub.cli.terminal import Line, note, print_json, report, say

app = typer.Typer(
    help="Add, label, drain and remove members.\n\nExample: fleethub member add eu-1 --label env=prod --manifest"
)
app.command("add")(enrolment.add)
app.command("token")(enrolment.token)

_Wait = Annotated[bool, typer.Option("--wait", help="Wait until no placement is left on it.")]


@app.command("list")
def list_members(
    selectors: Annotated[
        list[str] | None, typer.Option("--selector", "-l", metavar="SELECTOR", help="Only those with these labels.")
    ] = None,
    output: Output = "table",
) -> None:
    """List the members.

    Example: fleethub member list -l env=prod
    """
    selector = str(label_selector(selectors)) if selectors else None
    with connect() as client:
        members = list(client.members(selector=selector))
    if output == "json":
        print_json(members)
    elif members:
        say(*member_view.member_table(members))
    elif selector:
        note("No member has those labels.")
    else:
        note(("There are no members. Add one: ", wording.command("member add NAME")))


@app.command()
def show(name: MemberName, output: Output = "table") -> None:
    """Show a member, its capacity and its placements.

    Example: fleethub member show eu-1
    """
    with connect() as client:
        member = client.member(name)
        if output == "json":
            print_json(member)
        else:
            say(*member_view.details(member, client.member_bindings(name)))


@app.command()
def label(
    name: MemberName,
    changes: Annotated[list[str], typer.Argument(metavar="KEY=VALUE", help="KEY- removes a label.")],
    yes: Yes = False,
    output: Output = "table",
) -> None:
    """Set or remove a member's labels. What that changes in overrides goes through each placement's rollout.

    Example: fleethub member label eu-1 env=prod spot-
    """
    added, removed = _added_and_removed(changes)
    change = {"labels": dict.fromkeys(removed) | dict(map(parse_label, added))}
    losses = _preview(name, change, yes)
    member = _update(name, change)
    report(member, output, f"{name} has the labels {wording.labels(member.labels) or '(none)'}")
    (say if output == "table" else note)(*losses)


@app.command()
def taint(
    name: MemberName,
    changes: Annotated[list[str], typer.Argument(metavar="KEY[=VALUE]", help="KEY- removes a taint.")],
    output: Output = "table",
) -> None:
    """Keep new placements off a member unless they tolerate the taint.

    Example: fleethub member taint eu-1 gpu=true:NoSchedule
    Example: fleethub member taint eu-1 gpu-
    """
    added, removed = _added_and_removed(changes)
    keys = [parse_taint(text)["key"] for text in removed]
    member = _update(name, {"addTaints": [parse_taint(text) for text in added], "removeTaints": keys})
    report(member, output, f"{name} has the taints {', '.join(map(str, member.taints)) or '(none)'}")


@app.command()
def cordon(name: MemberName, output: Output = "table") -> None:
    """Keep new placements off a member. Those that it has stay.

    Example: fleethub member cordon eu-1
    """
    report(_update(name, {"cordoned": True}), output, f"{name} is cordoned: it gets no new placements.")


@app.command()
def uncordon(name: MemberName, output: Output = "table") -> None:
    """End a cordon or a drain.

    Example: fleethub member uncordon eu-1
    """
    report(_update(name, {"cordoned": False}), output, f"{name} takes placements again.")


@app.command()
def drain(
    name: MemberName,
    yes: Yes = False,
    wait: _Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Cordon a member and move its placements away.

    A replacement comes up before the old copy goes, within each placement's disruption budget.

    Example: fleethub member drain eu-1 --wait
    """
    losses = _preview(name, {"draining": True}, yes)
    member = _update(name, {"draining": True})
    report(member, output, f"{name} is draining. To end that: fleethub member uncordon {name}")
    (say if output == "table" else note)(*losses)
    if wait:
        _wait_until_empty(name, timeout)
        (note if output == "json" else say)(f"{name} is drained.")


@app.command()
def remove(
    name: MemberName,
    delete_workloads: Annotated[
        bool, typer.Option("--delete-workloads", help="First withdraw what was placed on it. Its agent must be up.")
    ] = False,
    yes: Yes = False,
    wait: _Wait = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Take a member out of the fleet. Its workloads keep running, unless you ask otherwise.

    Example: fleethub member remove eu-1
    """
    losses = _preview(name, {"deleteWorkloads": True}, yes) if delete_workloads else []
    with connect() as client:
        client.remove_member(name, delete_workloads=delete_workloads)
    say(*losses)
    if not delete_workloads:
        say(f"{name} removed. Its workloads keep running; its agent's token no longer works.")
    elif wait:
        _wait_until_empty(name, timeout, until_gone=True)
        say(f"{name} removed, and its workloads withdrawn.")
    else:
        say(f"{name} will be removed once its workloads are withdrawn. Keep its agent running until then.")


@app.command()
def rejoin(name: MemberName, output: Output = "table") -> None:
    """Give a member's place and workloads to a rebuilt cluster.

    Example: fleethub member rejoin eu-1
    """
    with connect() as client:
        member = client.rejoin_member(name)
    report(member, output, f"The next cluster whose agent calls as {name} takes its place and gets its workloads.")
    note(("If that cluster has no agent yet: ", wording.command(f"member token {name} --manifest")))


def _added_and_removed(changes: Sequence[str]) -> tuple[list[str], list[str]]:
    return [text for text in changes if not text.endswith("-")], [text[:-1] for text in changes if text.endswith("-")]


def _preview(name: str, change: dict[str, Any], yes: bool) -> list[Line]:
    """What the change takes away, to be said once it is made. On a terminal, this asks before a large removal."""
    request = checked(MemberPreviewRequest, change)
    with connect() as client:
        removals = client.preview_member(name, request).removals
    if may_ask(yes):
        ask_if_large(removals)
    return removal_lines(removals)


def _update(name: str, changes: dict[str, Any]) -> Member:
    patch = checked(MemberPatch, changes)
    with connect() as client:
        return client.update_member(name, patch)


def _wait_until_empty(name: str, timeout: float, *, until_gone: bool = False) -> None:
    def bindings(client: Client) -> list[Binding]:
        return list(client.member_bindings(name))

    left: list[Binding] | None = None
    try:
        with Progress() as progress:
            for left in poll(unless_gone(bindings), timeout=timeout, tell=progress.tell):
                if left is None or not (left or until_gone):
                    return
                waiting_for = f"Waiting for {count(len(left), 'placement')} to leave {name}"
                progress.show(left, waiting_for, by_placement=True)
    except TimedOutError as error:
        lines = [f"{error}.", *_why_left(left or []), f"The hub carries on. See: fleethub member show {name}"]
        raise FleethubError("\n".join(lines)) from None


def _why_left(bindings: list[Binding]) -> Iterator[str]:
    with contextlib.suppress(FleethubError), connect() as client:
        for binding in bindings[:3]:
            status = client.placement(binding.placement).status
            scheduled = status.condition("Scheduled")
            why = status.rollout.kept or (scheduled.message if scheduled else status.message)
            yield f"{binding.placement}: {status.message if status.held_removal else why}"
