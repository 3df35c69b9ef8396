"""The notification task: sending one channel its messages."""

from __future__ import annotations

import logging

import orjson

from hub.features.notifications import messages
from hub.features.notifications.webhook import post
from hub.store.claims import Claim
from hub.store.database import Database

_log = logging.getLogger(__name__)
# A run starts once a second at most, and Slack takes short bursts but only one message a second for long.
_MESSAGES_A_RUN = 3


def send_waiting(database: Database, claim: Claim) -> None:
    """Sends one channel the messages that wait for it. No transaction is open during a call."""
    for _ in range(_MESSAGES_A_RUN):
        claim.check()
        if (message := database.write(messages.next_message, claim.id)) is None:
            return
        body = orjson.dumps({"text": message.text, "unfurl_links": False})
        if failure := post(message.url, body, messages.CALL_SECONDS):
            database.write(messages.settle, message, failure.cause, failure.retry_after)
            _log.warning("The channel %s did not take a message: %s", message.channel.name, failure.cause)
            return
        database.write(messages.settle, message, None)
