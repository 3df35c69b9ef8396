"""Runs fleethub's own programs, from this Python, as child processes."""

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import httpx

from fleet_api.client import Client
from fleet_api.errors import ApiError
from localfleet.process import Process

# -P keeps a folder named "hub" in the working directory from hiding the package.
FLEETHUB = (sys.executable, "-P", "-m", "fleet_cli.main")
_AGENT = (sys.executable, "-P", "-m", "member_agent.main")


def hub_process(name: str, port: int, log: Path, env: Mapping[str, str]) -> Process:
    return Process(name, [*FLEETHUB, "serve", "--host", "127.0.0.1", "--port", str(port)], log, env)


def agent_process(
    member: str, hub_url: str, token_file: Path, kubeconfig: Path, log: Path, flags: Sequence[str] = ()
) -> Process:
    command = [*_AGENT, "--hub", hub_url, "--token-file", str(token_file), "--kubeconfig", str(kubeconfig), *flags]
    return Process(f"{member} agent", command, log)


def hub_is_ready(url: str) -> bool:
    try:
        # Plain HTTP has nothing to verify, and loading the system's certificates for each poll is slow.
        return httpx.get(f"{url}/readyz", timeout=10, trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


def agent_has_called(client: Client, member: str, since: datetime) -> bool:
    """A member's state can still be Ready from an earlier agent, so the time of the last call decides."""
    seen = client.member(member).last_seen_at
    return seen is not None and seen >= since


def token_works(url: str, token: str) -> bool:
    try:
        with Client(url, token) as client:
            client.whoami()
    except ApiError as error:
        if error.status != 401:
            raise
        return False
    return True
