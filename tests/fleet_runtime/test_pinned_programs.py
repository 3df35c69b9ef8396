import pytest

from fleet_api.errors import FleethubError
from fleet_runtime.pinned_programs import find_program


def test_ones_own_copy_wins_and_nothing_is_fetched(tmp_path, monkeypatch):
    (tmp_path / "helm").touch(0o755)
    monkeypatch.setenv("FLEETHUB_BIN_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    assert find_program("helm") == tmp_path / "helm"
    assert not (tmp_path / "cache").exists()


def test_a_bin_dir_that_does_not_exist_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETHUB_BIN_DIR", str(tmp_path / "typo"))

    with pytest.raises(FleethubError, match=r"FLEETHUB_BIN_DIR is .*typo"):
        find_program("etcd")


def test_a_failed_fetch_says_what_to_do_and_is_tried_again(tmp_path, monkeypatch):
    async def offline(*_, **__):
        raise RuntimeError("no route to host")

    monkeypatch.setattr("rattler.solve", offline)
    monkeypatch.delenv("FLEETHUB_BIN_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    for _ in range(2):
        with pytest.raises(FleethubError, match=r"(?s)no route to host.*FLEETHUB_BIN_DIR"):
            find_program("helm")
