"""`fleethub delete` and `fleethub confirm`."""

import contextlib
import sys
import time
from graphlib import TopologicalSorter
from typing import Annotated

import typer

from fleet_api.client import Client
from fleet_api.errors import ApiError, FleethubError, InputError
from fleet_api.models.placements import ChangedPlacement, Placement
from fleet_api.models.removals import Removal
from fleet_api.wording import some
from fleet_cli.arguments.options import DEFAULT_TIMEOUT, Output, Timeout, connect, placement_names
from fleet_cli.terminal import Line, note, print_reply, remark, report, say
from fleet_cli.views.placement import failure_lines
from fleet_cli.views.progress import ProgressDisplay
from fleet_cli.views.removals import impact_lines, may_ask, object_lines, require_yes
from fleet_cli.waiting import TimedOutError, poll, unless_gone

_PLANNING_SECONDS = 30


def delete(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", autocompletion=placement_names, help="The placements.")
    ],
    abandon: Annotated[bool, typer.Option("--abandon", help="Leave its objects running on the members.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until every member has let go of it.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Withdraw placements from their members, and then forget them. One that is refused does not stop the others.

    Objects whose loss would take data with it, such as Namespaces and CRDs, stay on the members.

    Example: fleethub delete shop --wait
    """
    names, started, errors = list(dict.fromkeys(names)), list[ChangedPlacement](), list[str]()
    deadline = time.monotonic() + timeout

    def kept(placement: Placement) -> str:
        stays = abandon or placement.spec.strategy.delete_strategy.propagation_policy == "Abandon"
        return "; its objects stay on the members" if stays else ""

    with connect() as client:
        for name in _dependents_first(client, names):
            try:
                started.append(placement := client.delete(name, abandon=abandon))
            except ApiError as error:
                errors.append(str(error))
                continue
            if output == "table" and not wait:
                say(f"{name} is being deleted{kept(placement)}.")
            # Scripts read the one line that --wait prints to stdout.
            (note if wait or output != "table" else say)(*impact_lines(name, placement))
        if output != "table" and started:
            print_reply(started if len(names) > 1 else started[0], output)
        for placement in started if wait else ():
            left = max(round(deadline - time.monotonic()), 1) if timeout and len(names) > 1 else timeout
            try:
                _wait_until_gone(client, placement, left)
            except FleethubError as error:
                errors.append(str(error))
            else:
                remark(output, f"{placement.metadata.name} deleted{kept(placement)}.")
    if errors:
        raise FleethubError("\n".join(errors))


def _dependents_first(client: Client, names: list[str]) -> list[str]:
    """A placement waits only for the dependents that are already on their way out."""
    needed_by: dict[str, list[str]] = {name: [] for name in names}
    for name in names if len(names) > 1 else ():
        # Deleting it will say what is wrong.
        with contextlib.suppress(ApiError):
            for needed in needed_by.keys() & set(client.placement(name).spec.dependency_names):
                needed_by[needed].append(name)
    return list(TopologicalSorter(needed_by).static_order()) if any(needed_by.values()) else names


def _wait_until_gone(client: Client, latest: Placement, timeout: float) -> None:
    name = latest.metadata.name
    try:
        with contextlib.closing(ProgressDisplay()) as progress:
            for reply in poll(unless_gone(lambda hub: hub.placement(name)), timeout=timeout, tell=progress.tell):
                # One that is not being deleted is a new placement of the same name.
                if reply is None or reply.metadata.deletion_timestamp is None:
                    return
                latest = reply
                awaited = f"fleethub confirm {name}" if reply.status.held_removal else f"the members to withdraw {name}"
                holds = "".join(f". {hold.message.rstrip('.')}" for hold in reply.status.rollout.holds)
                progress.show(reply.status.members, f"Waiting for {awaited}{holds}")
    except TimedOutError as error:
        with contextlib.suppress(FleethubError):
            note(*failure_lines(client, latest))
        if latest.status.held_removal or latest.status.rollout.holds:
            raise FleethubError(f"{error}. {latest.status.message}") from None
        if waiting := next((each for each in latest.status.members if each.held_by), None):
            raise FleethubError(f"{error}. {name} is still on {waiting.cluster_name}. {waiting.message}") from None
        remaining = some([binding.cluster_name for binding in latest.status.members])
        raise FleethubError(
            f"{error}. {name} is still on {remaining or 'the hub'}.\n"
            f"The hub carries on. To leave the objects where they are: fleethub delete {name} --abandon\n"
            "To give up on a member that is gone for good: fleethub member remove MEMBER"
        ) from None


def confirm(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", autocompletion=placement_names, help="The placement.")
    ] = None,
    member: Annotated[
        str | None,
        typer.Option("--member", metavar="MEMBER", help="Instead, what every placement holds on this member."),
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Refuse unless this is what is held; status shows it.")
    ] = None,
    output: Output = "table",
) -> None:
    """Let a held removal go ahead: exactly the objects that status lists.

    If objects wait for another placement's charts instead, it lists them and gives the --id that deletes them.

    Example: fleethub confirm shop
    Example: fleethub confirm --member eu-1
    """
    if member and not name:
        _confirm_on_member(member, id, output)
        return
    if member or not name:
        raise InputError("Give either a placement or --member.")
    for placement in poll(lambda client: client.placement(name), timeout=_PLANNING_SECONDS):
        # Until then, status does not list what the latest change takes away.
        if placement.status.observed_generation >= placement.metadata.generation:
            break
    with connect() as client:
        removal = client.confirm(name, id=id)
    report(removal, output, f"{name} will lose {removal.message}:", *object_lines(removal))


def _confirm_on_member(member: str, id: str | None, output: Output) -> None:
    def lines(removals: list[Removal], verb: str) -> list[Line]:
        return [line for each in removals for line in (f"{each.placement} {verb} {each.message}:", *object_lines(each))]

    for held in poll(lambda client: client.member_removal(member), timeout=_PLANNING_SECONDS):
        if held.is_settled:
            break
    if held.removals and may_ask(yes=id is not None):
        note(*lines(held.removals, "would lose"))
        require_yes(sys.stdin)
    with connect() as client:
        confirmed = client.confirm_member(member, id=id or held.id)
    report(confirmed, output, *lines(confirmed.removals, "will lose"))
