"""Folders as people have them."""

import io
import os

import pytest

from fleet_api.errors import InputError
from fleet_sources.paths import read_paths


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names, text=None):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"file: {name}" if text is None else text)

    return write


def files(*paths, **options):
    return [document.content["file"] for document in read_paths(paths, **options) if document.content]


def test_a_folder_gives_its_manifests_in_order_and_nothing_else(write):
    write("d/b.yml", "d/a.YAML", "d/c.json", "d/sub/e.yaml", "d/folder.yaml/f.yaml")
    write("d/README.md", "d/a.yaml~", "d/.hidden.yaml", "d/.github/ci.yaml", text="{ not: [valid")
    write("d/empty.yaml", text="")
    os.mkfifo("d/pipe.yaml")
    assert files("d") == ["d/a.YAML", "d/b.yml", "d/c.json"]
    assert files("d", recursive=True)[3:] == ["d/folder.yaml/f.yaml", "d/sub/e.yaml"]


def test_a_named_file_is_read_whatever_it_is_called(write):
    write("install.txt", ".hidden/a.yaml")
    assert files("install.txt", ".hidden") == ["install.txt", ".hidden/a.yaml"]


def test_links_are_followed_and_each_file_is_read_once(write):
    write("d/a.yaml", "common/b.yaml")
    os.symlink("..", "d/loop")
    os.symlink("a.yaml", "d/again.yaml")
    assert files("d", "d/a.yaml", recursive=True) == ["d/a.yaml", "common/b.yaml"]


@pytest.mark.parametrize("target", ["gone.yaml", "b.yaml"], ids=["dangling", "to-itself"])
def test_a_broken_link_is_not_passed_over(write, target):
    write("d/a.yaml")
    os.symlink(target, "d/b.yaml")
    with pytest.raises(InputError, match=r"Cannot read d/b\.yaml"):
        files("d")


@pytest.mark.parametrize(
    ("present", "path", "message"),
    [
        ("d/kustomization.yaml", "d", "Use -k d"),
        ("d/Chart.yaml", "d", "Use --helm d"),
        ("d/sub/a.yaml", "d", "Add -R"),
        ("a.yaml", "b.yaml", "Cannot read b.yaml: No such file"),
        ("a.yaml", "", "path is empty"),
        ("a.yaml", "https://example.invalid/a.yaml", "pipe it in"),
    ],
)
def test_a_path_that_cannot_be_used_says_what_to_do(write, present, path, message):
    write(present)
    with pytest.raises(InputError, match=message):
        files(path)


def test_a_file_name_that_is_not_utf8_can_still_be_shown(write):
    write(os.fsdecode(b"caf\xe9.yaml"), text="a: 1")
    assert read_paths(["."])[0].source == "./caf\ufffd.yaml"


def test_standard_input_is_read_and_must_not_be_empty(write, monkeypatch):
    write("a.yaml")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"file: piped")))
    assert files("a.yaml", "-", "-") == ["a.yaml", "piped"]
    with pytest.raises(InputError, match="no objects in standard input"):
        files("a.yaml", "-")
