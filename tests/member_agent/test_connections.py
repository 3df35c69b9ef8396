"""The agent's own HTTPS connections, against a server on loopback that answers with exactly the given bytes."""

import contextlib
import socket
import ssl
import threading

import pytest

from localfleet.credentials import Credentials
from member_agent.cluster.api import KubeApi, KubeError
from tests.support.waiting import eventually

_OK = b'HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n{"a": 1}'


class _Server:
    def __init__(self, directory, listener):
        self.credentials, self.directory = Credentials(directory / "pki", ["127.0.0.1"]), directory
        self.url, self.heads, self.closed = f"https://127.0.0.1:{listener.getsockname()[1]}", [], 0
        self._listener, self._tls = listener, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.credentials.server_certificate, self.credentials.server_key)

    def answer(self, *connections):
        """For each connection, its replies. It is closed after the last."""

        def serve():
            for replies in connections:
                with contextlib.suppress(OSError), self._tls.wrap_socket(self._listener.accept()[0], True) as peer:
                    for reply in replies:
                        self.heads.append(peer.recv(4096).partition(b"\r\n\r\n")[0])
                        peer.sendall(reply)
                self.closed += 1

        threading.Thread(target=serve, daemon=True).start()

    def api(self, prefix="", token="kube-token", credentials=None):
        path = self.directory / "kubeconfig"
        path.write_text((credentials or self.credentials).kubeconfig("a", self.url + prefix, token))
        return KubeApi(str(path))


@pytest.fixture
def server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        yield _Server(tmp_path, listener)


@pytest.mark.parametrize(
    "reply",
    [
        _OK,
        b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{"a\r\n5\r\n": 1}\r\n0\r\n\r\n',
        b'HTTP/1.0 200 OK\r\n\r\n{"a": 1}',
        b"HTTP/1.1 100 Continue\r\n\r\n" + _OK,
    ],
)
def test_each_way_to_end_a_reply_gives_the_same_body(server, reply):
    server.answer([reply])
    assert server.api("/clusters/east").get("/a b") == {"a": 1}
    assert server.heads[0].startswith(b"GET /clusters/east/a%20b HTTP/1.1\r\n")


@pytest.mark.parametrize(
    "reply", [b"", _OK[:20], _OK[:-1], b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", b"SSH-2.0"]
)
def test_a_reply_that_is_cut_short_or_is_not_http_counts_as_none(server, reply):
    server.answer([reply])
    with pytest.raises(KubeError, match="no reply from") as raised:
        server.api().get("/")
    assert raised.value.status == 0


def test_a_connection_is_used_again_until_the_server_closes_it(server):
    server.answer([_OK, _OK], [_OK])
    api = server.api()
    assert api.get("/") == api.get("/") == {"a": 1}
    eventually(lambda: server.closed, interval=0.005)
    assert api.get("/") == {"a": 1} and len(server.heads) == 3


def test_a_late_reply_is_not_taken_for_that_of_the_next_request(server):
    server.answer([b"", _OK.replace(b'"a"', b'"b"')], [_OK])
    api = server.api()
    with pytest.raises(KubeError, match="timed out"):
        api.request("GET", "/", timeout=0.2)
    assert api.get("/") == {"a": 1}


def test_a_server_of_another_ca_gets_no_request(server, tmp_path):
    server.answer([_OK])
    with pytest.raises(KubeError, match="certificate verify failed"):
        server.api(credentials=Credentials(tmp_path / "other", ["127.0.0.1"])).get("/")
    assert server.heads == []


def test_a_token_with_a_line_break_is_refused_and_not_quoted(server):
    with pytest.raises(KubeError, match="line break") as raised:
        server.api(token="private\ntoken").get("/")
    assert "private" not in raised.value.message
