"""Simulated members for a fleet of real processes."""

import contextlib

import httpx

from benchmarks.simulated_members import SimulatedMembers
from fleet_api.errors import ApiError
from fleet_api.models.members import MemberRequest
from tests.support.waiting import eventually


@contextlib.contextmanager
def simulated_members(fleet, *names):
    with contextlib.closing(SimulatedMembers(httpx.URL(fleet.url).port)) as members:
        for name in names:
            members.add(name, fleet.client.add_member(MemberRequest(name=name)).token, joined=False)
        eventually(lambda: members.connected == set(names))
        yield members
        assert members.errors == []


def wait_available(fleet, name, revision=1):
    __tracebackhide__ = True

    def available():
        with contextlib.suppress(ApiError):
            status = fleet.client.placement(name).status
            assert (status.phase, status.revision) == ("Available", revision), status.message
            return True

    eventually(available)
