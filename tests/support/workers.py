"""Watching a real worker's process, and giving it a disk that can be filled."""

import contextlib
import os
import subprocess
from pathlib import Path

import psutil

from tests.support.required import missing


def wait_for_start(worker, earlier=0):
    """One that finds no database as it starts exits, for its supervisor to try again, and here it has none."""
    worker.wait_until(lambda: "The worker is running" in worker.output()[earlier:])


def programs_of(process, argument=None):
    """The programs that it is running now, or those of them that were given this argument."""
    found = []
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True) if process.running else ():
            with contextlib.suppress(psutil.Error):
                found += [child] if argument is None or argument in child.cmdline() else []
    return found


class SmallDisk:
    """A file system of 16 MiB for one process, which is started with `prefix` and `env`. It needs no root."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        self._folder = folder
        self.prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"', folder]
        self.env = {"TMPDIR": str(folder), "FLEETHUB_DATA_DIR": str(folder)}
        if subprocess.run([*self.prefix, "true"], capture_output=True).returncode:
            missing("unshare may not make a mount namespace here", "FLEETHUB_REQUIRE_NAMESPACES")

    @contextlib.contextmanager
    def filled(self, process, free):
        """Leaves `free` bytes."""
        filler = Path(f"/proc/{process.pid}/root{self._folder}/filler")
        space = os.statvfs(filler.parent)
        with contextlib.suppress(OSError):  # The process may be writing too.
            filler.write_bytes(bytes(max(space.f_bavail * space.f_frsize - free, 0)))
        try:
            yield
        finally:
            filler.unlink(missing_ok=True)
