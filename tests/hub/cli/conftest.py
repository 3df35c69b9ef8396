import pytest


@pytest.fixture(autouse=True)
def no_saved_hub(monkeypatch, tmp_path):
    """No test may reach the hub that the developer is signed in to."""
    monkeypatch.setenv("FLEETHUB_CONTEXT_FILE", str(tmp_path / "context.json"))
    for name in ("URL", "TOKEN", "CA_FILE"):
        monkeypatch.delenv(f"FLEETHUB_{name}", raising=False)
