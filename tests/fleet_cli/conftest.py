import pytest

from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet


@pytest.fixture(autouse=True)
def no_saved_hub(monkeypatch, tmp_path):
    """No test may reach the hub that the developer is signed in to."""
    monkeypatch.setenv("FLEETHUB_CONTEXT_FILE", str(tmp_path / "context.json"))
    for name in ("URL", "TOKEN", "CA_FILE"):
        monkeypatch.delenv(f"FLEETHUB_{name}", raising=False)


@pytest.fixture(scope="module")
def live_fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture
def cli(live_fleet):
    return CommandLine(live_fleet)
