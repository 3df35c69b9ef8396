"""Released versions, run from their own source as child processes, with this environment's libraries."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.fleet import run_command

# Add each release's commit, and remove none.
RELEASES = [
    "100c1870b293e3efa43b65ae1915954631b9290d",
    "b1a1704686246feb8cbccd33cf09a64e392958d0",
]

_REPOSITORY = Path(__file__).resolve().parents[2]
_OLD_COMMAND_LINE = 'from hub.cli.main import app, main\nif __name__ == "__main__":\n    main()\n'
_PACKAGES = ["fleet_api", "fleet_cli", "hub", "member_agent", "migrations"]


@dataclass(frozen=True)
class Release:
    tree: Path

    @property
    def env(self):
        """Makes any of our child processes run this release."""
        return {"PYTHONPATH": str(self.tree)}

    def python(self, code, env=None):
        return run_command([sys.executable, "-P", "-c", code], self.env | (env or {})).stdout


def extract(commit, tree):
    archive = subprocess.run(["git", "-C", _REPOSITORY, "archive", commit], capture_output=True, timeout=60)
    if archive.returncode:
        report = pytest.fail if os.environ.get("FLEETHUB_REQUIRE_RELEASES") else pytest.skip
        report(f"this checkout lacks the release {commit}; run git fetch --unshallow: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True, timeout=60)
    if not (tree / "fleet_cli").exists():
        # The tests start the command line by the name that it has now.
        (tree / "fleet_cli").mkdir()
        (tree / "fleet_cli" / "__init__.py").touch()
        (tree / "fleet_cli" / "main.py").write_text(_OLD_COMMAND_LINE)
    release = Release(tree)
    # If the installed packages came first, every test here would compare this version with itself.
    files = release.python(f"for name in {_PACKAGES}: print(__import__(name).__file__)").splitlines()
    assert [Path(file).parents[1] for file in files] == [tree] * len(_PACKAGES)
    return release
