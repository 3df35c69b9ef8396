"""A proxy between an agent and its real API server, which can break or hold back the watches and lists of a kind."""

import re
import ssl
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class WatchProxy:
    """Its attributes are by plural."""

    def __init__(self, cluster, token):
        self.calls = Counter()
        """By plural and "watch" or "list"."""
        self.before = {}
        """By plural and verb: a function of the path, which runs once and gives the path to ask for."""
        self.open = defaultdict(list)
        self.hung = set()
        """The connections that pass nothing on, and stay open."""
        self._ended = threading.Event()
        trust = ssl.create_default_context(cafile=cluster.credentials.ca_certificate)
        self._http = httpx.Client(base_url=cluster.url, verify=trust, trust_env=False, timeout=60)
        # The agent sends no token over plain HTTP.
        self._http.headers["Authorization"] = f"Bearer {token}"
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                try:
                    proxy._forward(self)
                except (OSError, RuntimeError, httpx.TransportError):
                    self.close_connection = True

            do_PATCH = do_POST = do_PUT = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def _forward(self, call):
        path = call.path
        plural, verb = re.search(r"([^/?]*)(\?|$)", path)[1], "watch" if "watch=true" in path else "list"
        path = self.before.pop((plural, verb), str)(path)
        self.calls[plural, verb] += 1
        headers = {k: v for k, v in call.headers.items() if k in ("Accept", "Content-Type")}
        body = call.rfile.read(int(call.headers.get("Content-Length", 0)))
        with self._http.stream(call.command, path, content=body, headers=headers) as reply:
            call.send_response(reply.status_code)
            call.send_header("Transfer-Encoding", "chunked")
            call.end_headers()
            if verb == "watch" and reply.is_success:
                self.open[plural].append(call.connection)
            for chunk in reply.iter_bytes():
                if call.connection not in self.hung:
                    call.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if call.connection in self.hung:
            self._ended.wait(120)
        call.wfile.write(b"0\r\n\r\n")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._server.shutdown()
        self._server.server_close()
        self._http.close()
