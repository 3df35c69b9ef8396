import logging

import pytest

from hub.store.vault import new_key
from tests.support.command_line import run_cli


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a hub-side command in this process, on the database at `url`."""
    # Each command sets logging up for its own process, on a stream that is closed afterwards.
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)

    def run(*args, url=None, keys=None, **options):
        __tracebackhide__ = True
        env = {
            "FLEETHUB_DATA_DIR": str(tmp_path / "data"),
            "FLEETHUB_DATABASE_URL": url,
            "FLEETHUB_ENCRYPTION_KEYS": keys,
        }
        return run_cli(*args, env=env, **options)

    return run


@pytest.fixture
def keys():
    return new_key()
