"""The state of the fleet as Prometheus gauges. They are read from SQL at each scrape, so every process agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar, get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from fleet_api.models.members import MemberState
from fleet_api.models.placements import Phase
from fleet_api.models.repositories import RepositoryState
from fleet_api.reasons import Reason
from hub.errors import UnavailableError
from hub.features.failures.counts import failure_counts
from hub.features.failures.repositories import repository_failures
from hub.features.monitoring.overview import member_states
from hub.features.placements.views import listed_phases
from hub.features.repositories.views import repository_states
from hub.store import queue
from hub.store.database import Database
from hub.store.schema import (
    HubRow,
    QueueRow,
    SurveyRow,
    TaskName,
    WebhookRow,
)
from hub.store.transaction import Txn

_Label = TypeVar("_Label", bound=str)


class FleetGauges(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterable[Metric]:
        try:
            gauges = self._database.read(_all)
        except UnavailableError:
            gauges = []
        return [_gauge("database_up", "1 if this process can read the database.", bool(gauges)), *gauges]


def _all(txn: Txn) -> list[Metric]:
    return [*_of_the_fleet(txn), *_of_repositories(txn), *(_of_the_hub(txn) if txn.readable is None else ())]


def _of_the_fleet(txn: Txn) -> list[Metric]:
    states = Counter[str](state for _, _, state in member_states(txn))
    phases = Counter[str](each.phase for each in listed_phases(txn))
    reasons = Counter(each.failure.condition.reason for each in repository_failures(txn))
    for each in failure_counts(txn):
        reasons[each.reason] += len(each.member_ids)
    orphans = txn.scalar(select(func.sum(func.json_array_length(SurveyRow.orphans))))
    return [
        _gauges("members", "Members.", "state", get_args(MemberState), states),
        _gauges("placements", "Placements.", "phase", get_args(Phase), phases),
        _gauges("failures", "Placed resources that are failing now.", "reason", map(str, Reason), reasons),
        _gauge("orphans", "Objects with this hub's marker that are in no placement.", orphans),
    ]


def _of_repositories(txn: Txn) -> list[Metric]:
    found = repository_states(txn)
    states = Counter[str](state for _, state in found)
    due = (
        row.synced_at + row.interval_seconds if row.synced_at else row.created_at for row, _ in found if not row.paused
    )
    overdue = max(txn.now - min(due, default=txn.now), 0)
    return [
        _gauges("repositories", "Repositories.", "state", get_args(RepositoryState), states),
        _gauge("repository_overdue_seconds", "The longest that a repository is overdue for a good sync.", overdue),
    ]


def _of_the_hub(txn: Txn) -> list[Metric]:
    paused = txn.scalar(select(HubRow.paused)) is not None
    swept_at = txn.scalar(select(HubRow.swept_at)) or 0
    lagging = select(QueueRow.kind, func.count(), func.min(QueueRow.lagging_since)).where(queue.LAGGING)
    rows = txn.tuples(lagging.group_by(QueueRow.kind))
    counts = {kind: count for kind, count, _ in rows}
    ages = {kind: max(txn.now - since, 0) for kind, _, since in rows}
    failing_jobs = dict(
        txn.tuples(select(QueueRow.kind, func.count()).where(QueueRow.failures > 0).group_by(QueueRow.kind))
    )
    kinds = get_args(TaskName)
    return [
        _gauge("delivery_paused", "1 while a restore has delivery to the whole fleet paused.", paused),
        _gauge("sweep_age_seconds", "Time since any worker swept.", max(txn.now - swept_at, 0)),
        _gauges("pending_tasks", "Tasks that have yet to run.", "task", kinds, counts),
        _gauges("failing_tasks", "Tasks whose last attempt failed.", "task", kinds, failing_jobs),
        _gauges("oldest_pending_task_seconds", "How long the oldest of them has waited.", "task", kinds, ages),
        _gauge("webhook_attempts", "Calls so far for the event being sent.", txn.scalar(select(WebhookRow.attempts))),
    ]


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"fleethub_{name}", meaning, float(value or 0))


def _gauges(name: str, meaning: str, label: str, every: Iterable[_Label], values: Mapping[_Label, float]) -> Metric:
    """Zeros are exported too, so that a series never vanishes from a graph."""
    family = GaugeMetricFamily(f"fleethub_{name}", meaning, labels=[label])
    for each in every:
        family.add_metric([each], values.get(each, 0))
    return family
