"""HTTP to the hub, for clients and agents alike: TLS, proxies, the token, and errors in our own terms."""

from __future__ import annotations

import contextlib
import random
import re
import ssl
import time
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies

import httpx
import orjson

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError, InputError

# A proxy would reach its own loopback, not ours.
_NEVER_PROXIED = "localhost,127.0.0.0/8,::1"
_MOST_WAIT_SECONDS = 60
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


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
        """Send `body` as JSON and return the reply's bytes. Query values that are None are left out.

        After a 429 it waits as long as Retry-After says and sends again, within the timeout and for a minute at most.
        """
        deadline = time.monotonic() + min(timeout or self._http.timeout.read or _MOST_WAIT_SECONDS, _MOST_WAIT_SECONDS)
        while (response := self._send(method, path, body, query, headers, timeout)).status_code == 429:
            asked = re.fullmatch(r"[0-9]{1,6}", response.headers.get("retry-after", ""))
            # A little longer, so that those who were refused together do not return together.
            if not asked or time.monotonic() + (pause := int(asked[0]) + random.uniform(0.05, 0.3)) > deadline:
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
        timeout: float | None,
    ) -> httpx.Response:
        try:
            return self._http.request(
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

    def close(self) -> None:
        self._http.close()


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """The proxy that the environment names, by kubectl's rules. Pass it to a client with `trust_env=False`.

    httpx reads NO_PROXY itself, but fails on an IPv6 range and takes an IPv4 range for a single address.
    """
    settings = getproxies()
    scheme = url.scheme if url.scheme in settings else "all"
    exempt = re.findall(r"[^,\s]+", f"{_NEVER_PROXIED},{settings.get('no', '')}".lower())
    address = settings.get(scheme, "").strip()
    if not address or any(_covers(entry, url) for entry in exempt):
        return None
    with contextlib.suppress(httpx.InvalidURL):
        proxy = httpx.URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return httpx.Proxy(proxy)
    # The address can hold a password, so it is not quoted.
    raise FleethubError(
        f"{scheme.upper()}_PROXY must look like http://HOST:PORT. Correct it, or add {url.host} to NO_PROXY."
    )


def _covers(entry: str, url: httpx.URL) -> bool:
    if entry == "*":
        return True
    scheme, _, host = entry.rstrip("/").rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    if match := _HOST_AND_PORT.fullmatch(host):
        if int(match[2]) != (url.port or (443 if url.scheme == "https" else 80)):
            return False
        host = match[1]
    try:
        address = ip_address(url.host)
    except ValueError:
        domain = host.removeprefix("*")
        return url.host.endswith(domain) if domain.startswith(".") else f".{url.host}".endswith(f".{domain}")
    try:
        return address in ip_network(host.strip("[]"), strict=False)
    except ValueError:
        return False
