"""A real hub and worker on PostgreSQL and Redis, with simulated members, that can be grown and given work."""

from __future__ import annotations

import contextlib
import gc
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import Executable, func, select, text, update

from benchmarks.cloning import clone_delivery, clone_joining
from benchmarks.results import BenchmarkError
from benchmarks.running_hub import RunningHub, running_hub
from benchmarks.simulated_members import FAILING, SimulatedMembers
from benchmarks.workloads import application, pick
from fleet_api.base import Manifest
from fleet_api.models.members import MemberRequest, MemberWithToken, Scope
from fleet_api.spec.placement import PlacementSpec
from fleet_cli.waiting import next_pause
from hub.features.members.registry import add_member
from hub.principal import Principal
from hub.store import queue, schema
from hub.store.database import Database
from hub.store.engine import open_engine
from hub.store.keyring import Keyring, new_key
from hub.store.transaction import Txn
from localfleet.backends import Postgres, Redis
from localfleet.process import Process

_PATIENCE_SECONDS = 600
_JOINED = _DELIVERED = 10


class SimulatedFleet:
    def __init__(self, hub: RunningHub, members: SimulatedMembers, database: Database, backends: list[Process]) -> None:
        self.hub, self.members, self.backends, self._database = hub, members, backends, database
        self.size = 0
        self.filled: list[str] = []
        self._numbers = itertools.count()

    def new_name(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers)}"

    def grow(self, size: int) -> None:
        """The first ten join as agents do. The rest are registered with a copy of what the hub knows of the first."""

        def register(txn: Txn, numbers: Sequence[int]) -> list[MemberWithToken]:
            labelled = ((number, {"simulated": "true", "region": f"region-{number % 10}"}) for number in numbers)
            requests = (MemberRequest(name=f"simulated-{number}", labels=labels) for number, labels in labelled)
            added = [add_member(txn, Principal("benchmark", "admin", Scope()), request) for request in requests]
            if self.size:
                clone_joining(txn, [each.name for each in added], "simulated-0")
            return added

        while self.size < size:
            numbers = range(self.size, min(size, self.size + (500 if self.size else _JOINED)))
            for member in self._database.write(register, numbers):
                self.members.add(member.name, member.token, joined=bool(self.size))
            self.size += len(numbers)
            self.settle()
        # Collecting among all these would stall every member at once, and count against the hub.
        gc.freeze()

    def report_versions(self, versions: Sequence[str]) -> None:
        """Has the members run these versions of Kubernetes in turn, as if their agents had said so."""
        with self._database.engine.begin() as connection:
            for number, version in enumerate(versions):
                some = update(schema.MemberRow).where(schema.MemberRow.id % len(versions) == number)
                connection.execute(some.values(kubernetes_version=version))

    def fill(self, total: int, width: int) -> None:
        """Add applications on `width` members each until there are `total`. One in ten fails on all its members.

        The first ten are delivered. The rest are submitted too, but their delivery records are clones of those ten's.
        """
        names = [self.new_name(FAILING if number % 10 == 9 else "app") for number in range(len(self.filled), total)]
        originals, clones = names[:_DELIVERED], names[_DELIVERED:]
        for name in originals:
            self.place(name, application(name), pick(width))
        self.settle()
        self.hub.worker.stop()
        for name in clones:
            self.hub.client.apply(name, application(name), pick(width))
        for number, (name, original) in enumerate(zip(clones, itertools.cycle(originals)), 1):
            with self._database.engine.begin() as connection:
                clone_delivery(connection, name, original)
                if number in (1, 10, 100, len(clones)):
                    # Autovacuum would have, in the time that so many deliveries take.
                    connection.execute(text("ANALYZE"))
        self.hub.worker.start()
        self.filled += names
        self.place_application(1)
        self.settle()

    def place(self, name: str, manifests: Sequence[Manifest], spec: PlacementSpec | None = None) -> float:
        """The seconds from submitting a placement until its status says that every member has answered."""
        started = time.perf_counter()
        self.hub.client.apply(name, manifests, spec)
        self.wait(lambda: self.has_arrived(name), name)
        return time.perf_counter() - started

    def place_application(self, width: int) -> float:
        name = self.new_name("new")
        return self.place(name, application(name), pick(width))

    def has_arrived(self, name: str) -> bool:
        status = self.hub.client.placement(name).status
        if name.startswith(FAILING):
            return 0 < status.member_counts.failed == status.member_counts.selected
        return any(each.type == "Applied" and each.status == "True" for each in status.conditions)

    def settle(self) -> None:
        """Until every member is connected and the worker has nothing to do."""
        lagging = select(func.count()).select_from(schema.QueueRow).where(queue.LAGGING)
        self.wait(lambda: len(self.members.connected) == self.size and not self.scalar(lagging), "the fleet to settle")

    def vacuum(self) -> None:
        """Does now what autovacuum would do once within the next minute, for the tables that have just been filled."""
        with self._database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))

    def scalar(self, query: Executable) -> Any:
        with self._database.engine.connect() as connection:
            return connection.scalar(query)

    def wait(self, done: Callable[[], bool], what: str) -> None:
        """It asks as often as `fleethub apply --wait` does, so the hub bears that load too."""
        started = asked = time.monotonic()
        while not done():
            waited, took = time.monotonic() - started, time.monotonic() - asked
            if self.members.errors or waited > _PATIENCE_SECONDS:
                logs = "\n".join(process.output(10) for process in self.hub.processes)
                raise BenchmarkError(f"Gave up waiting for {what}. {self.members.errors[:1]}\n{logs}")
            time.sleep(next_pause(waited, took))
            asked = time.monotonic()


@contextlib.contextmanager
def simulated_fleet() -> Iterator[SimulatedFleet]:
    with Postgres(durable=True) as postgres, Redis() as redis, contextlib.ExitStack() as stack:
        url = postgres.create_database("bench")
        settings = {"DATABASE_URL": url, "REDIS_URL": redis.url, "ENCRYPTION_KEYS": new_key()}
        hub = stack.enter_context(running_hub({f"FLEETHUB_{name}": value for name, value in settings.items()}))
        members = stack.enter_context(contextlib.closing(SimulatedMembers(hub.port)))
        engine = open_engine(url)
        stack.callback(engine.dispose)
        yield SimulatedFleet(
            hub, members, Database(engine, Keyring(settings["ENCRYPTION_KEYS"])), [postgres.process, redis.process]
        )
