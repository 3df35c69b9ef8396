"""Passing hints on: task messages through Celery, and wake-ups to the processes that agents wait on."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from urllib.parse import parse_qsl, urlencode

import redis
from celery import Celery
from kombu.exceptions import KombuError
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleet_api.errors import FleethubError
from hub import metrics
from hub.store.queue import JobKey
from hub.store.schema import TaskName
from hub.store.transaction import Hints

_log = logging.getLogger(__name__)
_SOCKET_SECONDS = 2
_REST_SECONDS = 2
_SHORT_DELAY = 0.1
# A fan-out of any size is this many messages at most, which take turns with all others.
MESSAGES_PER_FAN_OUT = 4
# Fewer members than this are done sooner in one batch than in two.
_MEMBERS_A_MESSAGE = 50
# The first spelling of each is one that both Celery and redis-py understand.
_TLS_CHECKS = {"ssl_cert_reqs": ("required", "cert_required"), "ssl_check_hostname": ("true", "yes", "1")}


class Broker:
    """On Redis, or within this process if there is no `redis_url`. Publishing never raises."""

    def __init__(self, hub_id: str, redis_url: str | None) -> None:
        # Named after the hub, so that two hubs can share one Redis.
        self.channel = f"fleethub-{hub_id}"
        self.on_wake: Callable[[Iterable[int]], None] = lambda member_ids: None
        self.redis_url = redis_url = _verifying(redis_url) if redis_url else None
        self.redis = _connect(redis_url) if redis_url else None
        self.celery = Celery("fleethub", broker=redis_url or "memory://localhost", set_as_current=False, fixups=[])
        on_redis = {
            # Otherwise a worker exits if Redis dies while it holds a message. The sweep covers what is lost.
            "ack_emulation": False,
            "max_retries": 0,
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "socket_keepalive": True,
        }
        self.celery.conf.update(
            task_default_queue=self.channel,
            task_ignore_result=True,
            task_publish_retry=False,
            broker_transport_options=on_redis if redis_url else {"polling_interval": 0.02},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_prefetch_multiplier=0,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
        )
        self._resting_until = 0.0

    def publish(self, hints: Hints) -> None:
        if hints.members and self.redis is None:
            self.on_wake(hints.members)
        if not (hints.jobs or hints.low_priority or hints.members) or time.monotonic() < self._resting_until:
            return
        with self._publishing():
            if hints.members and self.redis:
                self.redis.publish(self.channel, ",".join(map(str, hints.members)))
            self._enqueue(hints.jobs, None)
            self._enqueue(hints.low_priority, max(_SHORT_DELAY, hints.delay))

    def requeue(self, task: TaskName, ids: Sequence[int]) -> bool:
        """Put these at the back of the queue. Returns whether that worked."""
        if time.monotonic() >= self._resting_until:
            with self._publishing():
                self._send(task, ids)
                return True
        return False

    def publish_webhook(self) -> None:
        if time.monotonic() >= self._resting_until:
            with self._publishing():
                self.celery.send_task("fleethub.webhook", ignore_result=True)

    @contextlib.contextmanager
    def _publishing(self) -> Iterator[None]:
        try:
            yield
        except (KombuError, redis.RedisError, OSError) as error:
            metrics.REDIS_FAILURES.inc()
            # A frozen Redis would otherwise cost every request a timeout.
            self._resting_until = time.monotonic() + _REST_SECONDS
            _log.warning("Cannot reach Redis, so the sweep will pick this work up: %s", error)

    def _enqueue(self, jobs: Sequence[JobKey], delay: float | None) -> None:
        for task, same in groupby(jobs, lambda job: job.task):
            ids = [job.id for job in same]
            worthwhile = math.ceil(len(ids) / _MEMBERS_A_MESSAGE) if task == "member" else len(ids)
            messages = min(worthwhile, MESSAGES_PER_FAN_OUT)
            for first in range(messages):
                self._send(task, ids[first::messages], delay)

    def _send(self, task: TaskName, ids: Sequence[int], delay: float | None = None) -> None:
        self.celery.send_task(f"fleethub.{task}", ids, countdown=delay, ignore_result=True)


def _verifying(url: str) -> str:
    """The address with both TLS checks spelled out. Given a bare rediss://, Celery would accept any certificate."""
    if not url.startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    for name, accepted in _TLS_CHECKS.items():
        if options.get(name, accepted[0]).lower() not in accepted:
            raise FleethubError(
                f"Redis's certificate is always checked, so remove {name} from FLEETHUB_REDIS_URL. "
                "To trust a private CA, add ssl_ca_certs=FILE."
            )
        options[name] = accepted[0]
    return f"{address}?{urlencode(options)}"


def _connect(url: str) -> redis.Redis:
    try:
        return redis.Redis.from_url(
            url, socket_timeout=_SOCKET_SECONDS, socket_connect_timeout=_SOCKET_SECONDS, retry=Retry(NoBackoff(), 1)
        )
    except ValueError:
        raise FleethubError("FLEETHUB_REDIS_URL must look like redis://HOST:PORT/0 or rediss://HOST:PORT/0") from None
