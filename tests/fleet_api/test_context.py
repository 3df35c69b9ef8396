import pytest

from fleet_api.context import HubContext, context_file, load_context, save_context
from fleet_api.errors import FleethubError

SAVED = HubContext("https://hub.example", "saved-token", "ca.pem")


@pytest.fixture(autouse=True)
def own_context(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETHUB_CONTEXT_FILE", str(tmp_path / "config" / "context.json"))
    for name in ("URL", "TOKEN", "CA_FILE"):
        monkeypatch.delenv(f"FLEETHUB_{name}", raising=False)


def test_a_context_is_saved_for_its_owner_alone():
    with pytest.raises(FleethubError, match="No hub is set"):
        load_context()
    save_context(SAVED)
    assert load_context() == SAVED
    assert context_file().stat().st_mode & 0o777 == 0o600
    assert SAVED.token not in repr(SAVED)


def test_the_environment_wins_and_a_saved_token_goes_to_no_other_hub(monkeypatch):
    save_context(SAVED)
    monkeypatch.setenv("FLEETHUB_URL", "https://other.example")
    with pytest.raises(FleethubError, match="No token is set"):
        load_context()
    monkeypatch.setenv("FLEETHUB_TOKEN", "own-token\n")
    assert load_context() == HubContext("https://other.example", "own-token")


@pytest.mark.parametrize("text", ["", "[]", '{"url": "https://hub.example"}'])
def test_a_damaged_context_says_how_to_replace_it(text):
    save_context(SAVED)
    context_file().write_text(text)
    with pytest.raises(FleethubError, match="fleethub login"):
        load_context()
