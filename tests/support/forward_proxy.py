"""An HTTP proxy on loopback that tunnels to loopback alone, whatever host it is asked for."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        method, target = head.decode().split()[:2]
        address = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.server.asked.append(address.netloc)
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", address.port)) as upstream:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(head + b"\r\n")
            other = {self.connection: upstream, upstream: self.connection}
            while (ready := select.select(list(other), [], [], 120)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)


@contextlib.contextmanager
def forward_proxy():
    """Has `url`, and `asked`: the HOST:PORT of each connection."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads, server.asked = True, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
