"""Ten times the members, then the placements, then the objects: time and memory may grow only as the work does."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial

from benchmarks.results import Results, figure
from benchmarks.running_hub import peak_memory
from benchmarks.simulated_fleet import SimulatedFleet, simulated_fleet
from benchmarks.workloads import config_maps, pick

_Cost = tuple[float, float]


def run(results: Results, scale: float) -> None:
    tenth = max(round(100 * scale), 10)
    full, width = 10 * tenth, tenth // 10
    results.section("Ten times the size, with simulated members")
    with simulated_fleet() as fleet:

        def to_every_member() -> float:
            return fleet.place_application(fleet.size)

        def with_objects(count: int) -> float:
            name = fleet.new_name("objects")
            return fleet.place(name, config_maps(name, count), pick(width))

        fleet.grow(tenth)
        small = _cost(fleet, to_every_member)
        fleet.grow(full)
        _compare(results, f"{tenth:,} to {full:,} members, a placement on all", small, _cost(fleet, to_every_member))

        one_more = partial(fleet.place_application, tenth)
        fleet.fill(tenth, tenth)
        small = _cost(fleet, one_more, runs=9)
        fleet.fill(full, tenth)
        _compare(results, f"{tenth:,} to {full:,} placements, one more", small, _cost(fleet, one_more, runs=9))

        small, large = (_cost(fleet, partial(with_objects, count)) for count in (tenth, full))
        _compare(results, f"{tenth:,} to {full:,} objects, on {width:,} members", small, large)


def _cost(fleet: SimulatedFleet, work: Callable[[], float], runs: int = 3) -> _Cost:
    """The median of the seconds, and the peak of the megabytes."""
    times = []
    with peak_memory(fleet.hub.processes) as peak:
        for _ in range(runs):
            times.append(work())
            fleet.settle()
    return statistics.median(times), peak.megabytes


def _compare(results: Results, what: str, small: _Cost, large: _Cost) -> None:
    for measure, unit, before, after in zip(("time", "memory"), ("s", "MB"), small, large, strict=True):
        results.add(
            f"{what}: {measure}", after / before, "x", goal=10, detail=f"{figure(before)} to {figure(after)} {unit}"
        )
