"""Reading containers' logs, within a limit on size."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.models.troubleshooting import ContainerLog
from fleet_api.wording import moment
from member_agent.cluster.api import KubeApi, KubeError

_TIMEOUT_SECONDS = 5
# The server can only cut the end off, which is the part that matters. So more is read than is kept.
_MOST_READ_BYTES = 8 * 1024 * 1024


class LogSource(NamedTuple):
    pod: Manifest
    container: str
    previous: bool = False
    after: datetime | None = None


def read_logs(api: KubeApi, sources: Sequence[LogSource], tail: int, most_bytes: int) -> list[ContainerLog]:
    with ThreadPoolExecutor(5, "logs") as pool:
        return list(pool.map(lambda each: _read(api, each, tail, most_bytes // len(sources)), sources))


def _read(api: KubeApi, source: LogSource, tail: int, most_bytes: int) -> ContainerLog:
    metadata = source.pod["metadata"]
    log = ContainerLog(pod=metadata["name"], container=source.container, previous=source.previous)
    query = {"container": source.container, "previous": str(source.previous).lower(), "timestamps": "true"}
    query |= {"tailLines": str(tail), "limitBytes": str(_MOST_READ_BYTES)}
    if source.after:
        query["sinceTime"] = moment(source.after)
    try:
        data = api.read(f"/api/v1/namespaces/{metadata['namespace']}/pods/{log.pod}/log", query, _TIMEOUT_SECONDS)
    except KubeError as error:
        log.error = error.summary if error.is_outage else error.message[:500]
        return log
    if len(data) >= _MOST_READ_BYTES:
        log.error = f"These lines take over {_MOST_READ_BYTES >> 20} MiB, so the newest are missing. Ask for fewer."
    log.lines, log.last_time, log.truncated = last_lines(data, source.after, most_bytes)
    return log


def last_lines(data: bytes, after: datetime | None, most_bytes: int) -> tuple[list[str], datetime | None, bool]:
    """The lines without their timestamps, the time of the last, and whether any was cut or left out for size."""
    lines: list[str] = []
    last_time = None
    for line in reversed(data.removesuffix(b"\n").split(b"\n") if data else []):
        stamp, _, text = line.partition(b" ")
        time = None
        # A kubelet that cannot read the log says so in a line without a time.
        with contextlib.suppress(ValueError):
            time = datetime.fromisoformat(stamp.decode()).astimezone(UTC)
        if time and after and time <= after:
            continue
        text, last_time = (text if time else line).removesuffix(b"\r"), last_time or time
        if len(text) >= most_bytes:
            return (lines or [text[:most_bytes].decode(errors="replace")])[::-1], last_time, True
        lines.append(text.decode(errors="replace"))
        most_bytes -= len(text) + 1
    return lines[::-1], last_time, False
