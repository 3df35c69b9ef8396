"""The state of the fleet as Prometheus gauges. They are read from SQL at each scrape, so every process agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from fleet_api.models.placements import Phase
from fleet_api.reasons import Reason
from hub.errors import UnavailableError
from hub.services.members.presence import PRESENCE, MemberState, member_state, silence_cutoff
from hub.services.operations.failing import Filter, failing
from hub.services.placements.views import STORED_PHASE
from hub.store import queue
from hub.store.database import Database
from hub.store.schema import hub_state, leases, members, placements, surveys, webhook
from hub.store.schema import queue as jobs
from hub.store.transaction import Txn

_p = placements.c


class FleetGauges(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterable[Metric]:
        try:
            gauges = self._database.read(lambda txn: [*_of_the_fleet(txn), *_of_the_hub(txn)])
        except UnavailableError:
            gauges = []
        return [_gauge("database_up", "1 if this process can read the database.", bool(gauges)), *gauges]


def _of_the_fleet(txn: Txn) -> list[Metric]:
    presences = txn.all(select(*PRESENCE).select_from(members.join(leases)))
    states = Counter[str](member_state(row, silence_cutoff(txn)) for row in presences)
    phases = Counter(txn.scalars(select(STORED_PHASE)))
    reason = failing(Filter()).c.reason
    reasons = dict(txn.all(select(reason, func.count()).group_by(reason)))
    orphans = txn.scalar(select(func.sum(func.json_array_length(surveys.c.orphans))))
    return [
        _gauges("members", "Members.", "state", get_args(MemberState), states),
        _gauges("placements", "Placements.", "phase", get_args(Phase), phases),
        _gauges("failures", "Placed resources that are failing now.", "reason", map(str, Reason), reasons),
        _gauge("orphans", "Objects with this hub's marker that are in no placement.", orphans),
    ]


def _of_the_hub(txn: Txn) -> list[Metric]:
    paused = txn.scalar(select(hub_state.c.paused)) is not None
    swept_at = txn.scalar(select(hub_state.c.swept_at)) or 0
    lagging = select(jobs.c.kind, func.count(), func.min(jobs.c.lagging_since)).where(queue.LAGGING)
    rows = txn.all(lagging.group_by(jobs.c.kind))
    counts = {kind: count for kind, count, _ in rows}
    ages = {kind: max(txn.now - since, 0) for kind, _, since in rows}
    failing_jobs = dict(txn.all(select(jobs.c.kind, func.count()).where(jobs.c.failures > 0).group_by(jobs.c.kind)))
    kinds = get_args(queue.Kind)
    return [
        _gauge("delivery_paused", "1 while a restore has delivery to the whole fleet paused.", paused),
        _gauge("sweep_age_seconds", "Time since any worker swept.", max(txn.now - swept_at, 0)),
        _gauges("pending_tasks", "Tasks that have yet to run.", "task", kinds, counts),
        _gauges("failing_tasks", "Tasks whose last attempt failed.", "task", kinds, failing_jobs),
        _gauges("oldest_pending_task_seconds", "How long the oldest of them has waited.", "task", kinds, ages),
        _gauge("webhook_attempts", "Calls so far for the event being sent.", txn.scalar(select(webhook.c.attempts))),
    ]


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"fleethub_{name}", meaning, float(value or 0))


def _gauges(name: str, meaning: str, label: str, every: Iterable[str], values: Mapping[str, float]) -> Metric:
    """Zeros are exported too, so that a series never vanishes from a graph."""
    family = GaugeMetricFamily(f"fleethub_{name}", meaning, labels=[label])
    for each in every:
        family.add_metric([each], values.get(each, 0))
    return family
