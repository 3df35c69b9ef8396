"""The simulated node's logs, served where an API server asks a kubelet for them. They say that they are made up."""

import ssl
import threading
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

LOG_ANNOTATION = "fleethub.invalid/log"
"""The annotation of a pod that has more lines for its containers to print."""

_Json = dict[str, Any]
_TICK = timedelta(seconds=5)
_MOST_TICKS = 1000
_LAST_LINES = {
    0: "done",
    1: "fatal: cannot connect to the database: connection refused",
    137: "allocating 512 MiB for the cache",
    143: "received SIGTERM, shutting down",
}


class LogServer(ThreadingHTTPServer):
    """A kubelet's log endpoint, on a free loopback port. `pods` is by namespace and name."""

    def __init__(self, pods: Mapping[tuple[str, str], _Json], certificate: Path, key: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pods = pods
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        # Otherwise a caller that never says hello would block the thread that accepts.
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.2], name="node-logs", daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """An API server that is killed drops its connections."""


class _Handler(BaseHTTPRequestHandler):
    server: LogServer
    timeout = 30

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        match address.path.split("/"):
            case ["", "containerLogs", namespace, name, container] if pod := self.server.pods.get((namespace, name)):
                code, body = read_log(pod, container, dict(parse_qsl(address.query)), datetime.now(UTC))
            case _:
                code, body = 404, b"the simulated node has no such pod"
        self.send_response(code)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def read_log(pod: _Json, container: str, query: Mapping[str, str], now: datetime) -> tuple[int, bytes]:
    """The status and body that a kubelet would give, except that `follow` ends at once."""
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    status: _Json = next((each for each in statuses if each["name"] == container), {})
    state, last = status.get("state", {}), status.get("lastState", {}).get("terminated")
    previous, where = query.get("previous") == "true", f'container "{container}" in pod "{pod["metadata"]["name"]}"'
    run = last if previous else state.get("running") or state.get("terminated") or last
    if not run:
        return 400, (f"previous terminated {where} not found" if previous else f"{where} is waiting to start").encode()
    lines = list(_lines(pod, status["image"], run, now))
    if since := query.get("sinceTime"):
        lines = [(at, text) for at, text in lines if at >= datetime.fromisoformat(since)]
    if tail := query.get("tailLines"):
        lines = lines[max(len(lines) - int(tail), 0) :]
    stamp = "%Y-%m-%dT%H:%M:%S.%f000Z " if query.get("timestamps") == "true" else ""
    body = "".join(f"{at.strftime(stamp)}{text}\n" for at, text in lines).encode()
    return 200, body[: int(query.get("limitBytes", len(body)))]


def _lines(pod: _Json, image: str, run: _Json, now: datetime) -> Iterator[tuple[datetime, str]]:
    started, own = datetime.fromisoformat(run["startedAt"]), pod["metadata"].get("annotations", {}).get(LOG_ANNOTATION)
    texts = [
        "[simulated] No container runs on this node, and these lines are made up.",
        f"[simulated] starting {image}",
    ]
    texts += own.split("\n") if own else []
    if "exitCode" in run:
        texts.append(f"[simulated] {_LAST_LINES.get(run['exitCode'], 'exiting')}")
    yield from ((started + timedelta(microseconds=number), text) for number, text in enumerate(texts))
    ticks = 0 if "exitCode" in run else (now - started) // _TICK
    for number in range(max(ticks - _MOST_TICKS, 0) + 1, ticks + 1):
        yield started + number * _TICK, f"[simulated] handled request {number}"
