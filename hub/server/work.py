"""The worker's process."""

from __future__ import annotations

from collections.abc import Collection

from prometheus_client import REGISTRY

from fleet_runtime.listening import serve_metrics
from hub.features.monitoring.gauges import FleetGauges
from hub.jobs.worker import Worker
from hub.server.opening import attach_broker, open_database, tune_interpreter
from hub.server.watchdog import stopping_if_replaced
from hub.settings import Settings


def work(
    settings: Settings, concurrency: int, queues: Collection[str], metrics_address: tuple[str, int] | None
) -> None:
    database = open_database(settings)
    worker = Worker(database, attach_broker(settings, database), settings, concurrency, queues)
    if metrics_address:
        REGISTRY.register(FleetGauges(database))
        serve_metrics(*metrics_address)
    tune_interpreter()
    with stopping_if_replaced(database):
        worker.run()
