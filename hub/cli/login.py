"""`fleethub login`, and switching the saved context."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fleet_api.client import Client
from fleet_api.context import Context, saved_context, switch_context
from fleet_api.errors import FleethubError
from hub.cli.terminal import note, say

_LONGEST_TOKEN = 4096


def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="The hub, such as https://hub.example.com.")],
    token: Annotated[
        str | None,
        typer.Option(
            "--token", metavar="TOKEN", help="By default it is asked for, or read from stdin, which is safer."
        ),
    ] = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, resolve_path=True, metavar="FILE", help="The hub's private CA."),
    ] = None,
) -> None:
    """Check a token with a hub, and save both for the other commands.

    Example: fleethub login https://hub.example.com
    Example: fleethub login https://hub.example.com --ca-file ca.pem < token.txt
    """
    context = Context(url.strip().rstrip("/"), (token or _ask_for_token()).strip(), str(ca_file) if ca_file else None)
    with Client(context.url, context.token, ca_file=context.ca_file, timeout=30) as client:
        identity = client.whoami()
    switch_to(context)
    say(f"Signed in to {context.url} as {identity.name} ({identity.role}).")


def switch_to(context: Context) -> None:
    if backup := switch_context(context):
        note(f"Your earlier context is kept in {backup}.")
    for variable, ours in (("FLEETHUB_URL", context.url), ("FLEETHUB_TOKEN", context.token)):
        if os.environ.get(variable, "").rstrip("/") not in ("", ours):
            note(f"{variable} is set to something else, and wins over the saved context. Unset it.")


def readable_context() -> Context | None:
    with contextlib.suppress(FleethubError):
        return saved_context()
    return None


def _ask_for_token() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Token", hide_input=True, err=True))
    return sys.stdin.buffer.read(_LONGEST_TOKEN).decode("utf-8-sig", "replace")
