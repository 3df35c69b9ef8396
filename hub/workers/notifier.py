"""Sending each channel its messages, on a thread of its own, so that one which hangs holds up no other."""

from __future__ import annotations

import logging
import threading

import orjson

from fleet_api.errors import FleethubError
from hub.notifications import messages
from hub.store.database import Database
from hub.workers.webhook import post

_log = logging.getLogger(__name__)
# A round starts once a second at most, and Slack takes short bursts but only one message a second for long.
_MESSAGES_A_ROUND = 3


class Notifier:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._under_way: dict[int, threading.Thread] = {}

    def start_due(self) -> None:
        self._under_way = {id: thread for id, thread in self._under_way.items() if thread.is_alive()}
        for id in set(self._database.read(messages.due_channels)) - self._under_way.keys():
            self._under_way[id] = threading.Thread(target=self._run, args=[id], name=f"channel-{id}", daemon=True)
            self._under_way[id].start()

    def _run(self, id: int) -> None:
        try:
            send_waiting(self._database, id)
        except FleethubError as error:
            _log.warning("%s", error, extra={"task": "notify"})
        except Exception as error:
            # Its message could quote the channel's address.
            _log.error("Notifying failed with %s, and will be tried again", type(error).__name__)


def send_waiting(database: Database, id: int) -> None:
    """No transaction is open during a call."""
    for _ in range(_MESSAGES_A_ROUND):
        if (message := database.write(messages.claim, id)) is None:
            return
        body = orjson.dumps({"text": message.text, "unfurl_links": False})
        if failure := post(message.url, body, messages.CALL_SECONDS):
            database.write(messages.settle, message, failure.cause, failure.retry_after)
            _log.warning("The channel %s did not take a message: %s", message.channel.name, failure.cause)
            return
        database.write(messages.settle, message, None)
