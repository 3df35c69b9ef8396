"""`pytest --fast`: the tests that need no server and no fetched program. No test has to say which set it is in."""

import subprocess

import pytest

from fleet_runtime import pinned_programs as programs

_SERVER_FIXTURES = {"clusters", "fresh_cluster", "postgres", "redis_server", "make_fleet", "programs"}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="leave out tests that need a server or a child process")


def pytest_collection_modifyitems(config, items):
    if config.option.fast:
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    # database_url asks for the postgres fixture only once the test runs.
    on_postgres = hasattr(item, "callspec") and item.callspec.params.get("database_url") == "postgresql"
    return on_postgres or _SERVER_FIXTURES & set(item.fixturenames) or item.get_closest_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _skip_tests_that_start_programs(request):
    """Some tests start a server without a shared fixture, which shows only when they try."""

    def skip(*_args, **_options):
        pytest.skip("it runs another program; make test includes it")

    with pytest.MonkeyPatch.context() as patch:
        if request.config.option.fast:
            patch.setattr(subprocess.Popen, "_execute_child", skip)
            patch.setattr(programs, "_install_once", skip)
        yield
