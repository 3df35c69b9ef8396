"""Which hub a client talks to: the environment, else the context that `up`, `serve` or `login` saved."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fleet_api.errors import FleethubError


@dataclass(frozen=True)
class HubContext:
    url: str
    token: str = field(repr=False)
    ca_file: str | None = None


def context_file() -> Path:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Path(os.environ.get("FLEETHUB_CONTEXT_FILE") or config / "fleethub" / "context.json")


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, encoding="utf-8", delete=False) as file:
        file.write(text)
    os.replace(file.name, path)


def save_context(context: HubContext) -> None:
    write_private(context_file(), json.dumps(asdict(context), indent=2))


def switch_context(context: HubContext) -> Path | None:
    """Save a context. Returns where another that it replaces was kept, since that may be its token's only copy."""
    backup = None
    with contextlib.suppress(FleethubError):
        if (previous := saved_context()) and previous.token != context.token:
            backup = context_file().with_suffix(".previous.json")
            write_private(backup, context_file().read_text(encoding="utf-8"))
    save_context(context)
    return backup


def saved_context() -> HubContext | None:
    try:
        saved = json.loads(context_file().read_bytes())
        return HubContext(saved["url"], saved["token"], saved.get("ca_file"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FleethubError(f"Cannot read {context_file()} ({error}). Run fleethub login to replace it.") from None


def load_context() -> HubContext:
    url, token, ca_file = (os.environ.get(f"FLEETHUB_{name}", "").strip() for name in ("URL", "TOKEN", "CA_FILE"))
    saved = None if url and token else saved_context()
    # A saved token is never sent to another hub.
    if saved and url.rstrip("/") in ("", saved.url.rstrip("/")):
        return HubContext(saved.url, token or saved.token, ca_file or saved.ca_file)
    if not url:
        raise FleethubError(
            "No hub is set. Run fleethub up, fleethub serve or fleethub login, or set FLEETHUB_URL and FLEETHUB_TOKEN."
        )
    if not token:
        raise FleethubError(f"No token is set for {url}. Set FLEETHUB_TOKEN, or run fleethub login.")
    return HubContext(url, token, ca_file or None)


def new_token() -> str:
    # The prefix lets secret scanners find one, and keeps it from looking like a flag.
    return f"fh_{secrets.token_urlsafe(32)}"
