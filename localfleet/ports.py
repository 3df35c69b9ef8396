"""Hands out TCP ports that stay ours while a server is stopped, even with several fleets on one machine."""

import fcntl
import functools
import os
import random
import socket
import tempfile
import threading
from pathlib import Path

from localfleet import LocalFleetError

# Below the range that the kernel gives to outgoing connections, which could take a stopped server's port.
_PORTS = range(20000, 30000)
_reserved: set[int] = set()
_mutex = threading.Lock()


def reserve_port(preferred: int | None = None) -> int:
    """Return a free port, `preferred` if possible, that no other caller gets while this process lives."""
    candidates = random.SystemRandom().sample(_PORTS, 200)
    with _mutex:
        for port in [preferred, *candidates] if preferred else candidates:
            if port not in _reserved and _is_free(port) and _claim(port):
                _reserved.add(port)
                return port
    raise LocalFleetError(f"Found no free port from {_PORTS[0]} to {_PORTS[-1]}. Stop some servers and try again.")


@functools.cache
def _ledger() -> int:
    path = Path(tempfile.gettempdir()) / f"fleethub-ports-{os.geteuid()}.lock"
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def _claim(port: int) -> bool:
    """Lock the port's byte of a shared file. The kernel lets go of it when the process ends."""
    try:
        fcntl.lockf(_ledger(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
    except OSError:
        return False
    return True


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
