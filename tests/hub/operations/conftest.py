import logging

import pytest

from hub.store.keyring import new_key
from tests.support.command_line import run_cli


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a hub-side command in this process, on the database at `url`."""
    # Each command sets logging up for its own process, on a stream that is closed afterwards.
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)

    def run(*args, url=None, keys=None, settings=None, **options):
        __tracebackhide__ = True
        env = {"DATA_DIR": str(tmp_path / "data"), "DATABASE_URL": url, "ENCRYPTION_KEYS": keys, **(settings or {})}
        env["CONTEXT_FILE"] = str(tmp_path / "context.json")
        return run_cli(*args, env={f"FLEETHUB_{name}": value for name, value in env.items()}, **options)

    return run


@pytest.fixture
def keys():
    return new_key()
