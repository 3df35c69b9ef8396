"""Helm as a child process: with caps, with none of the hub's environment, and with no output left on disk."""

from __future__ import annotations

import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet_api.errors import FleethubError, LimitError
from fleet_api.sources.programs import ProgramResult, find
from hub import metrics

MAX_OUTPUT_BYTES = 64 * 1024 * 1024
# Helm also waits, for lookups and for its turn on a busy machine.
_WALL_SECONDS_PER_CPU_SECOND = 4
# Set by the shell, the caps hold from Helm's first instruction, and after the hub has been killed. Only Linux
# caps memory this way.
_CAPPED = 'ulimit -c 0; ulimit -t "$1"; ulimit -d "$2" 2>/dev/null; ulimit -f "$3"; shift 3; exec "$@"'


class HelmCaps(NamedTuple):
    cpu_seconds: int = 30
    memory_mib: int = 1024


DEFAULT_CAPS = HelmCaps()


class HelmMissingError(FleethubError):
    """This machine has no Helm."""


def run_helm(arguments: Sequence[str], stdin: bytes, folder: Path, caps: HelmCaps) -> ProgramResult:
    """Raises LimitError past a cap."""
    try:
        helm = find("helm")
    except FleethubError as error:
        raise HelmMissingError(str(error)) from None
    limits = map(str, (caps.cpu_seconds, caps.memory_mib * 1024, MAX_OUTPUT_BYTES // 512))
    environment = {"HOME": str(folder), "KUBECACHEDIR": "/dev/null", "GOMAXPROCS": "2"}
    environment["GOMEMLIMIT"] = f"{caps.memory_mib // 2}MiB"
    metrics.HELM_RUNS.inc()
    too_long = LimitError(f"Helm ran past its cap of {caps.cpu_seconds} s. Look for a loop in the chart's templates.")
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _CAPPED, "sh", *limits, helm, *arguments],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            cwd=folder,
            env=environment,
            # Ctrl-C in the hub's terminal must not be stored as the chart's failure.
            start_new_session=True,
        )
        # With a timeout of its own, `communicate` would look for the end only every 50 ms.
        timer = threading.Timer(caps.cpu_seconds * _WALL_SECONDS_PER_CPU_SECOND + 30, process.kill)
        timer.daemon = True
        timer.start()
        try:
            process.communicate(stdin)
        finally:
            timer.cancel()
            process.kill()
        status = process.returncode
        if max(stdout.tell(), stderr.tell()) >= MAX_OUTPUT_BYTES:
            raise LimitError(f"The chart prints more than the cap of {MAX_OUTPUT_BYTES // 2**20} MiB.")
        stdout.seek(0), stderr.seek(0)
        messages = [line for line in stderr.read(2**20).decode(errors="replace").splitlines() if line.strip()]
        if status in (-signal.SIGKILL, -signal.SIGXCPU):
            raise too_long
        if status == 2 and any(sign in " ".join(messages[:20]) for sign in ("memory", "stack", "pthread_create")):
            raise LimitError(f"Helm needs more than its cap of {caps.memory_mib} MiB. Look for a loop in the chart.")
        if status < 0:
            raise FleethubError(f"Helm was stopped by {signal.Signals(-status).name}.")
        return ProgramResult(status == 0, stdout.read(), messages)
