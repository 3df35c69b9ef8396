"""A stand-in for a member's API server, on loopback, for one run of Helm.

Helm first reads the version and discovery, for `.Capabilities`. Then it renders, and each `lookup` is a GET. The last
template is ours, and tells of the end with a `lookup` of its own. Then Helm reads discovery again, and GETs each object
that it rendered. Those last requests are no concern of the member's.
"""

from __future__ import annotations

import contextlib
import re
import secrets
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import orjson
from pydantic import ValidationError

from fleet_api.base import Manifest
from fleet_api.models.charts import LookupReply, ObjectQuery, ServedApis

_OBJECTS = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?"
)
_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
END_OF_RENDERING = "end-of-rendering.fleethub/v1"
NOT_FOUND = LookupReply.refusal(404, "the server could not find the requested resource")


@dataclass
class StubApiServer:
    kubernetes_version: str
    apis: ServedApis
    apis_after_rendering: ServedApis
    """Helm refuses a kind that is not served. The agent reports that for the one object instead."""
    look_up: Callable[[ObjectQuery], LookupReply]
    error: BaseException | None = None
    """What `look_up` raised."""
    _rendered: bool = False

    @contextlib.contextmanager
    def serving(self) -> Iterator[Manifest]:
        """Gives a kubeconfig. Other programs on this machine cannot guess its address."""
        prefix, stub = f"/{secrets.token_hex(16)}", self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

            def do_GET(self) -> None:
                path = urlsplit(self.path).path
                reply = stub._reply(path.removeprefix(prefix)) if path.startswith(prefix) else NOT_FOUND
                body = orjson.dumps(reply.body)
                self.send_response(reply.status)
                aggregated = reply.body.get("kind") == "APIGroupDiscoveryList"
                self.send_header("Content-Type", _AGGREGATED if aggregated else "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            done = threading.Event()

            def accept() -> None:
                while not done.is_set():
                    server.handle_request()

            thread = threading.Thread(target=accept, name="helm-stub", daemon=True)
            thread.start()
            try:
                yield {
                    "apiVersion": "v1",
                    "kind": "Config",
                    "current-context": "member",
                    "contexts": [{"name": "member", "context": {"cluster": "member"}}],
                    "clusters": [
                        {"name": "member", "cluster": {"server": f"http://127.0.0.1:{server.server_port}{prefix}"}}
                    ],
                }
            finally:
                # `serve_forever` would notice a shutdown only at its next poll.
                done.set()
                socket.create_connection(("127.0.0.1", server.server_port)).close()
                thread.join()

    def _reply(self, path: str) -> LookupReply:
        if path == f"/apis/{END_OF_RENDERING}":
            self._rendered = True
            resources = [{"name": "ends", "kind": "End", "namespaced": False}]
            return LookupReply(status=200, body={"groupVersion": END_OF_RENDERING, "resources": resources})
        apis = self.apis_after_rendering if self._rendered else self.apis
        if path == "/version":
            major, minor = [*re.findall(r"\d+", self.kubernetes_version), "", ""][:2]
            return LookupReply(status=200, body={"major": major, "minor": minor, "gitVersion": self.kubernetes_version})
        if path in ("/api", "/apis"):
            return LookupReply(status=200, body=_groups(apis, core=path == "/api"))
        if (api_version := path.removeprefix("/api/").removeprefix("/apis/")) in apis:
            resources = [each.to_json() for each in apis[api_version]]
            return LookupReply(status=200, body={"groupVersion": api_version, "resources": resources})
        match = _OBJECTS.fullmatch(path)
        if self._rendered or not match or "/".join(filter(None, match.group("group", "version"))) not in apis:
            return NOT_FOUND
        try:
            query = ObjectQuery(**{key: text and unquote(text) for key, text in match.groupdict().items()})
        except ValidationError:
            return NOT_FOUND
        try:
            return self.look_up(query)
        except BaseException as error:
            self.error = error
            return LookupReply.refusal(400, "no answer")


def _groups(apis: ServedApis, *, core: bool) -> Manifest:
    """Aggregated discovery. In the older form, a member with many CRDs runs into Helm's rate limit."""
    versions = defaultdict(list)
    for api_version, served in apis.items():
        group, _, version = api_version.rpartition("/")
        if core == (not group):
            resources = [
                {
                    "resource": each.name,
                    "scope": "Namespaced" if each.namespaced else "Cluster",
                    "responseKind": {"group": group, "version": version, "kind": each.kind},
                }
                for each in served
            ]
            versions[group].append({"version": version, "resources": resources})
    items = [{"metadata": {"name": group}, "versions": each} for group, each in versions.items()]
    return {"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items}
