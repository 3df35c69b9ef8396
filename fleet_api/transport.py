"""HTTP to the hub, for clients and agents alike: TLS, the token, and errors in our own terms."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from typing import Any

import httpx
import orjson

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError, InputError
from fleet_api.proxy import proxy_for


class Transport:
    def __init__(self, url: str, token: str, *, ca_file: str | None = None, timeout: float = 120) -> None:
        self.url = url.rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise FleethubError(f"The hub's address must start with http:// or https://, not {url!r}.")
        self.set_token(token)
        try:
            # Loading the system's certificates takes longer than a whole request, so plain HTTP skips it.
            secure = self.url.startswith("https://")
            trust = ssl.create_default_context(cafile=ca_file) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            api = httpx.URL(f"{self.url}/api/v1")
            self._http = httpx.Client(
                base_url=api, verify=trust, timeout=timeout, proxy=proxy_for(api), trust_env=False
            )
        except OSError as error:
            raise FleethubError(f"Cannot use the CA file {ca_file}: {error}") from None
        except httpx.InvalidURL as error:
            raise FleethubError(f"{url!r} is not a hub's address: {error}") from None

    def set_token(self, token: str) -> None:
        if not (token and token.isascii() and token.isprintable()) or " " in token:
            raise FleethubError("The token is empty or has characters that no token has. Copy it again.")
        self._authorization = f"Bearer {token}"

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
        """Send `body` as JSON and return the reply's bytes. Query values that are None are left out."""
        try:
            response = self._http.request(
                method,
                path,
                content=None if body is None else orjson.dumps(body),
                params={key: value for key, value in (query or {}).items() if value is not None},
                headers={"Authorization": self._authorization, "Content-Type": "application/json", **(headers or {})},
                timeout=timeout or self._http.timeout,
            )
        except (UnicodeEncodeError, orjson.JSONEncodeError) as error:
            raise InputError(f"Cannot send that to the hub: {error}.") from None
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise HubUnreachableError(f"Cannot reach the hub at {self.url}: {cause}") from None
        if response.is_success:
            return response.content
        if response.headers.get("content-type", "").startswith("application/problem+json"):
            raise ApiError(response.status_code, response.json().get("detail", response.reason_phrase))
        raise ApiError(response.status_code, f"{self.url} answered {response.status_code} {response.reason_phrase}.")

    def close(self) -> None:
        self._http.close()
