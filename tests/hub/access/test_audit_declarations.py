"""Each route declares what the audit trail records of it. The routes come from the product, so a new one is checked."""

import importlib
import pkgutil

import pytest
from fastapi import APIRouter

import hub
from hub.http.audited import AuditedRoute
from hub.http.bodies import GuardedRoute


@pytest.fixture(scope="module")
def routes():
    names = [each.name for each in pkgutil.walk_packages(hub.__path__, "hub.")]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    routers = [value for value in values if isinstance(value, APIRouter)]
    return [route for router in routers for route in router.routes if hasattr(route, "methods")]


def test_a_writing_route_that_declares_nothing_is_refused():
    with pytest.raises(TypeError, match="careless can write, so it needs @audited"):

        @APIRouter(route_class=GuardedRoute).post("/careless")
        def careless():
            pass


def test_every_writing_route_is_of_the_class_that_demands_a_declaration(routes):
    writing = [route for route in routes if route.methods != {"GET"}]
    assert len(writing) > 50
    assert [route.name for route in writing if not isinstance(route, AuditedRoute)] == []


def test_every_parameter_that_asks_for_secret_values_is_declared(routes):
    asking = [
        (route, field.alias)
        for route in routes
        for field in route.dependant.query_params
        if field.alias in ("showSecrets", "values", "show")
    ]
    assert len(asking) > 4
    for route, parameter in asking:
        assert parameter in route.endpoint.auditing.reveals, route.name
