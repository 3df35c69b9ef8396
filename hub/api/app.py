"""The API as one application."""

from __future__ import annotations

import asyncio
import warnings
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from sqlalchemy import select

from fleet_api.spec.placement import PlacementRequest
from hub.api import members, monitoring, operations, placements, submissions, tokens
from hub.http import problems
from hub.reports import routes as reports
from hub.store.database import Database
from hub.store.schema import (
    HubRow,
)
from hub.sync import routes as sync
from hub.sync.waiters import Waiters

_PREFIX = "/api/v1"


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what routes handle by hand: the bearer token, and the body of a submission."""
        if self.openapi_schema is not None:
            return self.openapi_schema
        document = super().openapi()
        request = PlacementRequest.model_json_schema(ref_template="#/components/schemas/{model}")
        components = document["components"]
        components["schemas"] = {**request.pop("$defs"), **components["schemas"], "PlacementRequest": request}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


def create_api(database: Database, **options: Any) -> FastAPI:
    # FastAPI silences this warning about its own fields, but not for models that are built on first use, as ours are.
    warnings.filterwarnings("ignore", message="The 'alias' attribute with value")
    # FastAPI's own documentation pages load their scripts from the internet.
    app = _Api(
        title="fleethub",
        version=version("fleethub"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        **options,
    )
    app.state.database, app.state.waiters, app.state.large_bodies = database, Waiters(), asyncio.Semaphore(2)
    problems.install(app)
    monitoring.install(app)
    for module in (sync, reports, placements, submissions, members, operations, tokens):
        app.include_router(module.router, prefix=_PREFIX, responses=problems.DOCUMENTED)
    app.add_api_route(f"{_PREFIX}/openapi.json", app.openapi, include_in_schema=False)

    @app.get("/healthz", openapi_extra={"security": []}, tags=["probes"])
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", openapi_extra={"security": []}, tags=["probes"])
    def ready() -> dict[str, str]:
        """Ready means that the database answers. Without Redis, changes are still accepted."""
        database.read(lambda txn: txn.scalar(select(HubRow.id)))
        return {"status": "ok"}

    return app
