"""A hub inside the test's process, whose tasks run only when the test says so, and simulated agents for it.

hub = Hub(database_url)
east = hub.add_member("east", {"env": "prod"})
hub.apply("shop", [config_map("a")], {"policy": {...}})     # runs the tasks until none lags
east.work("shop"), east.report("shop", failing={"a": "Forbidden"}), hub.converge()
hub.client, hub.client_for(token), hub.http, hub.status("shop"), hub.pass_time(seconds)
"""

import contextlib
import functools
import itertools
import tempfile
import time
from pathlib import Path
from unittest import mock

from fastapi.testclient import TestClient
from sqlalchemy import select

from fleet_api.client import Client
from fleet_api.models.members import MemberRequest, TokenRequest
from fleet_api.protocol import PROTOCOL_VERSION, Position, ReportReply, SyncReply
from fleet_api.spec.placement import PlacementSpec
from hub.api.app import create_api
from hub.features.access.tokens import set_first_admin
from hub.features.members.silence import watch_members
from hub.jobs.attempts import attempt
from hub.jobs.slow_tasks import slow_tasks_of
from hub.jobs.sweep import SWEEP_SECONDS, enqueue_due, sweep
from hub.settings import Settings
from hub.store import claims, migrate, placements, queue, schema
from hub.store.database import Database
from hub.store.engine import open_engine
from hub.store.keyring import Keyring, new_key
from hub.store.members import lease_term
from tests.support.reuse import share_routes, speed_up

ADMIN_TOKEN = "the-first-admin-token"


def config_map(name, value="1", namespace="default"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}}


def secret(name, value, namespace="default"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": value}}


@functools.cache
def _migrated_sqlite():
    """Running the migrations would take longer than most tests do."""
    with tempfile.TemporaryDirectory() as folder:
        migrate.upgrade(engine := open_engine(f"sqlite:///{folder}/empty.db"))
        engine.dispose()
        return Path(folder, "empty.db").read_bytes()


class Hub:
    def __init__(self, database_url, *, keys=None, make_app=create_api):
        self.keys = keys or new_key()
        engine = open_engine(database_url)
        speed_up(engine)
        if engine.dialect.name == "sqlite" and not (path := Path(engine.url.database)).exists():
            path.write_bytes(_migrated_sqlite())
        else:
            migrate.upgrade(engine)
        self._ahead = 0
        self._exits = contextlib.ExitStack()
        self._exits.callback(engine.dispose)
        clock = self._exits.enter_context(mock.patch("hub.store.transaction.time"))
        clock.time = lambda: time.time() + self._ahead
        # These are the process's, so what a test sets must end with its hub.
        self._exits.enter_context(mock.patch.object(lease_term, "seconds", 60))
        self._exits.enter_context(mock.patch.object(placements, "default_confirm", None))
        self.database = Database(engine, Keyring(self.keys))
        self.database.write(set_first_admin, ADMIN_TOKEN)
        self.app = make_app(self.database)
        share_routes(self.app)
        self.http = self._exits.enter_context(TestClient(self.app, base_url="http://hub.test/api/v1"))
        self.client = self.client_for(ADMIN_TOKEN)
        self.agents = {}
        self.data_dir = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        self.slow_tasks = slow_tasks_of(self.database, Settings(data_dir=self.data_dir))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exits.close()

    def client_for(self, token):
        client = Client("http://hub.test", token)
        client._transport._http._client = self.http
        return client

    def client_with(self, role, **scope):
        name = f"{role}-{len(list(self.client.tokens()))}"
        return self.client_for(self.client.create_token(TokenRequest(name=name, role=role, scope=scope)).token)

    def add_member(self, name, labels=None):
        token = self.client.add_member(MemberRequest(name=name, labels=labels or {})).token
        self.agents[name] = SimulatedAgent(self, token, cluster_uid=f"uid-of-{name}")
        self.agents[name].sync()
        self.run_tasks()
        return self.agents[name]

    def apply(self, name, manifests, spec=None, *, client=None, **options):
        result = (client or self.client).apply(name, manifests, PlacementSpec.model_validate(spec or {}), **options)
        self.run_tasks()
        return result

    def status(self, name):
        return self.client.placement(name).status

    def rows(self, table):
        return self.database.read(lambda txn: txn.rows(table.query()))

    def run_tasks(self):
        tasks = (*self.slow_tasks, "member", "placement")
        lagging = select(schema.QueueRow.kind, schema.QueueRow.id).where(queue.LAGGING, schema.QueueRow.kind.in_(tasks))
        for _ in range(50):
            if not (jobs := self.database.read(lambda txn: txn.tuples(lagging))):
                return
            for task in tasks:
                self.attempt_all(task, [id for kind, id in jobs if kind == task])
        raise AssertionError(f"the tasks keep asking for more: {jobs}")

    def attempt_all(self, task, ids):
        """As a worker does, which goes on with those that did not fit a batch."""
        for _ in range(len(ids)):
            if not (ids := attempt(self.database, task, ids, self.slow_tasks)):
                return

    def run_due(self, task):
        """Runs the jobs that the task's own timers say are due: checks, notifications or the webhook."""
        enqueue_due(self.database, {task: self.slow_tasks[task].due})
        jobs = [row.id for row in self.rows(schema.QueueRow) if row.kind == task]
        attempt(self.database, task, sorted(jobs), self.slow_tasks)

    def due(self, task):
        return self.database.read(lambda txn: txn.scalars(self.slow_tasks[task].due(txn.now)))

    def take_claim(self, task, id=1):
        """As a worker does that then dies or stalls."""
        self.database.write(lambda txn: txn.enqueue(task, [id]))
        return self.database.write(claims.take, queue.JobKey(task, id))

    def converge(self):
        """Every agent reports success on all that it is sent, until there is nothing new."""
        for _ in range(50):
            self.run_tasks()
            if not [agent.report(name) for agent in self.agents.values() for name in agent.unreported()]:
                return
        raise AssertionError("the fleet does not settle")

    def move_clock(self, seconds):
        self._ahead += seconds

    def sweep(self):
        """What a worker's timer does. Returns the jobs that are due."""
        self.database.write(watch_members, SWEEP_SECONDS)
        return sweep(self.database, lost_after=0)

    def pass_time(self, seconds, *, silent=()):
        """Move the hub's clock on, sweeping as it goes. Agents keep calling, except those named."""
        while seconds > 0:
            step = min(seconds, 20)
            self._ahead, seconds = self._ahead + step, seconds - step
            for name in self.agents.keys() - set(silent):
                self.agents[name].sync()
            self.sweep()
        self.run_tasks()


class SimulatedAgent:
    """Speaks the real protocol, with no cluster behind it."""

    def __init__(self, hub, token, *, cluster_uid, instance="first"):
        self.hub, self.token, self.cluster_uid, self.instance = hub, token, cluster_uid, instance
        self.held = self.seen = Position()
        self.holding = False
        self.version = {"protocolVersion": PROTOCOL_VERSION}
        self.works = {}
        self._reported = {}
        self._sequence = itertools.count(1)

    def post(self, path, body):
        return self.hub.client_for(self.token)._transport.request("POST", f"/agent/{path}", body)

    def sync(self):
        positions = {"held": self.held.to_json(), "seen": self.seen.to_json(), "holding": self.holding}
        request = {"instance": self.instance, "clusterUid": self.cluster_uid, **self.version, **positions}
        reply = SyncReply.model_validate_json(self.post("sync", request))
        self.works = {**({} if reply.full else self.works), **{work.placement: work for work in reply.works}}
        self.held, self.holding = reply.position, reply.hold is not None
        self.seen = self.seen if self.holding else reply.position
        return reply

    def work(self, placement):
        self.sync()
        return self.works.get(placement)

    def resources(self, placement):
        return {resource.name: resource for resource in self.work(placement).resources}

    def unreported(self):
        self.sync()
        return [name for name, work in self.works.items() if self._reported.get(work.id) != work.generation]

    def report(self, placement, *, failing=None, cause="", work=None, extra=None, run_tasks=True, **fields):
        """Success on every resource, except that `failing` maps names to reasons. `work` may be an outdated one."""
        work = work or self.work(placement)
        resources = [self._outcome(each, (failing or {}).get(each.name), cause) for each in work.resources]
        report = {"instance": self.instance, "epoch": self.held.epoch, "work": work.id, "generation": work.generation}
        report |= {
            "sequence": work.sequence + next(self._sequence),
            "resources": [r | (extra or {}) for r in resources],
        }
        reply = ReportReply.model_validate_json(self.post("report", report | fields))
        self._reported[work.id] = work.generation
        if reply.finished:
            del self.works[placement]
        if run_tasks:
            self.hub.run_tasks()
        return reply

    @staticmethod
    def _outcome(resource, reason, cause):
        if reason := reason or (resource.blocked_by and "OwnedByOtherPlacement"):
            verdict = {"status": "False", "reason": reason, "message": f"refused: {cause}", "cause": cause}
            return {"id": resource.id, "applied": verdict}
        done = {"id": resource.id, "applied": {"status": "True", "reason": "Applied"}}
        if resource.digest is None:
            return {**done, "gone": "Deleted"}
        known = {"lastApplied": resource.digest, "uid": resource.uid or f"uid-{resource.id}", "origin": "Created"}
        return {**done, **known, "available": {"status": "True", "reason": "Available"}}
