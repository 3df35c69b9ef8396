"""A stand-in for a check's webhook, on loopback. Set `answer` to a function from the call's JSON to a reply."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Endpoint(ThreadingHTTPServer):
    """A reply is a body, or a status and a body. `hang` is an answer that waits until the endpoint closes."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.calls, self.headers, self.paths = [], [], []
        self.answer = lambda call: {"value": 0}
        self.reply_headers = {}
        self._closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def hang(self, call):
        self._closing.wait(300)
        return 503, ""

    def __exit__(self, *_):
        self._closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(call), self.server.headers.append(self.headers), self.server.paths.append(self.path)
        reply = self.server.answer(call)
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in self.server.reply_headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass
