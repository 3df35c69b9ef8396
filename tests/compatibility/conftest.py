import pytest

from tests.compatibility.releases import RELEASES, extract


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    return extract(request.param, tmp_path_factory.mktemp("release"))
