"""HTTP straight to one server, on the standard library. Importing httpx takes a sixth of a short command's time."""

from __future__ import annotations

import contextlib
import selectors
import ssl
import time
from collections import deque
from collections.abc import Mapping
from email.message import Message
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple
from urllib.parse import SplitResult

# Servers commonly close a connection that has been idle for 5 s.
_IDLE_SECONDS = 4
# A socket's timeout is for the whole of one send, which a large body on a slow link would outlast.
_CHUNK_BYTES = 256 * 1024


class Response(NamedTuple):
    status_code: int
    reason_phrase: str
    headers: Message
    content: bytes


class DirectHttp:
    """Safe to share between threads. It takes the same calls as the httpx client that it stands in for."""

    def __init__(self, base: SplitResult, trust: ssl.SSLContext) -> None:
        self._base, self._trust = base, trust
        self._idle: deque[tuple[HTTPConnection, float]] = deque()

    def request(
        self, method: str, url: str, *, content: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        """Raises OSError or HTTPException."""
        connection, body = self._connection(timeout), memoryview(content or b"")
        chunks = (body[start : start + _CHUNK_BYTES] for start in range(0, len(body), _CHUNK_BYTES))
        length = {} if method == "GET" else {"Content-Length": str(len(body))}
        try:
            # A server that refuses a request may stop reading it. Its reply says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request(method, self._base.path + url, chunks if body else None, {**headers, **length})
            reply = connection.getresponse()
            response = Response(reply.status, reply.reason, reply.headers, reply.read())
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        return response

    def _connection(self, timeout: float) -> HTTPConnection:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and _is_open(connection):
                    connection.sock.settimeout(timeout)
                    return connection
                connection.close()
        if self._base.scheme == "https":
            connection = HTTPSConnection(self._base.netloc, timeout=timeout, context=self._trust)
        else:
            connection = HTTPConnection(self._base.netloc, timeout=timeout)
        connection.connect()
        return connection

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()


def _is_open(connection: HTTPConnection) -> bool:
    """An idle socket is readable only once the server has closed it."""
    if connection.sock is None:
        return False
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return not selector.select(0)
