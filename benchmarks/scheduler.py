"""How long the scheduler takes to pick 100 of 5,000 generated members, with affinity and spread.

It counts CPU time, which other work on the machine disturbs less than it does the clock.
"""

from __future__ import annotations

import random
import statistics
import time

from benchmarks.results import BenchmarkError, Results
from fleet_api.protocol import AVAILABLE_CPU, AVAILABLE_MEMORY, NODE_COUNT
from fleet_api.quantity import parse_quantity
from fleet_api.spec.policy import Policy, Taint
from hub.decisions.scheduling.candidate import Candidate
from hub.decisions.scheduling.schedule import schedule

_MEMBERS = 5000
_PICKED = 100
_RUNS = 15


def run(results: Results) -> None:
    results.section("The scheduler alone")
    fleet, policy = _fleet(), _policy()
    times = []
    for number in range(_RUNS):
        # A live fleet's properties keep changing, so no run may profit from the one before it.
        parse_quantity.cache_clear()
        start = time.process_time()
        result = schedule(policy, fleet, frozenset(), seed=f"placement-{number}")
        times.append((time.process_time() - start) * 1000)
        if len(result.selected) != _PICKED:
            raise BenchmarkError(result.message)
    results.add(f"CPU to pick {_PICKED} of {_MEMBERS:,} members", statistics.median(times), "ms", goal=100)


def _fleet() -> list[Candidate]:
    rng = random.Random(1)
    return [
        Candidate(
            name=f"member-{number}",
            labels={
                "env": rng.choices(["prod", "canary", "dev"], [8, 1, 1])[0],
                "region": f"region-{number % 10}",
                "zone": f"zone-{number % 30}",
                "tier": rng.choice(["gold", "silver"]),
            },
            taints=[Taint(key="maintenance")] if rng.random() < 0.05 else [],
            properties={
                NODE_COUNT: str(rng.randint(1, 200)),
                AVAILABLE_CPU: f"{rng.randint(1000, 900_000)}m",
                AVAILABLE_MEMORY: f"{rng.randint(1024, 4_000_000)}Mi",
            },
            load=rng.randint(0, 50),
        )
        for number in range(_MEMBERS)
    ]


def _policy() -> Policy:
    required = {
        "labelSelector": {"matchExpressions": [{"key": "env", "operator": "In", "values": ["prod", "canary"]}]},
        "propertySelector": {"matchExpressions": [{"name": AVAILABLE_CPU, "operator": "Ge", "values": ["8"]}]},
    }
    preferred = [
        {"weight": 20, "preference": {"labelSelector": {"matchLabels": {"tier": "gold"}}}},
        {"weight": 50, "preference": {"propertySorter": {"name": AVAILABLE_MEMORY, "sortOrder": "Descending"}}},
    ]
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [required]},
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    }
    return Policy.model_validate(
        {
            "placementType": "PickN",
            "numberOfClusters": _PICKED,
            "affinity": {"clusterAffinity": affinity},
            "topologySpreadConstraints": [
                {"topologyKey": "region"},
                {"topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"},
            ],
        }
    )
