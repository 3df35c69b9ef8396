"""`fleethub up` and `fleethub down`: a fleet of real control planes on this machine."""

import contextlib
import importlib.util
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fleet_api.client import Client
from fleet_api.context import HubContext, context_file, saved_context
from fleet_api.errors import FleethubError
from fleet_cli.commands.access import switch_to
from fleet_cli.terminal import Styled, fields, note, paragraphs, say, table
from fleet_cli.views import wording

_DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        envvar="FLEETHUB_LOCAL_DIR",
        file_okay=False,
        show_default="~/.local/share/fleethub/local",
        help="The folder for the fleet's state, logs and kubeconfigs.",
    ),
]
_Members = Annotated[
    int | None,
    typer.Option(min=1, max=50, show_default="as many as last time, at first 2", help="How many members to run."),
]


_Prometheus = Annotated[
    bool, typer.Option("--prometheus", help="Also run a Prometheus on simulated metrics, as the endpoint `metrics`.")
]


def up(members: _Members = None, prometheus: _Prometheus = False, data_dir: _DataDir = None) -> None:
    """Start a local fleet in the background: a hub, and members that are real Kubernetes control planes.

    Example: fleethub up --members 3
    Example: fleethub up --prometheus
    """
    _require_local_fleet()
    from fleet_runtime.pinned_programs import find_program
    from localfleet.home import Home
    from localfleet.lifecycle import start
    from localfleet.product import token_works

    home = Home.at(data_dir)
    layout = start(home, members, report=lambda step: note(f"{step}."), prometheus=prometheus)
    context = HubContext(layout.hub_url, home.admin_token())
    if not token_works(context.url, context.token):
        raise FleethubError(
            "The local fleet is running, but its admin token has been rotated or revoked. Go on with the token that "
            "you have, or get a new one: fleethub down && fleethub up"
        )
    switch_to(context)
    with Client(context.url, context.token) as client:
        labels = {member.name: member.labels for member in client.members()}

    kubeconfigs = {name: str(home.member_dir(name) / "kubeconfig") for name in layout.member_ports}
    look = [str(find_program("kubectl")), "--kubeconfig", kubeconfigs["member-1"], "get", "ns"]
    folder = f" --data-dir {shlex.quote(str(home.path))}" if data_dir else ""
    access = [
        ("Hub and console", context.url),
        ("Sign in with", f"the token in {home.admin_token_file} (the fleethub command already has it)"),
    ]
    if layout.prometheus:
        access.append(("Prometheus", f"http://127.0.0.1:{layout.prometheus_port} (its metrics are simulated)"))
    rows = ((name, wording.labels(labels.get(name, {})), path) for name, path in kubeconfigs.items())
    steps = [
        ("Look inside", Styled(shlex.join(look), "strong")),
        ("Place something", wording.command("apply NAME -f FILE --wait available")),
        ("Stop", wording.command(f"down{folder}")),
    ]
    simulated = "The members' node is simulated: pods are reported as running, but no container runs."
    members_table = table(("MEMBER", "LABELS", "KUBECONFIG"), rows)
    say("", *paragraphs(fields(access), members_table, [simulated], fields(steps)))


def down(
    purge: Annotated[bool, typer.Option("--purge", help="Also delete the hub's and the members' data.")] = False,
    data_dir: _DataDir = None,
) -> None:
    """Stop the local fleet. The next `fleethub up` finds it as it was.

    Example: fleethub down --purge
    """
    _require_local_fleet()
    from localfleet.home import Home
    from localfleet.lifecycle import stop

    home = Home.at(data_dir)
    if not home.exists:
        say(f"There is no local fleet in {home.path}.")
        return
    token = home.admin_token() if home.admin_token_file.exists() else None
    say("Stopped the local fleet." if stop(home, purge=purge) else "The local fleet was not running.")
    if not purge:
        say(f"Its state is in {home.path}; fleethub up starts it again.")
        return
    say(f"Deleted its state from {home.path}.")
    with contextlib.suppress(FleethubError):
        if (saved := saved_context()) and saved.token == token:
            context_file().unlink()


def _require_local_fleet() -> None:
    if os.name != "posix":
        raise FleethubError("The local fleet needs Linux or macOS. On Windows, use WSL or docker compose.")
    if not all(importlib.util.find_spec(module) for module in ("psutil", "rattler")):
        raise FleethubError(
            "The local fleet needs fleethub's 'local' extra. Install fleethub again with it: "
            "in a checkout, pip install '.[local]'"
        )
