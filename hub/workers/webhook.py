"""The webhook task: signed calls for the events that people want to hear of, one at a time and in order."""

from __future__ import annotations

import asyncio
import hmac
import logging
import ssl
import threading
import time

import httpx
import orjson

from fleet_api.errors import FleethubError
from fleet_api.transport import proxy_for
from hub import metrics
from hub.settings import Settings
from hub.store.database import Database
from hub.workers import outbox

_log = logging.getLogger(__name__)
_CALLS_A_TASK = 1000


class Webhook:
    def __init__(self, database: Database, url: str, secret: str) -> None:
        self._database, self._url, self._secret = database, url, secret.encode(errors="surrogateescape")
        try:
            self._trust = httpx.create_ssl_context()
        except OSError as error:
            raise FleethubError(f"Cannot use SSL_CERT_FILE for the webhook: {error}") from None
        self._proxy = proxy_for(httpx.URL(url))
        database.write(outbox.begin)

    @classmethod
    def of(cls, database: Database, settings: Settings) -> Webhook | None:
        if settings.webhook_url is None or settings.webhook_secret is None:
            return None
        return cls(database, settings.webhook_url.get_secret_value(), settings.webhook_secret.get_secret_value())

    def is_due(self) -> bool:
        return self._database.read(outbox.is_due)

    def send_waiting(self, stopping: threading.Event) -> None:
        """No transaction is open during a call. After a failure, the sweep asks again when the pause is over."""
        for _ in range(_CALLS_A_TASK):
            if stopping.is_set() or (claim := self._database.write(outbox.claim)) is None:
                return
            failure = asyncio.run(self._call(orjson.dumps({"hubId": claim.hub_id, **claim.event.to_json()})))
            metrics.WEBHOOK_CALLS.labels("failed" if failure else "delivered").inc()
            self._database.write(outbox.settle, claim, delivered=failure is None)
            if failure:
                _log.warning(
                    "The webhook did not take event %s at attempt %s: %s", claim.event.id, claim.attempt, failure
                )
                return

    async def _call(self, body: bytes) -> str | None:
        sent_at = int(time.time())
        signature = hmac.digest(self._secret, b"%d.%b" % (sent_at, body), "sha256").hex()
        headers = {"Fleethub-Signature": f"t={sent_at},v1={signature}"}
        return await post(self._url, body, headers, self._trust, self._proxy, outbox.CALL_SECONDS)


async def post(
    url: str, body: bytes, headers: dict[str, str], trust: ssl.SSLContext, proxy: httpx.Proxy | None, seconds: float
) -> str | None:
    """Why it failed, if it did. Asynchronous only because httpx's own timeouts do not bound a call as a whole."""
    try:
        async with (
            asyncio.timeout(seconds),
            httpx.AsyncClient(verify=trust, timeout=None, proxy=proxy, trust_env=False) as client,
            client.stream(
                "POST", url, content=body, headers={"Content-Type": "application/json", **headers}
            ) as response,
        ):
            return None if response.is_success else f"it answered {response.status_code}"
    except TimeoutError:
        return f"no answer in {seconds} s"
    except httpx.RequestError as error:
        return str(error) or type(error).__name__
