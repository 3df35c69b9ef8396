"""Passing hints on: task messages through Celery, and wake-ups to the processes that agents wait on."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from queue import Empty, SimpleQueue

import redis
from celery import Celery
from kombu import Connection, Producer
from kombu.exceptions import KombuError

from fleet_api.errors import FleethubError
from hub import metrics
from hub.jobs.queues import QUEUE_OF
from hub.jobs.redis_address import CLUSTER_MODE, read_address
from hub.store.queue import JobKey
from hub.store.schema import TaskName
from hub.store.transaction import Hints

_log = logging.getLogger(__name__)
_REST_SECONDS = 2
_SHORT_DELAY = 0.1
# A fan-out of any size is this many messages at most, which take turns with all others.
_MESSAGES_PER_FAN_OUT = 4
# Fewer jobs than this are done sooner in one batch than in two.
_JOBS_A_MESSAGE: dict[TaskName, int] = {"member": 50, "placement": 12}


class Broker:
    """The carrier of hints: Redis, or this process's memory if there is no `redis_url`. Publishing never raises."""

    def __init__(self, hub_id: str, redis_url: str | None) -> None:
        # Named after the hub, so that two hubs can share one Redis.
        self.channel = f"fleethub-{hub_id}"
        self.on_wake: Callable[[Iterable[int]], None] = lambda member_ids: None
        self.on_unpublished: Callable[[Sequence[JobKey]], None] = lambda jobs: None
        """The callback for the jobs whose hints Redis did not take."""
        self.address = read_address(redis_url) if redis_url else None
        self.redis = self.address.client() if self.address else None
        self.celery = Celery("fleethub", set_as_current=False, fixups=[])
        # With ack emulation, a worker exits if Redis dies while it has a message. The sweep covers what is lost.
        on_redis: dict[str, object] = {"ack_emulation": False, "max_retries": 0}
        in_memory = {"broker_url": "memory://localhost", "broker_transport_options": {"polling_interval": 0.02}}
        self.celery.conf.update(
            self.address.celery_settings(on_redis) if self.address else in_memory,
            task_ignore_result=True,
            task_publish_retry=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            # A master that a failover makes a replica answers with errors, and does not close the connection.
            broker_channel_error_retry=True,
            worker_prefetch_multiplier=0,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
        )
        self._idle_connections: SimpleQueue[Connection] = SimpleQueue()
        self._resting_until = 0.0

    def queue_name(self, queue: str) -> str:
        return f"{self.channel}-{queue}"

    @property
    def is_away(self) -> bool:
        """Whether Redis has just failed to take a hint."""
        return time.monotonic() < self._resting_until

    def refuse_cluster_mode(self) -> None:
        """Refuses a Redis in cluster mode. One that cannot be reached is let through, since it carries only hints."""
        try:
            if self.redis:
                # Celery reads several keys at once. Only a cluster refuses that, or any database but the first.
                self.redis.exists("fleethub-a", "fleethub-b")
        except redis.RedisError as error:
            if isinstance(error, redis.exceptions.ClusterError | redis.exceptions.ClusterCrossSlotError) or (
                "cluster mode" in str(error)
            ):
                raise FleethubError(CLUSTER_MODE) from None

    def publish(self, hints: Hints) -> None:
        if hints.members and self.redis is None:
            self.on_wake(hints.members)
        if not (hints.jobs or hints.low_priority or hints.members):
            return
        if not self.is_away:
            with self._publishing() as producer:
                if hints.members and self.redis:
                    self.redis.publish(self.channel, ",".join(map(str, hints.members)))
                for jobs, delay in ((hints.jobs, None), (hints.low_priority, max(_SHORT_DELAY, hints.delay))):
                    for task, ids in messages_for(jobs):
                        self._send(producer, task, ids, delay)
                return
        # Those of low priority can wait for the next sweep.
        self.on_unpublished(hints.jobs)

    def requeue(self, task: TaskName, ids: Sequence[int]) -> bool:
        """Puts these jobs at the back of the queue. Returns whether that worked."""
        if not self.is_away:
            with self._publishing() as producer:
                self._send(producer, task, ids)
                return True
        return False

    @contextlib.contextmanager
    def _publishing(self) -> Iterator[Producer]:
        """Lends a producer, and reconnects after any error. Celery's own pool would stay with a demoted master."""
        try:
            connection = self._idle_connections.get_nowait()
        except Empty:
            connection = self.celery.connection_for_write()
        try:
            yield Producer(connection, auto_declare=False)
        except (KombuError, redis.RedisError, OSError) as error:
            metrics.REDIS_FAILURES.inc()
            # A frozen Redis would otherwise cost every request a timeout.
            self._resting_until = time.monotonic() + _REST_SECONDS
            _log.warning("Cannot reach Redis, so the sweep will pick this work up: %s", error)
            self._disconnect(connection)
        else:
            self._idle_connections.put(connection)

    def _disconnect(self, failed: Connection) -> None:
        failed.collect()
        with contextlib.suppress(Empty):
            for _ in range(self._idle_connections.qsize()):
                self._idle_connections.get_nowait().collect()
        if self.redis:
            self.redis.connection_pool.disconnect(inuse_connections=False)

    def _send(self, producer: Producer, task: TaskName, ids: Sequence[int], delay: float | None = None) -> None:
        queue = self.queue_name(QUEUE_OF[task])
        self.celery.send_task(
            f"fleethub.{task}", ids, countdown=delay, queue=queue, producer=producer, ignore_result=True
        )


def messages_for(jobs: Sequence[JobKey]) -> Iterator[tuple[TaskName, list[int]]]:
    """The jobs, shared out among messages. A slow job has one to itself, so that any thread can take it."""
    for task, same in groupby(jobs, lambda job: job.task):
        ids = [job.id for job in same]
        messages = len(ids)
        if size := _JOBS_A_MESSAGE.get(task):
            messages = min(math.ceil(len(ids) / size), _MESSAGES_PER_FAN_OUT)
        yield from ((task, ids[first::messages]) for first in range(messages))
