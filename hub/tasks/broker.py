"""Passing hints on: task messages through Celery, and wake-ups to the processes that agents wait on."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import redis
from celery import Celery
from kombu.exceptions import KombuError
from redis.backoff import NoBackoff
from redis.retry import Retry

from fleet_api.errors import FleethubError
from hub import metrics
from hub.store.queue import Job
from hub.store.transaction import Hints, chunks

_log = logging.getLogger(__name__)
_SOCKET_SECONDS = 2
_REST_SECONDS = 2
_SHORT_DELAY = 0.1
# A larger fan-out is queued a slice at a time, so that a small placement never waits behind all of a huge one.
_SLICE = 20
# A message costs a third as much as the member's work itself, so those of a large fan-out are shared.
_MEMBERS_A_MESSAGE = 10


class Broker:
    """On Redis, or within this process if there is no `redis_url`. Publishing never raises."""

    def __init__(self, hub_id: str, redis_url: str | None) -> None:
        # Named after the hub, so that two hubs can share one Redis.
        self.channel = f"fleethub-{hub_id}"
        self.on_wake: Callable[[Iterable[int]], None] = lambda member_ids: None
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
        if not (hints.jobs or hints.unhurried or hints.members) or time.monotonic() < self._resting_until:
            return
        with self._publishing():
            if hints.members and self.redis:
                self.redis.publish(self.channel, ",".join(map(str, hints.members)))
            self._enqueue(hints.jobs, None)
            self._enqueue(hints.unhurried, max(_SHORT_DELAY, hints.delay))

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

    def _enqueue(self, jobs: Sequence[Job], delay: float | None) -> None:
        if not jobs:
            return
        now, later = (jobs, []) if delay else (jobs[:_SLICE], jobs[_SLICE:])
        with self.celery.producer_or_acquire() as producer:
            for kind, same in groupby(now, lambda job: job.kind):
                ids = [job.id for job in same]
                for some in chunks(ids, _MEMBERS_A_MESSAGE if kind == "member" and len(ids) >= _SLICE else 1):
                    name = f"fleethub.{kind}"
                    self.celery.send_task(name, some, countdown=delay, producer=producer, ignore_result=True)
            if later:
                self.celery.send_task("fleethub.fan_out", (later,), producer=producer, ignore_result=True)


def _connect(url: str) -> redis.Redis:
    try:
        return redis.Redis.from_url(
            url, socket_timeout=_SOCKET_SECONDS, socket_connect_timeout=_SOCKET_SECONDS, retry=Retry(NoBackoff(), 1)
        )
    except ValueError:
        raise FleethubError("FLEETHUB_REDIS_URL must look like redis://HOST:PORT/0 or rediss://HOST:PORT/0") from None
