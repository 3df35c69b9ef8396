"""Asking an endpoint about each member of a round, within bounds of time and size."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import ssl
from functools import lru_cache
from urllib.parse import unquote

import httpx

from fleet_api.errors import FleethubError
from fleet_api.models.gates import EndpointRequest
from fleet_api.spec.query import MissingLabelError, expand_query
from fleet_api.transport import proxy_for
from hub.check_task import rounds
from hub.check_task.answers import read_prometheus, read_webhook
from hub.check_task.rounds import Round
from hub.rollout.checks import Reading

_LARGEST_ANSWER = 4 << 20
_LONGEST_QUOTE = 300
# Shorter parts of an address are words such as "v1", and masking those would garble every message.
_SHORTEST_SECRET = 8


async def measure(claimed: Round) -> dict[str, Reading]:
    """Asynchronous because httpx's own timeouts do not bound a call as a whole."""
    endpoint, name = claimed.endpoint, claimed.task.endpoint

    def no_data(why: str) -> dict[str, Reading]:
        return dict.fromkeys(claimed.labels, Reading("NoData", why))

    if endpoint is None:
        return no_data(f"there is no such endpoint; an admin can run `fleethub endpoint add {name}`")
    if endpoint.type == "Prometheus" and not claimed.task.query:
        return no_data("it is a Prometheus, so the check needs a query")
    try:
        proxy, trust = proxy_for(httpx.URL(endpoint.url)), _trust(endpoint.ca)
    except (FleethubError, OSError) as error:
        return no_data(f"the worker cannot call it: {error}")
    readings = no_data(f"it was too slow to be asked about every member in {claimed.seconds:g} s")
    members = iter(claimed.labels)

    async def ask_in_turn() -> None:
        for member in members:
            reading = await _ask(client, claimed, endpoint, member)
            quoted = f" ({_masked(reading.quoted, endpoint)})" if reading.quoted else ""
            readings[member] = Reading(reading.result, reading.detail + quoted, reading.value)

    # Compressed, a small answer could be of any size once read.
    headers = httpx.Headers(endpoint.headers)
    headers["Accept-Encoding"] = "identity"
    async with httpx.AsyncClient(headers=headers, verify=trust, timeout=None, proxy=proxy, trust_env=False) as client:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(claimed.seconds), asyncio.TaskGroup() as group:
                for _ in range(rounds.CALLS_AT_ONCE):
                    group.create_task(ask_in_turn())
    return readings


@lru_cache(16)
def _trust(ca: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca) if ca else httpx.create_ssl_context()


async def _ask(client: httpx.AsyncClient, claimed: Round, endpoint: EndpointRequest, member: str) -> Reading:
    task, labels, url = claimed.task, claimed.labels[member], httpx.URL(endpoint.url)
    try:
        query = task.query and expand_query(task.query, member, labels)
    except MissingLabelError as error:
        return Reading("NoData", f"the member has no label {error}, which the query uses")
    if endpoint.type == "Prometheus":
        path = url.path.rstrip("/").removesuffix("/api/v1/query")
        url = url.copy_with(path=f"{path}/api/v1/query").copy_add_param("query", query)
        call, read = client.stream("GET", url), read_prometheus
    else:
        subject = {"placement": claimed.placement, "revision": claimed.revision, "stage": claimed.stage}
        about = {**subject, "when": claimed.when, "member": member, "labels": labels, "query": query}
        call, read = client.stream("POST", url, json=about), read_webhook
    try:
        async with asyncio.timeout(rounds.CALL_SECONDS), call as response:
            body = bytearray()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > _LARGEST_ANSWER:
                    return Reading("NoData", f"its answer is larger than {_LARGEST_ANSWER >> 20} MiB")
            return read(task, response.status_code, bytes(body))
    except TimeoutError:
        return Reading("NoData", f"it did not answer in {rounds.CALL_SECONDS:g} s")
    except (httpx.HTTPError, OSError, UnicodeError) as error:
        return Reading("NoData", "it cannot be reached", quoted=str(error) or type(error).__name__)


def _masked(text: str, endpoint: EndpointRequest) -> str:
    """An endpoint's own words can repeat the credentials that it was sent."""
    url = httpx.URL(endpoint.url)
    parts = [*url.raw_path.decode().replace("?", "/").split("/"), *(value for _, value in url.params.multi_items())]
    secrets = [form for part in parts if len(part) >= _SHORTEST_SECRET for form in (part, unquote(part))]
    secrets += [value.rpartition(" ")[2] for value in endpoint.headers.values()]
    if url.userinfo:
        secrets += [url.password or url.username, base64.b64encode(f"{url.username}:{url.password}".encode()).decode()]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return "".join(each if each.isprintable() else " " for each in text[:_LONGEST_QUOTE])
