"""Ending a process that can no longer work with its database, so that its supervisor starts one that can."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from sqlalchemy import exc

from fleet_api.errors import FleethubError
from hub.errors import ReplacedError, UnavailableError
from hub.store.blobs import require_same_hub
from hub.store.database import Database
from hub.store.keyring import MissingKeyError

_CHECK_SECONDS = 2


@contextlib.contextmanager
def stopping_if_replaced(database: Database) -> Iterator[None]:
    """Shuts down as on SIGTERM, and raises why, if a restore brings another hub or a rotation an unknown key."""
    causes: list[FleethubError] = []
    ended = threading.Event()

    def watch() -> None:
        while not (causes or ended.wait(_CHECK_SECONDS)):
            try:
                database.read(require_same_hub)
            except (ReplacedError, MissingKeyError) as error:
                causes.append(error)
                os.kill(os.getpid(), signal.SIGTERM)
            except (UnavailableError, exc.DatabaseError):
                continue

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        if causes:
            raise causes[0]
