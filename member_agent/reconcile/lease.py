"""The agent's right to write, and the name under which it asks for it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import secrets
import socket
import tempfile
import time
from pathlib import Path

from member_agent.apply.marker import Fence
from member_agent.apply.result import Interrupted


class NewerMarker(Interrupted):
    """A live object was written for newer work than the hub has sent, so the hub may have been restored."""

    def __init__(self, fence: Fence) -> None:
        self.fence = fence


class Lease:
    """The right to write for one hub. It lapses by itself, so a cut-off agent stops before another can start."""

    def __init__(self, seen: Fence) -> None:
        self.seen = seen
        """The newest work ever acted on, by us or by an agent whose marker we have met."""
        self._position = Fence()
        self._until = 0.0

    @property
    def lapsed(self) -> bool:
        return time.monotonic() >= self._until

    @property
    def may_write(self) -> bool:
        return not self.lapsed and self._position >= self.seen

    def renew(self, position: Fence, until: float) -> None:
        self._position, self._until = position, until
        self.observe(position)

    def observe(self, found: Fence) -> None:
        """Notes a marker's fence. One that is ahead of our position stops all writing until the hub has caught up."""
        self.seen = max(self.seen, found)

    def revoke(self) -> None:
        self._until = 0

    def fence(self, found: Fence) -> Fence:
        """The position to write into a marker that now has `found`. Changes nothing, so threads may call it."""
        if found > (position := self._position):
            raise NewerMarker(found)
        return position


def claim_instance(*setup: str) -> str:
    """A name that no other live process has, and that the next agent with this setup on this machine gets again.

    A killed agent could not release its lease. With the same name, its successor does not have to wait it out.
    """
    name = f"{socket.gethostname()}-{secrets.token_hex(8)}"
    key = hashlib.sha256("\0".join(setup).encode()).hexdigest()[:16]
    with contextlib.suppress(OSError):
        path = Path(tempfile.gettempdir(), f"fleethub-agent-{os.getuid()}-{key}.lock")
        # Never closed: the lock lasts as long as the process.
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file).st_uid == os.getuid():
            if earlier := os.read(file, 300).decode(errors="replace"):
                return earlier
            os.write(file, name.encode())
    return name
