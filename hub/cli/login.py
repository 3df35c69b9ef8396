"""`fleethub login`, and switching the saved context."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fleet_api.client import Client
from fleet_api.context import Context, context_file, save_context, saved_context, write_private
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
    previous = readable_context()
    if previous and previous.token != context.token:
        # A token is shown only once, so this may be its only copy.
        backup = context_file().with_suffix(".previous.json")
        write_private(backup, context_file().read_text())
        note(f"Your earlier context, for {previous.url}, is kept in {backup}.")
    save_context(context)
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
