"""Placements keep changing while everything that can fail does, on two hubs, two workers and two real members.

Twelve simulated members get the same changes, so that syncs and reports share transactions when the faults come.
Each kind of fault comes once. For more: FLEETHUB_FAULTS=200 make test ARGS="-n0 -s tests/faults/test_faults.py"
"""

import contextlib
import itertools
import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from benchmarks.simulated_members import SimulatedMembers
from fleet_api.client import Client
from fleet_api.errors import ApiError, HubUnreachableError
from fleet_api.models.members import MemberRequest
from localfleet.backends import Postgres, Redis
from tests.member_agent.proxy import Proxy
from tests.support.hub import config_map
from tests.support.waiting import eventually

SEED = 7


class Writer:
    """Changes three placements, adding and dropping objects whose names never return. It also makes new ones."""

    def __init__(self, fleet):
        self._clients = [Client(url, fleet.token, timeout=20) for url in fleet.urls]
        self._chance, self._numbers = random.Random(SEED), itertools.count()
        self.wanted, self.dropped, self.acknowledged = {}, set(), []
        self.done = threading.Event()

    def run(self):
        for step in range(100_000):
            if self.done.wait(0.3):
                return
            number = next(self._numbers)
            name = f"once-{number}" if step % 10 == 9 else f"app-{self._chance.randrange(3)}"
            objects = {**self.wanted.get(name, {}), f"{name}-anchor": str(number), f"{name}-item-{number}": "1"}
            items = sorted(each for each in objects if "-item-" in each)
            for gone in self._chance.sample(items, max(0, len(items) - 3)):
                self.dropped.add(gone)
                del objects[gone]
            self._submit(name, objects)

    def _submit(self, name, objects):
        """Tries again until one hub acknowledges, as a pipeline would."""
        for client in itertools.islice(itertools.cycle(self._chance.sample(self._clients, 2)), 600):
            try:
                result = client.apply(name, [config_map(*each) for each in objects.items()])
            except (HubUnreachableError, ApiError) as error:
                assert getattr(error, "status", 503) == 503, error
                time.sleep(0.2)
            else:
                self.wanted[name] = objects
                self.acknowledged.append((name, result.status.revision))
                return
        raise AssertionError("no hub took the change")


def wait_for_start(worker, earlier=0):
    """One that finds no database as it starts exits, for its supervisor to try again, and here it has none."""
    worker.wait_until(lambda: "The worker is running" in worker.output()[earlier:])


def faults_of(fleet, postgres, redis, members, proxy, chance):
    """Each is a function that breaks something, and returns the function that mends it."""

    def kill_one_of(processes):
        process = chance.choice(list(processes))
        process.kill()
        return process.start

    def kill_a_worker():
        worker = chance.choice(fleet.workers)
        worker.kill()
        earlier = len(worker.output())
        return lambda: (worker.start(), wait_for_start(worker, earlier))

    def pair(break_it, mend_it):
        return lambda: (break_it(), mend_it)[1]

    def stop_an_api_server():
        member = chance.choice(members)
        member.stop_api_server()
        return member.start_api_server

    return {
        "restart PostgreSQL": pair(postgres.stop, postgres.start),
        "restart Redis": pair(redis.process.kill, redis.start),
        "freeze Redis": pair(redis.process.freeze, redis.process.thaw),
        "flush Redis": pair(redis.flush, lambda: None),
        "restart an API server": stop_an_api_server,
        "kill a hub": lambda: kill_one_of(fleet.hubs),
        "kill a worker": kill_a_worker,
        "kill an agent": lambda: kill_one_of(fleet.agents.values()),
        "cut an agent off": pair(lambda: proxy.dropped.update({"sync", "report", "blobs"}), proxy.dropped.clear),
    }


def rounds(names, count, chance):
    """The faults in a seeded order, two at a time unless both would be to Redis."""
    order = [name for _ in range(count // len(names) + 1) for name in chance.sample(names, len(names))][:count]
    while order:
        together = [order.pop(0)]
        if order and order[0] != together[0] and not ("Redis" in order[0] and "Redis" in together[0]):
            together.append(order.pop(0))
        yield sorted(together, key=names.index)


@pytest.mark.timeout(3600)
def test_every_acknowledged_change_arrives_and_nothing_is_wrongly_deleted(make_fleet, fresh_cluster):
    chance = random.Random(SEED)
    members = [fresh_cluster(controllers=False) for _ in range(2)]
    with Postgres() as postgres, Redis() as redis, contextlib.ExitStack() as stack:
        servers = {"database_url": postgres.create_database("faults"), "redis_url": redis.url}
        fleet = make_fleet(**servers, hubs=2, workers=2, env={"FLEETHUB_LEASE_SECONDS": "10"})
        stack.callback(fleet.close)
        proxy = stack.enter_context(Proxy(fleet.urls[1]))
        fleet.add_member(members[0], "direct", wait=False)
        fleet.add_member(members[1], "proxied", hub_url=proxy.url, wait=False)
        fleet.wait_joined()
        crowds = [stack.enter_context(contextlib.closing(SimulatedMembers(httpx.URL(url).port))) for url in fleet.urls]
        for number in range(12):
            added = fleet.client.add_member(MemberRequest(name=f"simulated-{number}"))
            crowds[number % 2].add(added.name, added.token, joined=False)
        shared = set()
        for worker in fleet.workers:
            wait_for_start(worker)
        faults = faults_of(fleet, postgres, redis, members, proxy, chance)
        count = int(os.environ.get("FLEETHUB_FAULTS", len(faults)))

        writer, started = Writer(fleet), time.monotonic()
        writing = stack.enter_context(ThreadPoolExecutor(1)).submit(writer.run)
        stack.callback(writer.done.set)
        for together in rounds(list(faults), count, chance):
            time.sleep(chance.uniform(0.3, 1))
            mends = [faults[name]() for name in together]
            # Now and then a cut outlasts the lease.
            time.sleep(
                12
                if count > 20 and "cut an agent off" in together and chance.random() < 0.2
                else chance.uniform(0.3, 2)
            )
            for mend in mends:
                mend()
            mended = time.monotonic()
            fleet.wait_ready()
            for process in fleet.processes:
                process.check_running()
            shared |= queues_with_shared_batches(fleet)
        writer.done.set()
        writing.result()

        wanted = {name: value for objects in writer.wanted.values() for name, value in objects.items()}

        def converged():
            assert [error for crowd in crowds for error in crowd.errors] == []
            with contextlib.suppress(ApiError):
                return all(each.status.phase == "Available" for each in fleet.client.placements()) and all(
                    held(member) == wanted for member in members
                )

        eventually(converged, timeout=240, interval=0.25)
        took = time.monotonic() - mended
        latest = {each.metadata.name: each.status.revision for each in fleet.client.placements()}
        logs = fleet.logs()

    print(f"\n{count} faults and {len(writer.acknowledged)} acknowledged changes in {mended - started:.0f} s;", end=" ")
    print(f"converged {took:.1f} s after the last fault")
    for name, revision in latest.items():
        assert [number for each, number in writer.acknowledged if each == name] == list(range(1, revision + 1))
    for member in members:
        writes = member.writes()
        assert {each.name for each in writes if each.verb == "delete"} <= writer.dropped
        # An object that was deleted too early would have been created again.
        assert max(Counter(each.name for each in writes if each.status == 201).values()) == 1
    assert shared >= {"syncs", "small reports"}
    assert "A task failed" not in logs and "Exception in ASGI" not in logs and "A batch of" not in logs


def queues_with_shared_batches(fleet):
    headers = {"Authorization": f"Bearer {fleet.token}"}
    text = "".join(httpx.get(f"{url}/metrics", headers=headers, trust_env=False).text for url in fleet.urls)
    sums, counts = (re.findall(rf'batch_calls_{part}{{queue="(.*)"}} (.*)', text) for part in ("sum", "count"))
    return {queue for (queue, calls), (_, batches) in zip(sums, counts, strict=True) if calls != batches}


def held(member):
    return {each["metadata"]["name"]: each["data"]["value"] for each in member.list("ConfigMap", "default")}
