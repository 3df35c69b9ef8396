"""Requests generated from the OpenAPI document never make the hub fail, on the stricter of its databases."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.hub import ADMIN_TOKEN, Hub, config_map
from tests.support.names import unique


@pytest.fixture(scope="module")
def hub(postgres):
    name = unique("fuzz").replace("-", "_")
    with Hub(postgres.create_database(name)) as hub:
        hub.add_member("east")
        hub.add_member("shop")
        hub.apply("shop", [config_map("a")])
        hub.agents["east"].report("shop", failing={"a": "Forbidden"})
        yield hub
    postgres.drop_database(name)


@pytest.fixture(scope="module")
def api(hub):
    return schemathesis.openapi.from_dict(hub.http.get("/openapi.json").json())


def test_no_generated_request_gets_a_server_error(hub, api):
    operations = [result.ok() for result in api.get_all_operations()]
    assert len(operations) > 40
    # What removes things goes last, so that the rest has something to work on.
    for operation in sorted(operations, key=lambda each: each.method.lower() == "delete"):
        _fuzz(hub, operation)


def _fuzz(hub, operation):
    token = hub.agents["east"].token if "/agent/" in operation.path else ADMIN_TOKEN
    cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in _modes(operation))

    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases, st.booleans())
    def check(case, existing):
        if existing or "/tokens/" in operation.path:
            case.path_parameters |= {name: "shop" for name in ("name", "placement") if name in case.path_parameters}
        request = case.as_transport_kwargs(base_url="http://hub.test", headers={"Authorization": f"Bearer {token}"})
        body = (
            {"content": request["data"]}
            if isinstance(request.get("data"), str | bytes)
            else {"json": request.get("json")}
        )
        headers = {name: value.encode("latin-1") for name, value in request["headers"].items()}
        reply = hub.http.request(request["method"], request["url"], params=request["params"], headers=headers, **body)
        assert reply.status_code < 500, reply.text

    check()


def _modes(operation):
    takes_input = operation.body or operation.query or operation.path_parameters
    return list(schemathesis.GenerationMode) if takes_input else [schemathesis.GenerationMode.POSITIVE]
