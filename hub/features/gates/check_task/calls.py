"""Asking an endpoint about each member of a round, within bounds of time and size."""

from __future__ import annotations

import base64
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache, partial
from urllib.parse import unquote

import httpx
import orjson

from fleet_api.http_client import CallError, HttpClient, TooLargeError, TooSlowError, Trust
from fleet_api.masking import Masker
from fleet_api.models.gates import EndpointRequest
from fleet_api.spec.query import MissingLabelError, expand_query
from fleet_api.spec.strategy import StageTask
from fleet_api.wording import moment
from hub.decisions.rollout.checks import Reading
from hub.features.gates.check_task import freshness, rounds
from hub.features.gates.check_task.answers import read_prometheus, read_webhook
from hub.features.gates.check_task.rounds import Round

_CHECK_SECONDS = 0.1
_LARGEST_ANSWER = 4 << 20
_LONGEST_RANGE_SECONDS = 366 * 86400
_LONGEST_QUOTE = 300
# Shorter parts of an address are words such as "v1", and masking those would garble every message.
_SHORTEST_SECRET = 8


def measure(round: Round, check_stopped: Callable[[], None]) -> dict[str, Reading]:
    """A reading for each member of the round, taken within the round's time. `check_stopped` may raise to end it."""
    endpoint, name = round.endpoint, round.task.endpoint

    def no_data(why: str) -> dict[str, Reading]:
        return dict.fromkeys(round.labels, Reading("NoData", why))

    if endpoint is None:
        return no_data(f"there is no such endpoint; an admin can run `fleethub endpoint add {name}`")
    if endpoint.type == "Prometheus" and not round.task.query:
        return no_data("it is a Prometheus, so the check needs a query")
    readings = no_data(f"it was too slow to be asked about every member in {round.seconds:g} s")
    members = iter(list(round.labels))
    deadline = time.monotonic() + round.seconds

    def ask_in_turn() -> None:
        for member in members:
            if time.monotonic() >= deadline:
                return
            reading = _ask(http, round, endpoint, member)
            quoted = f" ({_without_credentials(reading.quoted, endpoint)})" if reading.quoted else ""
            readings[member] = Reading(reading.result, reading.detail + quoted, reading.value)

    # These are daemon threads, because a pool's would keep a stopping worker alive until their calls ended.
    at_once = min(rounds.CALLS_AT_ONCE, len(readings))
    callers = [threading.Thread(target=ask_in_turn, name="check-call", daemon=True) for _ in range(at_once)]
    with HttpClient(_trust(endpoint.ca)) as http:
        for caller in callers:
            caller.start()
        try:
            for caller in callers:
                while caller.is_alive() and time.monotonic() < deadline:
                    caller.join(_CHECK_SECONDS)
                    check_stopped()
        finally:
            deadline = 0
        return dict(readings)


@lru_cache(16)
def _trust(ca: str | None) -> Trust:
    return Trust(ca=ca)


def _ask_prometheus(send: Callable[[str], httpx.Response], round: Round, member: str, query: str) -> Reading:
    """A reading that rests on no sample from before the member had the revision."""

    def read(text: str, task: StageTask = round.task) -> Reading:
        response = send(text)
        return read_prometheus(task, response.status_code, response.content)

    if (since := round.available_since.get(member)) is None:
        return read(query)
    reach, age = freshness.reach_of(query), round.started_at - since
    if reach.seconds > _LONGEST_RANGE_SECONDS:
        return Reading("NoData", "each range of the query must be a plain duration such as 5m, and at most a year")
    if reach.seconds and age < reach.seconds:
        until = moment(datetime.fromtimestamp(since + reach.seconds, UTC))
        return Reading("NoData", f"the query's range reaches back before the revision until {until}")
    if not reach.selectors or age > reach.seconds + freshness.LOOKBACK_SECONDS:
        return read(query)
    # This is asked first, because a sample that arrived between the two calls would vouch for an older one.
    unlimited = round.task.model_copy(update={"min": None, "max": None})
    is_new = read(freshness.has_only_new_samples(reach.selectors, since), unlimited)
    reading = read(query)
    if is_new.result == "Passed" or reading.result == "NoData":
        return reading
    return Reading(
        "NoData", "a series of the query may still show a sample from before the revision", quoted=is_new.quoted
    )


def _ask(http: HttpClient, round: Round, endpoint: EndpointRequest, member: str) -> Reading:
    task, labels, url = round.task, round.labels[member], httpx.URL(endpoint.url)
    try:
        query = task.query and expand_query(task.query, member, labels)
    except MissingLabelError as error:
        return Reading("NoData", f"the member has no label {error}, which the query uses")
    headers = httpx.Headers(endpoint.headers)
    call = partial(http.call, headers=headers, seconds=rounds.CALL_SECONDS, max_bytes=_LARGEST_ANSWER)
    try:
        if endpoint.type == "Prometheus":
            path = url.path.rstrip("/").removesuffix("/api/v1/query")
            url = url.copy_with(path=f"{path}/api/v1/query")
            return _ask_prometheus(
                lambda text: call("GET", url.copy_add_param("query", text)), round, member, str(query)
            )
        subject = {"placement": round.placement, "revision": round.revision, "stage": round.stage}
        about = {**subject, "when": round.when, "member": member, "labels": labels, "query": query}
        headers.setdefault("Content-Type", "application/json")
        response = call("POST", url, body=orjson.dumps(about))
        return read_webhook(task, response.status_code, response.content)
    except TooSlowError:
        return Reading("NoData", f"it did not answer in {rounds.CALL_SECONDS:g} s")
    except TooLargeError as error:
        return Reading("NoData", str(error))
    except CallError as error:
        return Reading("NoData", "it cannot be reached", quoted=str(error))


def _without_credentials(text: str, endpoint: EndpointRequest) -> str:
    """Masks the endpoint's credentials in its own words, which can repeat what it was sent."""
    url = httpx.URL(endpoint.url)
    parts = [*url.raw_path.decode().replace("?", "/").split("/"), *(value for _, value in url.params.multi_items())]
    secrets = [form for part in parts if len(part) >= _SHORTEST_SECRET for form in (part, unquote(part))]
    secrets += [value.rpartition(" ")[2] for value in endpoint.headers.values()]
    if url.userinfo:
        secrets += [url.password or url.username, base64.b64encode(f"{url.username}:{url.password}".encode()).decode()]
    text = Masker(short_values=secrets).mask(text, placeholder="***")
    return "".join(each if each.isprintable() else " " for each in text[:_LONGEST_QUOTE])
