"""`fleethub notify`: the chat channels that hear of failures."""

from typing import Annotated

import typer

from fleet_api.models.channels import ChannelRequest
from fleet_cli.arguments.options import Output, PlacementSelector, checked, comma_separated, connect, label_selector
from fleet_cli.terminal import Styled, report, say, table
from fleet_cli.views import wording

app = typer.Typer(help="Tell a chat channel of failures: one message for each cause, and one when it clears.")
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The channel.")]


@app.command("add")
def add_channel(
    name: _Name,
    slack: Annotated[
        str, typer.Option(metavar="URL", envvar="FLEETHUB_SLACK_URL", help="A Slack-compatible incoming webhook.")
    ],
    placements: Annotated[
        list[str] | None, typer.Option("--placement", metavar="GLOB", help="Only the placements with these names.")
    ] = None,
    selectors: PlacementSelector = None,
    console_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where links lead; by default, the hub's address as you use it.")
    ] = None,
    output: Output = "table",
) -> None:
    """Add a channel. Its address is stored encrypted, and never shown again.

    Example: fleethub notify add payments --slack https://chat.example.com/hooks/TOKEN -l team=payments
    """
    with connect() as client:
        values = {"name": name, "url": slack, "placements": comma_separated(placements)}
        request = values | {"selector": label_selector(selectors or ()), "consoleUrl": console_url or client.url}
        channel = client.add_channel(checked(ChannelRequest, request))
    report(channel, output, f"Failures are sent to {name}, at {channel.origin}.")


@app.command("list")
def list_channels(output: Output = "table") -> None:
    """List the channels, and why one does not take its messages.

    Example: fleethub notify list
    """
    with connect() as client:
        channels = list(client.channels())
    rows = (
        (each.name, each.origin, ", ".join(each.placements) or "*", str(each.selector), Styled(each.error or "", "bad"))
        for each in channels
    )
    advice = ("There are no channels. Add one: ", wording.command("notify add NAME --slack URL"))
    report(channels, output, *table(("NAME", "AT", "PLACEMENTS", "LABELS", "ERROR"), rows), if_none=advice)


@app.command("remove")
def remove_channel(name: _Name) -> None:
    """Stop sending to a channel.

    Example: fleethub notify remove payments
    """
    with connect() as client:
        client.remove_channel(name)
    say(f"Failures are no longer sent to {name}.")
