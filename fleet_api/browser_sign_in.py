"""Signing a person in through their browser, which brings a one-time code back to a port on this machine."""

from __future__ import annotations

import hashlib
import secrets
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, SimpleQueue
from urllib.parse import parse_qsl, urlencode, urlsplit

from fleet_api.errors import FleethubError
from fleet_api.models.access import SignInRequest


def wait_for_code(sso_url: str, show: Callable[[str], object], timeout: float) -> SignInRequest:
    """The code is of no use without the verifier, which never passes through the browser."""
    verifier = secrets.token_urlsafe(32)
    challenge = hashlib.sha256(verifier.encode()).hexdigest()
    results: SimpleQueue[dict[str, str]] = SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            # Any page that the browser has open can call this port.
            if query.get("state") != challenge:
                self.send_error(404)
                return
            text = query.get("error", "You are signed in to fleethub. You can close this tab.").encode()
            self.send_response(200 if "code" in query else 403)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)
            results.put(query)

        def log_message(self, *_: object) -> None:
            """The line would hold the code."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            show(f"{sso_url}?{urlencode({'port': server.server_port, 'challenge': challenge})}")
            result = results.get(timeout=timeout)
        except Empty:
            raise FleethubError(
                f"No browser finished signing in within {timeout:g} s. It must run on this machine, or reach "
                f"port {server.server_port} here through ssh -L."
            ) from None
        finally:
            server.shutdown()
    if "code" not in result:
        raise FleethubError(result.get("error", "The hub sent no code."))
    return SignInRequest(code=result["code"], verifier=verifier)
