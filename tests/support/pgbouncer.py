"""Finds PgBouncer. conda-forge has none, so where apt exists its package is unpacked into the cache, without root."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.required import missing


def copy_pgbouncer(folder):
    """Return the program and the environment that it needs, where any user who can read `folder` can run it."""
    if installed := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        return installed, {}
    if not shutil.which("apt-get"):
        missing("pgbouncer is not installed, and there is no apt-get to fetch it", "FLEETHUB_REQUIRE_PGBOUNCER")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fleethub" / "pgbouncer"
    cache.parent.mkdir(parents=True, exist_ok=True)
    with cache.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cache.exists():
            _unpack(cache)
    # A copy, since root's tests run it as nobody, who cannot read root's cache.
    root = shutil.copytree(cache, folder / "pgbouncer", symlinks=True)
    libraries = {str(library.parent) for library in root.rglob("lib*.so.*")}
    return root / "usr/sbin/pgbouncer", {"LD_LIBRARY_PATH": ":".join(libraries)}


def _unpack(cache):
    work = cache.with_suffix(".partial")
    shutil.rmtree(work, ignore_errors=True)
    (work / "lists/partial").mkdir(parents=True)

    def run(*command):
        result = subprocess.run(command, cwd=work, capture_output=True, text=True, timeout=240)
        if result.returncode:
            pytest.fail(f"Could not fetch PgBouncer; put one on PATH. {command} said:\n{result.stderr}")
        return result.stdout

    # Package lists of our own: a fresh machine may have none, and only root may update the system's.
    apt = ["apt-get", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}/cache"]
    run(*apt, "update")
    plan = run(*apt, "install", "--simulate", "--no-install-recommends", "pgbouncer")
    # Only the libraries that this machine lacks. The other dependencies are for running it as a service.
    run(*apt, "download", "pgbouncer", *re.findall(r"^Inst (lib\S+)", plan, re.M))
    for package in work.glob("*.deb"):
        run("dpkg-deb", "--extract", package, "root")
    (work / "root").rename(cache)
    shutil.rmtree(work)
