import contextlib

import pytest

from fleet_api.errors import FleethubError
from tests.member_agent.harness import FAST_RESYNC, MEMBER, Placement
from tests.support.fleet import Fleet


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    """A hub, with an agent on the shared cluster."""
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.add_member(cluster, MEMBER, flags=FAST_RESYNC)
        yield fleet
        assert "Traceback" not in fleet.agents[MEMBER].output() and "unexpected" not in fleet.agents[MEMBER].output()


@pytest.fixture
def new_placement(fleet, cluster):
    made = []

    def make(**options):
        made.append(Placement(fleet, cluster, **options))
        return made[-1]

    yield make
    # What is left would go on being watched, and would show in the next test's audit log.
    for placement in made:
        with contextlib.suppress(FleethubError):
            fleet.client.delete(placement.name)


@pytest.fixture
def placement(new_placement):
    return new_placement()


@pytest.fixture
def ns(cluster):
    return cluster.namespace()
