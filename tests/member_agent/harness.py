"""Driving one placement on one real member through the real hub."""

import pytest

from fleet_api.errors import ApiError
from fleet_api.spec.placement import PlacementSpec
from tests.support.cluster import KubeError
from tests.support.names import unique
from tests.support.waiting import eventually

MEMBER = "member"
FAST_RESYNC = ("--resync", "0.3")


class Placement:
    def __init__(self, fleet, cluster, client=None):
        self.name, self.fleet, self.cluster = unique("p"), fleet, cluster
        self.client = client or fleet.client
        self.revision = 0

    @staticmethod
    def spec(**apply_strategy):
        return PlacementSpec.model_validate({"strategy": {"applyStrategy": apply_strategy}})

    def submit(self, *manifests, spec=None, include_generated=False, **apply_strategy):
        spec = spec or self.spec(**apply_strategy)
        result = self.client.apply(self.name, manifests, spec, include_generated=include_generated, confirm=True)
        self.revision = result.status.revision
        return result

    def apply(self, *manifests, **options):
        """Submit, and wait until it is all applied and what it drops is gone."""
        result = self.submit(*manifests, **options)
        self.wait("applied")
        return result

    def wait(self, state, timeout=90):
        __tracebackhide__ = True

        def reached():
            status = self.client.placement(self.name).status
            assert getattr(status.member_counts, state) == 1, [binding.message for binding in status.members]
            return status.members[0].revision == self.revision

        eventually(reached, timeout, interval=0.05)

    def resource(self, manifest):
        found = list(self.client.resources(self.name, kind=manifest["kind"], name=manifest["metadata"]["name"]))
        assert len(found) == 1, found
        return found[0]

    def expect(self, manifest, reason, type="Applied"):
        """Wait for a resource's condition to have this reason, and return the condition."""
        __tracebackhide__ = True

        def condition():
            found = next((each for each in self.resource(manifest).conditions if each.type == type), None)
            assert found and found.reason == reason, found
            return found

        return eventually(condition, interval=0.05)

    def events(self, type):
        return [event.message for event in self.client.events(self.name, type=type)]

    def withdraw(self, **options):
        self.client.delete(self.name, **options)
        eventually(self.is_gone, interval=0.05)

    def is_gone(self):
        try:
            self.client.placement(self.name)
        except ApiError as error:
            assert error.status == 404
            return True
        return False

    def resyncs(self, resource, count=3):
        """Wait until the agent has listed this resource a few more times."""

        def lists():
            return sum((r.verb, r.resource) == ("list", resource) for r in self.cluster.requests(since=mark)) > count

        mark = self.cluster.audit_mark()
        eventually(lists)

    def expect_no_writes(self, resource, namespace):
        mark = self.cluster.audit_mark()
        self.resyncs(resource)
        assert [write for write in self.cluster.writes(since=mark) if write.namespace == namespace] == []


def uid_of(cluster, manifest):
    return cluster.get(manifest)["metadata"]["uid"]


def install_policy(cluster, policy, refused):
    """Policies take a moment to come into force."""
    cluster.require_version(30)
    for each in policy:
        cluster.create(each)

    def is_refused():
        collection = cluster.path(refused).rpartition("/")[0]
        return "denied request" in cluster.http.post(collection, json=refused, params={"dryRun": "All"}).text

    eventually(is_refused)


def assert_plain_apply_fails(cluster, manifest, text):
    with pytest.raises(KubeError, match=text):
        cluster.apply(manifest, manager="fleethub", force=True)
