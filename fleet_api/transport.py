"""Calls to the hub, for clients and agents alike: the token, waiting out a 429, and errors in our own terms."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping
from typing import Any

import httpx
import orjson

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError, InputError
from fleet_api.http_client import CallError, HttpClient, Trust, retry_after
from fleet_api.job_tokens import renewed
from fleet_api.limits import MAX_REQUEST_BYTES
from fleet_api.proxies import proxy_for

_MOST_WAIT_SECONDS = 60
# The timeout is for silence. A large placement on a slow link needs longer than that as a whole.
_TIMEOUTS_A_CALL = 10
# A diff contains two revisions, as escaped text.
_LARGEST_REPLY = 4 * MAX_REQUEST_BYTES


class Transport:
    def __init__(self, url: str, token: str, *, ca_file: str | None = None, timeout: float = 120) -> None:
        self.url = url.rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise FleethubError(f"The hub's address must start with http:// or https://, not {url!r}.")
        self.set_token(token)
        self._timeout = timeout
        trust = Trust(ca_file)
        self._http = HttpClient(trust)
        # A mistake in these settings is named now, because an agent would retry a failed call for ever.
        try:
            proxy_for(httpx.URL(self.url))
            if self.url.startswith("https://"):
                _ = trust.context
        except OSError as error:
            raise FleethubError(f"Cannot use the CA file {ca_file}: {error}") from None
        except httpx.InvalidURL as error:
            raise FleethubError(f"{url!r} is not a hub's address: {error}") from None

    def set_token(self, token: str) -> None:
        if not (token and token.isascii() and token.isprintable()) or " " in token:
            raise FleethubError("The token is empty or has characters that no token has. Copy it again.")
        self._token = token

    @property
    def _authorization(self) -> str:
        return f"Bearer {self._token}"

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> bytes:
        """Send `body` as JSON and return the reply's bytes. Query values that are None are left out.

        After a 429 it waits as long as Retry-After says and sends again, within the timeout and for a minute at most.
        """
        timeout = timeout or self._timeout
        deadline = time.monotonic() + min(timeout, _MOST_WAIT_SECONDS)
        while (response := self._send(method, path, body, query, headers, timeout)).status_code == 429:
            asked = retry_after(response)
            # A little longer, so that those who were refused together do not return together.
            if asked is None or time.monotonic() + (pause := asked + random.uniform(0.05, 0.3)) > deadline:
                break
            time.sleep(pause)
        if response.is_success:
            return response.content
        if response.headers.get("content-type", "").startswith("application/problem+json"):
            raise ApiError(response.status_code, response.json().get("detail", response.reason_phrase))
        raise ApiError(response.status_code, f"{self.url} answered {response.status_code} {response.reason_phrase}.")

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
        timeout: float,
    ) -> httpx.Response:
        if (token := renewed(current := self._token)) != current:
            self.set_token(token)
        params = {key: value for key, value in (query or {}).items() if value is not None}
        try:
            return self._http.call(
                method,
                httpx.URL(f"{self.url}/api/v1{path}", params=params),
                body=None if body is None else orjson.dumps(body),
                headers={"Authorization": self._authorization, "Content-Type": "application/json", **(headers or {})},
                idle_seconds=timeout,
                seconds=_TIMEOUTS_A_CALL * timeout,
                max_bytes=_LARGEST_REPLY,
            )
        except (UnicodeEncodeError, orjson.JSONEncodeError, httpx.InvalidURL) as error:
            raise InputError(f"Cannot send that to the hub: {error}.") from None
        except CallError as error:
            raise HubUnreachableError(f"Cannot reach the hub at {self.url}: {error}") from None

    def close(self) -> None:
        self._http.close()
