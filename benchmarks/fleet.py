"""1,000 simulated members, holding 1,000 placements of a ConfigMap and a Deployment on 100 members each."""

from __future__ import annotations

import statistics
import time
from pathlib import Path

import httpx
from sqlalchemy import func, select

from benchmarks.results import Results, percentile
from benchmarks.running_hub import cpu_seconds, peak_memory
from benchmarks.simulated_fleet import SimulatedFleet, simulated_fleet
from benchmarks.workloads import application
from fleet_sources.bundle import assemble
from fleet_sources.paths import read_paths
from hub.store.schema import BlobRow

# Twice the longest wait of a sync, so that every member's heartbeat counts equally.
_IDLE_SECONDS = 48


def run(results: Results, scale: float, manifests: Path) -> None:
    size, width, samples = (max(round(full * scale), least) for full, least in ((1000, 10), (100, 1), (100, 5)))
    results.section(f"{size:,} simulated members; {size:,} placements on {width:,} members each")
    with simulated_fleet() as fleet, peak_memory(fleet.hub.processes) as peak:
        fleet.grow(size)
        fleet.fill(size, width)
        _new_placements(results, fleet, width, samples)
        _to_every_member(results, fleet, goal=5)
        _reads(results, fleet, samples)
        _restart(results, fleet, width)
        _idle(results, fleet, _IDLE_SECONDS * min(scale, 1), goal=5)
        _huge_placement(results, fleet, manifests)
        results.add("Memory of hub and worker together, at its peak", peak.megabytes, "MB", goal=1000)


def run_large(results: Results, scale: float) -> None:
    size = max(round(10_000 * scale), 10)
    results.section(f"{size:,} simulated members")
    with simulated_fleet() as fleet, peak_memory(fleet.hub.processes) as peak:
        fleet.grow(size)
        _to_every_member(results, fleet, goal=60)
        fleet.settle()
        _idle(results, fleet, _IDLE_SECONDS / 2 * min(scale, 1), goal=None)
        results.add("Memory of hub and worker together, at its peak", peak.megabytes, "MB", goal=2000)


def _new_placements(results: Results, fleet: SimulatedFleet, width: int, samples: int) -> None:
    times = [fleet.place_application(width) for _ in range(samples)]
    what = f"A new placement, until Applied on {width:,} members"
    results.add(f"{what}: median", statistics.median(times), "s", goal=1, detail=f"{samples} in a row")
    results.add(f"{what}: 99th percentile", percentile(times, 99), "s", goal=5)


def _to_every_member(results: Results, fleet: SimulatedFleet, *, goal: float) -> None:
    processes = [*fleet.hub.processes, *fleet.backends]
    before = [cpu_seconds(process) for process in processes]
    names = [f"everywhere-{number}" for number in range(3)]
    times = [fleet.place(name, application(name, "example.invalid/app:2")) for name in names]
    results.add(f"One placement to all {fleet.size:,} members", statistics.median(times), "s", goal=goal)
    for process, earlier in zip(processes, before, strict=True):
        spent = (cpu_seconds(process) - earlier) / len(names) / fleet.size
        results.add(f"  CPU for each member: {process.name}", spent * 1000, "ms")


def _reads(results: Results, fleet: SimulatedFleet, samples: int) -> None:
    fleet.settle()
    failing = fleet.filled[9]
    paths = {
        "Status of a placement that fails": f"/api/v1/placements/{failing}",
        "Status of a placement on every member": "/api/v1/placements/everywhere-0",
        "A page of failures, by cause": "/api/v1/failures",
        "A page of failures, one by one": "/api/v1/failures/instances",
        "The console's overview": "/",
    }
    headers = {"Authorization": f"Bearer {fleet.hub.token}"}
    with httpx.Client(base_url=fleet.hub.url, headers=headers, trust_env=False, timeout=60) as http:
        for what, path in paths.items():
            times = [http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(samples)]
            goal = 100 if path in ("/", "/api/v1/failures") else 200
            results.add(f"{what}: 95th percentile", percentile(times, 95) * 1000, "ms", goal=goal)
        # The second image is only in the newest bindings, so a scan in the order of ids would reach it last.
        for what, image in (("that nearly all have", "app:1"), ("that few have", "app:2")):
            replies = [http.get("/api/v1/find", params={"image": image}).raise_for_status() for _ in range(samples)]
            assert replies[0].json()["items"], f"no member has {image}"
            slow = percentile([each.elapsed.total_seconds() for each in replies], 95)
            results.add(f"find --image, a page of an image {what}: 95th percentile", slow * 1000, "ms", goal=300)
    for args in (["--help"], ["status", fleet.filled[0]]):
        seconds = statistics.median(fleet.hub.command(*args) for _ in range(9))
        results.add(f"fleethub {args[0]}", seconds, "s", goal=0.3)


def _restart(results: Results, fleet: SimulatedFleet, width: int) -> None:
    received = fleet.members.works_received.total()
    started = time.perf_counter()
    fleet.hub.stop()
    fleet.hub.start()
    fleet.place_application(width)
    results.add("From a restart until a new placement is Applied", time.perf_counter() - started, "s", goal=30)
    fleet.settle()
    results.add("  works sent again", fleet.members.works_received.total() - received - width, "", goal=0)


def _idle(results: Results, fleet: SimulatedFleet, seconds: float, *, goal: float | None) -> None:
    fleet.vacuum()
    groups = (fleet.hub.processes, fleet.backends)
    before = [sum(map(cpu_seconds, group)) for group in groups]
    time.sleep(seconds)
    hub, backends = ((sum(map(cpu_seconds, group)) - was) / seconds for group, was in zip(groups, before, strict=True))
    results.add("CPU of the idle hub and worker, of one core", hub * 100, "%", goal=goal)
    results.add("  PostgreSQL and Redis besides", backends * 100, "%")


def _huge_placement(results: Results, fleet: SimulatedFleet, folder: Path) -> None:
    manifests = assemble(read_paths([str(folder)], recursive=True), name="huge").manifests
    measures = select(func.count()).select_from(BlobRow), select(func.sum(func.length(BlobRow.sealed)))
    before = [fleet.scalar(measure) for measure in measures]
    started = time.perf_counter()
    fleet.hub.client.apply("huge", manifests)
    small: list[float] = []

    def place_a_small_one() -> bool:
        small.append(fleet.place_application(1))
        return fleet.has_arrived("huge")

    fleet.wait(place_a_small_one, folder.name)
    results.add(f"{folder.name} to all {fleet.size:,} members", time.perf_counter() - started, "s", goal=40)
    results.add("  a placement on one member meanwhile: median", statistics.median(small), "s", goal=2)
    results.add("  a placement on one member meanwhile: slowest", max(small), "s", goal=2, detail=f"of {len(small)}")
    # Each small one brought two manifests of its own, and its spec was known.
    stored, size = (fleet.scalar(measure) - was for measure, was in zip(measures, before, strict=True))
    detail = f"{size / 1e6:.2f} MB, with the small ones'"
    results.add("  its manifests in the database", stored - 2 * len(small), "", goal=len(manifests), detail=detail)
