"""Applies, approvals, reports and collection at once, on PostgreSQL with two hubs and two workers.

The agents are simulated, so that they report as fast as the hub lets them.
"""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import orjson
import pytest

from fleet_api.client import Client
from fleet_api.errors import ApiError
from fleet_api.models.members import MemberRequest
from fleet_api.spec.placement import PlacementSpec
from tests.support.fleet import Fleet
from tests.support.hub import SimulatedAgent, config_map
from tests.support.names import unique
from tests.support.waiting import eventually

MEMBERS = {"canary": {"env": "canary"}, "prod-1": {}, "prod-2": {}}
CANARY = {
    "name": "canary",
    "labelSelector": {"matchLabels": {"env": "canary"}},
    "afterStageTasks": [{"type": "Approval"}],
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, redis_server):
    database = unique("races").replace("-", "_")
    options = {
        "database_url": postgres.create_database(database),
        "redis_url": redis_server.url,
        "hubs": 2,
        "workers": 2,
    }
    with Fleet(tmp_path_factory.mktemp("races"), **options, env={"FLEETHUB_COLLECT_SECONDS": "0.1"}) as fleet:
        fleet.clients = [Client(url, fleet.token) for url in fleet.urls]
        fleet.simulated = {}
        for number, (name, labels) in enumerate(MEMBERS.items()):
            token = fleet.client.add_member(MemberRequest(name=name, labels=labels)).token
            client = Client(fleet.urls[number % 2], token)
            hub = SimpleNamespace(client_for=lambda _, client=client: client, run_tasks=lambda: None)
            fleet.simulated[name] = SimulatedAgent(hub, token, cluster_uid=name)
        yield fleet
        assert '"level":"ERROR"' not in fleet.logs()
    postgres.drop_database(database)


@contextlib.contextmanager
def agents_running(fleet):
    """Yields what each member has been sent: (placement, revision) -> object name -> manifest."""
    done, received = threading.Event(), {name: {} for name in MEMBERS}

    def follow(name, agent):
        for _ in range(20_000):
            for placement in agent.unreported():
                work = agent.works[placement]
                wanted = {each.name: each.digest for each in work.resources if each.digest}
                blobs = orjson.loads(agent.post("blobs", {"digests": list(wanted.values())}))
                # An accepted report shows that the work was still current, so its manifests had to be there.
                if agent.report(placement, work=work).accepted and not work.withdrawn:
                    received[name][placement, work.revision] = {name: blobs[digest] for name, digest in wanted.items()}
            if done.wait(0.01):
                return

    with ThreadPoolExecutor(len(MEMBERS)) as pool:
        following = [pool.submit(follow, *each) for each in fleet.simulated.items()]
        try:
            yield received
        finally:
            done.set()
            for each in following:
                each.result()


def at_once(count, action):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


def test_concurrent_applies_and_collection_lose_nothing(fleet):
    spec = PlacementSpec(revision_history_limit=1)

    def keep_applying(number):
        # So few values that a blob is often uploaded again just as it is being collected.
        chance, results = random.Random(number), []
        for _ in range(25):
            name = chance.choice(["one", "two"])
            manifests = [config_map(f"{name}-{n}", str(chance.randrange(6))) for n in range(chance.randint(1, 3))]
            result = fleet.clients[number % 2].apply(name, manifests, spec, confirm=True)
            results.append((name, result.status.revision, result.result, manifests))
        return results

    with agents_running(fleet) as received:
        results = [each for some in at_once(4, keep_applying) for each in some]
        for name in ("one", "two"):
            eventually(lambda name=name: fleet.client.placement(name).status.phase == "Available")

    for name in ("one", "two"):
        made = [revision for each, revision, result, _ in results if each == name and result != "Unchanged"]
        assert sorted(made) == list(range(1, len(made) + 1))
        assert all((name, len(made)) in got for got in received.values())
    for name, revision, _, manifests in results:
        for got in received.values():
            submitted = {each["metadata"]["name"]: each for each in manifests}
            assert got.get((name, revision), submitted) == submitted


def test_of_many_writers_with_one_etag_exactly_one_wins(fleet):
    generation = fleet.client.apply("guarded", [config_map("guarded")]).metadata.generation

    def write(number):
        try:
            return (
                fleet.clients[number % 2]
                .apply("guarded", [config_map("guarded", f"v{number}")], if_generation=generation)
                .result
            )
        except ApiError as error:
            return str(error.status)

    assert sorted(at_once(6, write)) == ["412"] * 5 + ["Changed"]


def test_two_halves_of_a_cycle_are_never_both_accepted(fleet):
    for attempt in range(5):
        names = [f"left-{attempt}", f"right-{attempt}"]

        def depend(side, names=names):
            with contextlib.suppress(ApiError):
                return fleet.clients[side].apply(
                    names[side], [config_map(names[side])], PlacementSpec(depends_on=[names[1 - side]])
                )

        assert sum(result is not None for result in at_once(2, depend)) == 1


def test_an_approval_that_races_a_new_revision_never_lets_that_one_through(fleet):
    spec = PlacementSpec(strategy={"stages": [CANARY]})
    approved = set()

    def act(number, revision):
        client = fleet.clients[number % 2]
        if number == 0:
            client.apply("gated", [config_map("gated", str(revision + 1))], spec)
        elif revision % 2:
            with contextlib.suppress(ApiError):
                approved.add(client.approve("gated", "canary", revision=revision).revision)

    with agents_running(fleet) as received:
        fleet.client.apply("gated", [config_map("gated", "1")], spec)
        for revision in range(1, 9):
            eventually(lambda: fleet.client.placement("gated").status.phase == "AwaitingApproval", interval=0.02)
            at_once(4, lambda number, revision=revision: act(number, revision))
        approved.add(fleet.client.approve("gated", "canary").revision)
        eventually(lambda: fleet.client.placement("gated").status.phase == "Available")

    for member in ("prod-1", "prod-2"):
        assert {9} <= {revision for name, revision in received[member] if name == "gated"} <= approved
    assert len(list(fleet.client.events("gated", type="Approved"))) == len(approved)
