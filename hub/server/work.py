"""The worker's process."""

from __future__ import annotations

import logging

from celery.signals import setup_logging
from prometheus_client import start_http_server

from fleet_api.errors import FleethubError
from hub.server.opening import attach_broker, open_database
from hub.settings import Settings
from hub.tasks.worker import Worker

_log = logging.getLogger(__name__)


def work(settings: Settings, concurrency: int, metrics_address: tuple[str, int] | None) -> None:
    database = open_database(settings)
    worker = Worker(database, attach_broker(settings, database), settings, concurrency)
    if metrics_address:
        host, port = metrics_address
        try:
            start_http_server(port, host)
        except OSError as error:
            raise FleethubError(f"Cannot serve metrics on {host} port {port}: {error}.") from None
    # Celery leaves logging alone if this signal has a receiver.
    setup_logging.connect(lambda **_: None, weak=False)
    _log.info("The worker is running")
    worker.run()
