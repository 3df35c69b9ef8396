import pytest

from tests.compatibility.releases import RELEASES, extract

# Each release takes over a minute. The first goes through every migration, so the others are left to make test-all.
_PARAMS = [RELEASES[0], *(pytest.param(commit, marks=pytest.mark.long) for commit in RELEASES[1:])]


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The only one from before charts were rendered in the hub, and from before steps."""
    return extract(RELEASES[0], tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session", params=_PARAMS, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    return extract(request.param, tmp_path_factory.mktemp("release"))
