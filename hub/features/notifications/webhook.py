"""The webhook task: signed calls for the events that people want to hear of, one at a time and in order."""

from __future__ import annotations

import hmac
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

import httpx
import orjson

from fleet_api.errors import FleethubError
from fleet_api.http_client import CallError, HttpClient, Trust, retry_after
from fleet_api.proxies import proxy_for
from hub import metrics
from hub.features.notifications import outbox
from hub.settings import Settings
from hub.store.claims import Claim
from hub.store.database import Database

_log = logging.getLogger(__name__)
_CALLS_A_TASK = 1000


class Webhook:
    def __init__(self, database: Database, url: str, secret: str) -> None:
        self._url, self._secret = url, secret.encode(errors="surrogateescape")
        self._trust = Trust(os.environ.get("SSL_CERT_FILE"), with_system=True)
        # A mistake in these settings stops the worker at its start, where somebody is looking.
        try:
            _ = self._trust.context
        except OSError as error:
            raise FleethubError(f"Cannot use SSL_CERT_FILE for the webhook: {error}") from None
        proxy_for(httpx.URL(url))
        database.write(outbox.begin)

    @classmethod
    def of(cls, database: Database, settings: Settings) -> Webhook | None:
        if settings.webhook_url is None or settings.webhook_secret is None:
            return None
        return cls(database, settings.webhook_url.get_secret_value(), settings.webhook_secret.get_secret_value())

    def send_waiting(self, database: Database, claim: Claim) -> None:
        """Sends the events that wait, with no transaction open. After a failure, the sweep asks again later."""
        for _ in range(_CALLS_A_TASK):
            claim.check()
            if (call := database.write(outbox.next_call)) is None:
                return
            failure = self._call(orjson.dumps({"hubId": call.hub_id, **call.event.to_json()}))
            metrics.WEBHOOK_CALLS.labels("failed" if failure else "delivered").inc()
            asked = failure.retry_after if failure else 0
            database.write(outbox.settle, call, delivered=failure is None, retry_after=asked)
            if failure:
                _log.warning(
                    "The webhook did not take event %s at attempt %s: %s", call.event.id, call.attempt, failure.cause
                )
                return

    def _call(self, body: bytes) -> Undelivered | None:
        sent_at = int(time.time())
        signature = hmac.digest(self._secret, b"%d.%b" % (sent_at, body), "sha256").hex()
        headers = {"Fleethub-Signature": f"t={sent_at},v1={signature}"}
        return post(self._url, body, outbox.CALL_SECONDS, headers, self._trust)


@dataclass(frozen=True)
class Undelivered:
    cause: str
    retry_after: float = 0
    """The seconds for which the receiver asked to be left alone."""


def post(
    url: str, body: bytes, seconds: float, headers: Mapping[str, str] | None = None, trust: Trust | None = None
) -> Undelivered | None:
    """Sends JSON to a receiver. The result is None if the receiver took it."""
    headers = {"Content-Type": "application/json", **(headers or {})}
    try:
        with HttpClient(trust) as http:
            response = http.call("POST", url, body=body, headers=headers, seconds=seconds, max_bytes=0)
    except CallError as error:
        return Undelivered(str(error))
    if response.is_success:
        return None
    return Undelivered(f"it answered {response.status_code}", retry_after(response) or 0)
