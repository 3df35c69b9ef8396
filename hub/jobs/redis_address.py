"""FLEETHUB_REDIS_URL, as each of its users needs it: Celery, and redis-py with and without asyncio."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleet_api.errors import FleethubError

_SOCKET_SECONDS = 2
_TIMEOUTS: dict[str, Any] = {
    "socket_timeout": _SOCKET_SECONDS,
    "socket_connect_timeout": _SOCKET_SECONDS,
    "socket_keepalive": True,
}
# The first spelling of each is one that both Celery and redis-py understand.
_TLS_CHECKS = {"ssl_cert_reqs": ("required", "cert_required"), "ssl_check_hostname": ("true", "yes", "1")}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_URL = re.compile(
    r"redis(?P<tls>s?)\+sentinel://(?:(?P<username>[^:/]*):(?P<password>[^/]*)@)?(?P<hosts>[^/@]+)"
    r"/(?P<master>[^/]+)(?:/(?P<db>\d{0,5}))?"
)
_HOST = re.compile(r"(\[[0-9a-fA-F:]+\]|[-\w.]+)(?::(\d{1,5}))?")
_SENTINEL_PORT = 26379
_FORMS = (
    "FLEETHUB_REDIS_URL must look like redis://HOST:PORT/0, rediss://HOST:PORT/0 or, for Sentinel, "
    "redis+sentinel://HOST:PORT,HOST:PORT/MASTER/0"
)
CLUSTER_MODE = (
    "FLEETHUB_REDIS_URL names a Redis in cluster mode, which fleethub cannot use. Give it a Redis with cluster mode "
    "disabled, or Sentinel."
)


@dataclass(frozen=True)
class Server:
    """One server, or a name that a failover moves to another."""

    url: str = field(repr=False)

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, **_TIMEOUTS, retry=Retry(NoBackoff(), 1))

    def async_client(self) -> redis.asyncio.Redis:
        return redis.asyncio.Redis.from_url(self.url, **_TIMEOUTS)

    def celery_settings(self, transport_options: dict[str, object]) -> dict[str, object]:
        return {"broker_url": self.url, "broker_transport_options": _TIMEOUTS | transport_options}


@dataclass(frozen=True)
class Sentinels:
    """The master that some Sentinels name. The dictionaries are arguments for redis-py."""

    hosts: list[tuple[str, int]]
    master: str
    db: int
    login: dict[str, str] = field(repr=False)
    sentinel_login: dict[str, str] = field(repr=False)
    tls: dict[str, Any]

    def client(self) -> redis.Redis:
        options = self._options(self.sentinel_login) | {"retry": Retry(NoBackoff(), 0)}
        sentinels = redis.Sentinel(self.hosts, sentinel_kwargs=options)
        client: redis.Redis = sentinels.master_for(
            self.master, db=self.db, retry=Retry(NoBackoff(), 1), **self._options(self.login)
        )
        return client

    def async_client(self) -> redis.asyncio.Redis:
        sentinels = redis.asyncio.Sentinel(self.hosts, sentinel_kwargs=self._options(self.sentinel_login))
        client: redis.asyncio.Redis = sentinels.master_for(self.master, db=self.db, **self._options(self.login))
        return client

    def celery_settings(self, transport_options: dict[str, object]) -> dict[str, object]:
        username, password = (quote(self.login.get(name, ""), safe="") for name in ("username", "password"))
        hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts)
        of_sentinels = self._options(self.sentinel_login) | {"retry": Retry(NoBackoff(), 0)}
        own = {"master_name": self.master, "sentinel_kwargs": of_sentinels}
        return {
            "broker_url": ";".join(f"sentinel://{username}:{password}@{host}/{self.db}" for host in hosts),
            "broker_use_ssl": self.tls or False,
            "broker_transport_options": _TIMEOUTS | transport_options | own,
        }

    def _options(self, login: dict[str, str]) -> dict[str, Any]:
        return {**_TIMEOUTS, **login, **self.tls, "ssl": bool(self.tls)}


RedisAddress = Server | Sentinels


def read_address(url: str) -> RedisAddress:
    """Raises FleethubError, which never quotes the address."""
    address, _, query = url.partition("?")
    scheme, options = address.partition("://")[0], dict(parse_qsl(query))
    if "cluster" in scheme:
        raise FleethubError(CLUSTER_MODE)
    if scheme.startswith("rediss"):
        # With a bare rediss://, Celery would accept any certificate.
        options |= _tls_checks(options)
    if "sentinel" in scheme:
        return _read_sentinels(address, options)
    server = Server(f"{address}?{urlencode(options)}" if scheme == "rediss" else url)
    try:
        server.client()
    except ValueError:
        raise FleethubError(_FORMS) from None
    return server


def _tls_checks(options: dict[str, str]) -> dict[str, str]:
    for name, accepted in _TLS_CHECKS.items():
        if options.get(name, accepted[0]).lower() not in accepted:
            raise FleethubError(
                f"Redis's certificate is always checked, so remove {name} from FLEETHUB_REDIS_URL. "
                "To trust a private CA, add ssl_ca_certs=FILE."
            )
    return {name: accepted[0] for name, accepted in _TLS_CHECKS.items()}


def _read_sentinels(address: str, options: dict[str, str]) -> Sentinels:
    parts = _SENTINEL_URL.fullmatch(address)
    named = [_HOST.fullmatch(host) for host in parts["hosts"].split(",")] if parts else []
    hosts = [(host[1].strip("[]"), int(host[2] or _SENTINEL_PORT)) for host in named if host]
    if not parts or len(hosts) < len(named) or any(port > 65535 for _, port in hosts):
        raise FleethubError(_FORMS)
    known = ["sentinel_username", "sentinel_password", *([*_TLS_FILES, *_TLS_CHECKS] if parts["tls"] else [])]
    if unknown := options.keys() - known:
        raise FleethubError(f"FLEETHUB_REDIS_URL has the option {min(unknown)}. It takes only {', '.join(known)}.")
    tls: dict[str, Any] = {name: options[name] for name in _TLS_FILES if name in options}
    return Sentinels(
        hosts,
        unquote(parts["master"]),
        int(parts["db"] or 0),
        login={name: unquote(parts[name]) for name in ("username", "password") if parts[name]},
        sentinel_login={name: text for name in ("username", "password") if (text := options.get(f"sentinel_{name}"))},
        tls=tls | {"ssl_cert_reqs": "required", "ssl_check_hostname": True} if parts["tls"] else {},
    )
