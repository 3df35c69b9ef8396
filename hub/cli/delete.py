"""`fleethub delete`."""

from __future__ import annotations

import contextlib
from typing import Annotated

import typer

from fleet_api.client import Client
from fleet_api.errors import FleethubError
from fleet_api.models.placements import Placement
from fleet_api.wording import some
from hub.cli import placement_view
from hub.cli.options import DEFAULT_TIMEOUT, Output, PlacementName, Timeout, connect
from hub.cli.polling import TimedOutError, poll, unless_gone
from hub.cli.progress import Progress
from hub.cli.removals import impact_lines
from hub.cli.terminal import note, print_json, say


def delete(
    name: PlacementName,
    abandon: Annotated[bool, typer.Option("--abandon", help="Leave its objects running on the members.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until every member has let go of it.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Withdraw a placement from its members, and then forget it.

    Objects whose loss would take data with it, such as Namespaces and CRDs, stay on the members.

    Example: fleethub delete shop --wait
    """
    with connect() as client:
        placement = client.delete(name, abandon=abandon)
        abandon = abandon or placement.spec.strategy.delete_strategy.propagation_policy == "Abandon"
        kept = "; its objects stay on the members" if abandon else ""
        if output == "json":
            print_json(placement)
        elif not wait:
            say(f"{name} is being deleted{kept}.")
        (say if output == "table" else note)(*impact_lines(name, placement))
        if wait:
            _wait_until_gone(client, placement, timeout)
            (note if output == "json" else say)(f"{name} deleted{kept}.")


def _wait_until_gone(client: Client, latest: Placement, timeout: float) -> None:
    name = latest.metadata.name
    try:
        with Progress() as progress:
            for reply in poll(unless_gone(lambda hub: hub.placement(name)), timeout=timeout, tell=progress.tell):
                # One that is not being deleted is a new placement of the same name.
                if reply is None or reply.metadata.deletion_timestamp is None:
                    return
                latest = reply
                awaited = f"fleethub confirm {name}" if reply.status.held_removal else f"the members to withdraw {name}"
                progress.show(reply.status.members, f"Waiting for {awaited}")
    except TimedOutError as error:
        with contextlib.suppress(FleethubError):
            note(*placement_view.failures(client, latest))
        if latest.status.held_removal:
            raise FleethubError(f"{error}. {latest.status.message}") from None
        remaining = some([binding.cluster_name for binding in latest.status.members])
        raise FleethubError(
            f"{error}. {name} is still on {remaining or 'the hub'}.\n"
            f"The hub carries on. To leave the objects where they are: fleethub delete {name} --abandon\n"
            "To give up on a member that is gone for good: fleethub member remove MEMBER"
        ) from None
