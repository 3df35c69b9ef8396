"""Keep-alive HTTPS connections to the API server. urllib3 opens and verifies them, and httptools reads the replies.

A request through urllib3 and http.client takes three times the CPU, which was over half of the cost of an apply.
"""

from __future__ import annotations

import contextlib
import socket
import ssl
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

import httptools
import urllib3
from urllib3.connection import HTTPSConnection

_CONNECT_SECONDS = 10
_READ_BYTES = 65536
_SAFE_IN_TARGET = "%/?&=:+,@;$!*'()"


@dataclass(slots=True)
class Response:
    status: int = 0
    headers: list[tuple[str, str]] = field(default_factory=list)
    """The names are in lower case."""
    data: bytes = b""

    @classmethod
    def of(cls, response: urllib3.BaseHTTPResponse) -> Response:
        return cls(response.status, [(name.lower(), text) for name, text in response.headers.items()], response.data)

    def header(self, name: str) -> list[str]:
        return [text for each, text in self.headers if each == name]


class Connections:
    """For any number of threads. It takes its TLS and socket settings from a manager that uses no proxy."""

    def __init__(self, url: str, manager: urllib3.PoolManager) -> None:
        self._url = urllib3.util.parse_url(url)
        self._settings = {k: v for k, v in manager.connection_pool_kw.items() if k not in ("maxsize", "retries")}
        self._idle: deque[HTTPSConnection] = deque(maxlen=manager.connection_pool_kw["maxsize"])

    def request(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Response:
        """Nothing is sent twice. Raises OSError or urllib3's HTTPError."""
        lines = [
            f"{method} {quote((self._url.path or '') + target, _SAFE_IN_TARGET)} HTTP/1.1",
            f"Host: {self._url.netloc}",
            *([] if body is None else [f"Content-Length: {len(body)}"]),
            *(f"{name}: {text}" for name, text in headers.items()),
        ]
        if not all(map(str.isprintable, lines)):
            raise OSError("the credentials hold a line break or another character that a header cannot")
        connection, reader = self._take(timeout), _Reader()
        try:
            if connection.sock.gettimeout() != timeout:
                connection.sock.settimeout(timeout)
            # The server may refuse a large body, and close, before it has all been sent. Its reply says why.
            with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                connection.sock.sendall("\r\n".join([*lines, "", ""]).encode() + (body or b""))
            return reader.read(connection.sock)
        finally:
            if reader.keep_alive:
                self._idle.append(connection)
            else:
                connection.close()

    def _take(self, timeout: float) -> HTTPSConnection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_connected:
                connection.close()
            return connection
        host, port = (self._url.host or "").strip("[]"), self._url.port or 443
        connection = HTTPSConnection(host, port, timeout=min(_CONNECT_SECONDS, timeout), **self._settings)
        connection.connect()
        return connection


class _Reader:
    """Of one reply. httptools calls the methods that start with `on_`."""

    def __init__(self) -> None:
        self.keep_alive = False
        self._response, self._parts = Response(), list[bytes]()
        self._parser: httptools.HttpResponseParser | None = None
        self._complete = False

    def read(self, sock: socket.socket) -> Response:
        response = self._response
        parser = self._parser = httptools.HttpResponseParser(self)
        try:
            while not self._complete and (data := sock.recv(_READ_BYTES)):
                parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keep_alive = False
            raise OSError("its reply is not HTTP") from None
        finally:
            self._parser = None  # They refer to each other, so a large reply would stay until a garbage collection.
        # A reply that gives no length ends when its connection does.
        has_length = response.header("content-length") or response.header("transfer-encoding")
        if not self._complete and (has_length or not response.status):
            raise ConnectionError("it closed the connection before the end of its reply")
        response.data = b"".join(self._parts)
        return response

    def on_header(self, name: bytes, text: bytes) -> None:
        self._response.headers.append((name.decode("latin-1").lower(), text.decode("latin-1")))

    def on_headers_complete(self) -> None:
        assert self._parser
        self._response.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._parts.append(data)

    def on_message_complete(self) -> None:
        assert self._parser
        # A 1xx is followed by the real reply.
        self._complete = self._response.status >= 200
        self.keep_alive = self._complete and self._parser.should_keep_alive()
