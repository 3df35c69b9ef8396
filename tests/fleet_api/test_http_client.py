"""The bounds and the proxy rules of a call, against servers on loopback that answer with the bytes they are given."""

import contextlib
import gzip
import itertools
import socketserver
import threading
import time
from email.utils import formatdate

import httpx
import pytest

from fleet_api.errors import InputError, LimitError
from fleet_api.http_client import CallError, HttpClient, TooLargeError, TooSlowError, retry_after
from fleet_sources.files import Files
from tests.support.forward_proxy import forward_proxy

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.heads.append(b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")).decode())
        with contextlib.suppress(OSError):
            for part in self.server.parts:
                self.wfile.write(part)
                self.server.sent += len(part)
                time.sleep(self.server.pause)


@contextlib.contextmanager
def answering(*parts, pause=0):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.parts, server.pause, server.heads, server.sent = parts, pause, [], 0
        server.port = server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def redirect(url):
    return f"HTTP/1.1 302 Found\r\nConnection: close\r\nLocation: {url}\r\n\r\n".encode()


def get(url, **limits):
    with HttpClient() as http:
        return http.call("GET", url, **{"seconds": 30, "max_bytes": 1000} | limits)


def test_each_hop_of_a_values_file_follows_the_proxy_rules_and_a_password_stays_with_its_host(monkeypatch):
    with (
        forward_proxy() as proxy,
        answering(OK, b"\r\nreplicas: 2") as last,
        answering(redirect(f"http://localhost:{last.port}/")) as middle,
        answering(redirect(f"http://localhost.:{middle.port}/")) as first,
    ):
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "fd00::/8")
        assert Files().read(f"http://me:secret@127.0.0.1:{first.port}/values.yaml") == b"replicas: 2"
    # The rules exempt the name localhost, but not its other spelling.
    assert proxy.asked == [f"localhost.:{middle.port}"]
    assert ["Authorization" in each.heads[0] for each in (first, middle, last)] == [True, False, False]


def test_a_values_file_is_read_no_further_than_the_limit(monkeypatch):
    monkeypatch.setattr("fleet_sources.files.MAX_REQUEST_BYTES", 1000)
    with answering(OK, b"\r\n", *itertools.repeat(b"#" * 2**20, 200)) as server, pytest.raises(LimitError) as refusal:
        Files().read(f"{server.url}/values.yaml?token=secret")
    assert server.sent < 50 * 2**20 and "secret" not in str(refusal.value)


def test_a_values_file_that_redirects_for_ever_or_has_no_address_is_named():
    with answering(redirect("/again")) as server, pytest.raises(InputError, match="redirects"):
        Files().read(server.url)
    for url in ("http://", "http://[::1", "http://127.0.0.1:99999/"):
        with pytest.raises(InputError, match="Cannot download"):
            Files().read(url)


def test_the_size_limit_counts_what_an_answer_unpacks_to():
    head = OK + b"Content-Encoding: gzip\r\n\r\n"
    with answering(head, gzip.compress(b"a" * 600), gzip.compress(b"b" * 400)) as server:
        assert get(server.url).content == b"a" * 600 + b"b" * 400
    with answering(head, gzip.compress(b"a" * 1001)) as server, pytest.raises(TooLargeError):
        get(server.url)


@pytest.mark.parametrize(
    ("encoding", "body", "cause"),
    [("gzip", gzip.compress(b"replicas: 20")[:-9], "damaged"), ("gzip", b"plain", "damaged"), ("br", b"?", "gzip")],
    ids=["cut short", "not gzip", "another encoding"],
)
def test_an_answer_that_cannot_be_unpacked_whole_is_refused(encoding, body, cause):
    head = OK + f"Content-Encoding: {encoding}\r\n\r\n".encode()
    with answering(head, body) as server, pytest.raises(CallError, match=cause):
        get(server.url)


@pytest.mark.parametrize("start", [b"X-Slow: ", b"\r\n"], ids=["head", "body"])
def test_the_time_limit_holds_for_an_answer_that_trickles(start):
    with answering(OK + start, *[b"a"] * 500, pause=0.02) as server, pytest.raises(TooSlowError):
        get(server.url, seconds=0.2)


def test_retry_after_is_seconds_or_a_date():
    def read(value):
        return retry_after(httpx.Response(429, headers={"Retry-After": value}))

    assert read("30") == 30 and 50 < read(formatdate(time.time() + 60, usegmt=True)) <= 60
    assert read(formatdate(0, usegmt=True)) == 0 and read("9" * 5000) == 3600
    assert [read(each) for each in ("", "soon", "-1", "nan", "Mon, 99 Jan 99999999999 00:00:00 GMT")] == [None] * 5
