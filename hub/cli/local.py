"""`fleethub up` and `fleethub down`: a fleet of real control planes on this machine."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from fleet_api.context import Context, context_file, save_context, saved_context, write_private
from fleet_api.errors import FleethubError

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


def up(members: _Members = None, data_dir: _DataDir = None) -> None:
    """Start a local fleet in the background: a hub, and members that are real Kubernetes control planes.

    Example: fleethub up --members 3
    """
    with _local_fleet():
        from fleet_api.client import Client
        from localfleet.home import Home
        from localfleet.lifecycle import start
        from localfleet.programs import find_program

        home = Home.at(data_dir)
        layout = start(home, members, report=_note)
        context = Context(layout.hub_url, home.admin_token())
        _switch_to(context)
        with Client(context.url, context.token) as client:
            labels = {member.name: member.labels for member in client.members()}

        print(f"\nHub and console  {context.url}")
        print(f"Sign in with     the token in {home.admin_token_file} (the fleethub command already has it)\n")
        for name in layout.member_ports:
            print(f"{name}  {','.join(f'{key}={value}' for key, value in sorted(labels.get(name, {}).items()))}")
            print(f"  kubeconfig: {home.member_dir(name) / 'kubeconfig'}")
        look = [find_program("kubectl"), "--kubeconfig", home.member_dir("member-1") / "kubeconfig", "get", "ns"]
        print("\nThe members' node is simulated: pods are reported as running, but no container runs.")
        print(f"Look inside      {shlex.join(map(str, look))}")
        print("Place something  fleethub apply NAME -f FILE --wait available")
        print(f"Stop             fleethub down{f' --data-dir {shlex.quote(str(home.path))}' if data_dir else ''}")


def down(
    purge: Annotated[bool, typer.Option("--purge", help="Also delete the hub's and the members' data.")] = False,
    data_dir: _DataDir = None,
) -> None:
    """Stop the local fleet. The next `fleethub up` finds it as it was.

    Example: fleethub down --purge
    """
    with _local_fleet():
        from localfleet.home import Home
        from localfleet.lifecycle import stop

        home = Home.at(data_dir)
        if not home.exists:
            print(f"There is no local fleet in {home.path}.")
            return
        token = home.admin_token() if home.admin_token_file.exists() else None
        print("Stopped the local fleet." if stop(home, purge=purge) else "The local fleet was not running.")
        if not purge:
            print(f"Its state is in {home.path}; fleethub up starts it again.")
            return
        print(f"Deleted its state from {home.path}.")
        if (saved := _readable_context()) and saved.token == token:
            context_file().unlink()


@contextlib.contextmanager
def _local_fleet() -> Iterator[None]:
    if os.name != "posix":
        raise FleethubError("The local fleet needs Linux or macOS. On Windows, use WSL or docker compose.")
    if not all(importlib.util.find_spec(module) for module in ("psutil", "rattler")):
        raise FleethubError(
            "The local fleet needs fleethub's 'local' extra. Install fleethub again with it: "
            "in a checkout, pip install '.[local]'"
        )
    try:
        yield
    except OSError as error:
        raise FleethubError(f"Cannot use {error.filename or 'the local fleet'}: {error.strerror}.") from None


def _switch_to(context: Context) -> None:
    previous = _readable_context()
    if previous and previous.token != context.token:
        # A token is shown only once, so this may be its only copy.
        backup = context_file().with_suffix(".previous.json")
        write_private(backup, context_file().read_text())
        _note(f"The fleethub command now talks to this fleet. Your context for {previous.url} is kept in {backup}")
    save_context(context)
    for variable, ours in (("FLEETHUB_URL", context.url), ("FLEETHUB_TOKEN", context.token)):
        if os.environ.get(variable, "").rstrip("/") not in ("", ours):
            _note(f"{variable} is set for another hub. Unset it to use this fleet")


def _readable_context() -> Context | None:
    with contextlib.suppress(FleethubError):
        return saved_context()
    return None


def _note(text: str) -> None:
    print(f"{text}.", file=sys.stderr, flush=True)
