import pytest

from fleet_api.models.charts import ReleaseSearchResult
from hub.store import blobs
from hub.store.schema import MemberRow


class Following:
    """A hub with one simulated member that follows a remote, and remembers each deletion that the member is sent."""

    def __init__(self, hub, remote):
        self.hub, self.remote, self.client = hub, remote, hub.client
        self.east = hub.agents.get("east") or hub.add_member("east")
        self.deleted = set()

    def add(self, name="fleet", **settings):
        self.client.add_repository(self.remote.request(name, **settings), replace=True)
        return self.settle(name)

    def push(self, files, subject="Change"):
        id = self.remote.commit(files, subject)
        self.poll()
        return id

    def poll(self):
        self.hub.pass_time(61)
        return self.settle()

    def settle(self, name="fleet"):
        for _ in range(50):
            self.hub.run_tasks()
            if not (names := self.east.unreported()):
                return self.client.repository(name) if name else None
            for each in names:
                self.deleted |= {it.name for it in self.east.work(each).resources if it.digest is None}
                self.east.report(each)
        raise AssertionError("the member does not settle")

    def revisions(self):
        return {each.metadata.name: each.status.revision for each in self.client.placements()}

    def held(self):
        return {each.metadata.name for each in self.client.placements() if each.status.held_removal}

    def chart_version(self, name):
        return self.client.placement(name).spec.helm_sources[0].version

    def value(self, name):
        assert self.hub.status(name).phase == "Available"
        return self.client.render(name, "east").manifests[0]["data"]["value"]


@pytest.fixture
def follow():
    def start(hub, server, files, **settings):
        fleet = Following(hub, server.new_remote())
        fleet.first = fleet.remote.commit(files, "Start")
        fleet.add(**settings)
        return fleet

    return start


@pytest.fixture
def make_renderable(monkeypatch):
    """Has a hub's members count as ready for a render, with no Helm release."""

    def answer(database, kind, asked, seconds):
        yield dict.fromkeys(asked, ReleaseSearchResult(releases=[]).model_dump_json().encode())

    def report_apis(txn):
        facts = {MemberRow.kubernetes_version: "v1.31.0", MemberRow.apis: blobs.put_value(txn, {})}
        txn.update(MemberRow, {row.id: facts for row in txn.rows(MemberRow.query())})

    for module in ("charts.renderer", "members.requests"):
        monkeypatch.setattr(f"hub.features.{module}.ask_and_wait", answer)
    return lambda hub: hub.database.write(report_apis)
