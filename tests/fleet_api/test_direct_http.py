"""The transport with no proxy, against a small server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError
from fleet_api.transport import Transport


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        route = self.path.rpartition("/")[2]
        self.close_connection = route in ("refuse", "close", "drop", "cut", "hang")
        if route == "refuse":
            self.answer(413, {"detail": "Too large."}, "application/problem+json")
        elif route == "cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}")
        elif route == "hang":
            self.rfile.read(1)
        elif route != "drop":
            size = len(self.rfile.read(int(self.headers["content-length"])))
            self.answer(200, {"path": self.path, "size": size, "port": self.client_address[1]})

    def answer(self, status, body, media_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", len(content := orjson.dumps(body)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.closed.set()


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.closed, server.transport = threading.Event(), Transport(f"http://127.0.0.1:{server.server_port}/a", "t")
        server.put = lambda *args, **options: orjson.loads(server.transport.request("PUT", *args, **options))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.transport.close()
        server.shutdown()


def test_a_connection_is_used_again_until_the_server_closes_it(server):
    first = server.put("/echo", "x" * 600_000, query={"on": True, "none": None, "each": ["a b", "é&"]})
    assert (first["path"], first["size"]) == ("/a/api/v1/echo?on=true&each=a+b&each=%C3%A9%26", 600_002)
    assert server.put("/close")["port"] == first["port"]
    assert server.closed.wait(30)
    assert server.put("/echo")["port"] != first["port"]


def test_a_refusal_that_comes_before_the_body_is_sent_is_reported(server):
    with pytest.raises(ApiError, match="Too large"):
        server.put("/refuse", "x" * 30_000_000)


@pytest.mark.parametrize("route", ["drop", "cut", "hang"])
def test_a_reply_that_is_missing_cut_short_or_late_means_an_unreachable_hub(server, route):
    with pytest.raises(HubUnreachableError, match="Cannot reach the hub"):
        server.put(f"/{route}", timeout=0.2)
    assert server.put("/echo")["size"] == 0


def test_an_address_that_cannot_be_read_is_refused():
    with pytest.raises(FleethubError, match="is not a hub's address"):
        Transport("http://127.0.0.1:port", "t")
