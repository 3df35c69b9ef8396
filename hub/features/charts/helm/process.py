"""Helm as the hub runs it: of the right version, with caps, and with none of the hub's environment or files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fleet_api.errors import FleethubError, LimitError
from fleet_runtime import programs
from fleet_runtime.programs import CapExceededError, Caps, ProgramResult
from hub import metrics

MAX_OUTPUT_BYTES = 64 * 1024 * 1024
# Helm also waits, for lookups and for its turn on a busy machine.
_WALL_SECONDS_PER_CPU_SECOND = 4
# No such home can be made, so Helm finds no settings or plugins, and stores nothing.
_ENVIRONMENT = {"HOME": "/proc/no-home", "KUBECACHEDIR": os.devnull, "GOMAXPROCS": "2"}
# Helm catches SIGTERM and SIGINT. It prints this, and may then go on to exit with status 0.
_CANCELLED = re.compile(rb"^Release \S+ has been cancelled\.$", re.M)


class HelmCaps(NamedTuple):
    cpu_seconds: int = 30
    memory_mib: int = 1024


caps = HelmCaps()
"""The caps on every run of Helm in this process. The hub and the worker set them from their settings as they start."""


class HelmMissingError(FleethubError):
    """This machine has no Helm 4."""


def run_helm(arguments: Sequence[str], stdin: bytes) -> ProgramResult:
    """Runs Helm. Raises LimitError past a cap, and ProgramStoppedError if it was stopped for no fault of the chart."""
    helm = _find_helm()
    seconds = caps.cpu_seconds * _WALL_SECONDS_PER_CPU_SECOND + 30
    limits = Caps(seconds, caps.cpu_seconds, caps.memory_mib, MAX_OUTPUT_BYTES)
    metrics.HELM_RUNS.inc()
    try:
        result = programs.run(helm, arguments, stdin, environment=_ENVIRONMENT, folder="/", caps=limits)
    except CapExceededError as error:
        raise LimitError(f"{error} Look for a loop in the chart's templates.") from None
    if _CANCELLED.search(result.output):
        raise programs.stopped_from_outside("helm", "SIGTERM or SIGINT")
    return result


def _find_helm() -> str:
    """Helm 3 takes the same flags, but silently renders for its built-in list of APIs instead of the member's."""
    on_path = shutil.which("helm")
    if on_path and _version(on_path).startswith("v4."):
        return on_path
    try:
        fetched = programs.fetched("helm")
    except FleethubError as error:
        raise HelmMissingError(str(error)) from None
    if fetched and _version(fetched).startswith("v4."):
        return fetched
    other = fetched or on_path
    found = f"{other} is Helm {_version(other) or 'of an unknown version'}" if other else "helm is not on the PATH"
    raise HelmMissingError(
        f"{found}, and charts need Helm 4. Install that for every hub and worker, use fleethub's image, which has it, "
        "or install fleethub[local], which fetches it."
    )


def _version(path: str) -> str:
    return _version_of_file(path, os.stat(path).st_ctime_ns)


@lru_cache(8)
def _version_of_file(path: str, changed_at: int) -> str:
    """Returns Helm's version. `changed_at` is part of the cache's key, so that a replaced Helm is asked again."""
    printed = programs.run(path, ["version", "--short"], environment=_ENVIRONMENT, folder="/").output
    found = re.search(r"v\d+(\.\d+)+", printed.decode(errors="replace"))
    return found[0] if found else ""
