"""Which proxy a call goes through."""

from __future__ import annotations

import contextlib
import re
from ipaddress import ip_address, ip_network
from urllib.request import getproxies

import httpx

from fleet_api.errors import FleethubError

# A proxy would reach its own loopback, not ours.
_NEVER_PROXIED = "localhost,127.0.0.0/8,::1"
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """The proxy that the environment names, by kubectl's rules.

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
