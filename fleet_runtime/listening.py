"""Listening sockets for the hub, the worker and the agent."""

from __future__ import annotations

import contextlib
import errno
import socket
import threading
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from fleet_api.errors import FleethubError

EVERY_ADDRESS = "::"
_BACKLOG = 4096
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EADDRNOTAVAIL)


def listen(host: str, port: int, flags: str) -> list[socket.socket]:
    """Opens the listening sockets. `flags` names the options that chose the address, for the error message."""
    try:
        return _on_every_address(port) if host == EVERY_ADDRESS else [_on_one_address(host, port)]
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise FleethubError(f"Cannot listen on {host} port {port}: {cause}. Choose another {flags}.") from None


def serve_metrics(host: str, port: int) -> None:
    for listener in listen(host, port, "--metrics-host or --metrics-port"):
        server = ThreadingHTTPServer((host, port), MetricsHandler, bind_and_activate=False)
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()


def _on_one_address(host: str, port: int) -> socket.socket:
    # Of a name's addresses, IPv4 sorts first.
    family, *_, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
    return socket.create_server(address, family=family, backlog=_BACKLOG)


def _on_every_address(port: int) -> list[socket.socket]:
    """Opens a socket for each IP family. A shared one shows IPv4 peers as ::ffff:10.0.0.1, which no proxy list has."""
    with contextlib.ExitStack() as on_failure:
        listeners = [on_failure.enter_context(_on_one_address("0.0.0.0", port))]
        try:
            listeners.append(_on_one_address("::", listeners[0].getsockname()[1]))
        except OSError as error:
            if error.errno not in _NO_IPV6:
                raise
        on_failure.pop_all()
    return listeners
