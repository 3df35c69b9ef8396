import pytest

from tests.compatibility.releases import RELEASES, extract


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The only one from before charts were rendered in the hub, and from before steps."""
    return extract(RELEASES[0], tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def latest_release(tmp_path_factory):
    """The only one whose agent, command line and client this hub serves."""
    return extract(RELEASES[-1], tmp_path_factory.mktemp("release"))


@pytest.fixture(params=[pytest.param("first_release", marks=pytest.mark.long), "latest_release"])
def release(request):
    return request.getfixturevalue(request.param)
