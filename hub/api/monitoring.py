"""/metrics, and the timing of requests."""

import time

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hub import metrics
from hub.http import problems
from hub.http.dependencies import Store, Viewer
from hub.monitoring.gauges import FleetGauges


def install(app: FastAPI) -> None:
    app.add_middleware(_Timed)

    @app.get("/metrics", response_class=PlainTextResponse, responses=problems.DOCUMENTED, tags=["operations"])
    def read_metrics(_: Viewer, store: Store) -> Response:
        """This process's metrics and the fleet's, in Prometheus's text format."""
        return Response(generate_latest() + generate_latest(FleetGauges(store)), media_type=CONTENT_TYPE_LATEST)


class _Timed:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        # An unexpected error is answered further out.
        started, code = time.perf_counter(), 500

        async def note_code(message: Message) -> None:
            nonlocal code
            code = message.get("status", code)
            await send(message)

        try:
            await self._app(scope, receive, note_code)
        finally:
            # The route's name, never the path, which the caller chooses.
            operation = getattr(scope.get("route"), "name", None) or "other"
            metrics.REQUESTS.labels(operation, code).inc()
            metrics.REQUEST_SECONDS.labels(operation).observe(time.perf_counter() - started)
