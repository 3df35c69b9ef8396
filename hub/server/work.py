"""The worker's process."""

from __future__ import annotations

import logging

from celery.signals import setup_logging, worker_ready
from prometheus_client import REGISTRY, start_http_server

from fleet_api.errors import FleethubError
from hub.server.opening import attach_broker, open_database
from hub.server.watchdog import stopping_if_replaced
from hub.services.operations.gauges import FleetGauges
from hub.settings import Settings
from hub.tasks.worker import Worker

_log = logging.getLogger(__name__)


def work(settings: Settings, concurrency: int, metrics_address: tuple[str, int] | None) -> None:
    database = open_database(settings)
    worker = Worker(database, attach_broker(settings, database), settings, concurrency)
    if metrics_address:
        host, port = metrics_address
        REGISTRY.register(FleetGauges(database))
        try:
            start_http_server(port, host)
        except (OSError, UnicodeError) as error:
            raise FleethubError(f"Cannot serve metrics on {host} port {port}: {error}.") from None
    # Celery leaves logging alone if this signal has a receiver.
    setup_logging.connect(lambda **_: None, weak=False)
    worker_ready.connect(lambda **_: _log.info("The worker is running"), weak=False)
    with stopping_if_replaced(database):
        worker.run()
