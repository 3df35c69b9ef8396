"""A check's query can read any team's metrics, so a private caller may write one only where an admin allows it."""

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.gates import EndpointRequest
from fleet_api.models.members import TokenRequest
from tests.hub.gates.test_checks import CHECK, spec
from tests.support.hub import Hub, config_map

pytestmark = pytest.mark.slow


def test_a_private_caller_writes_a_query_only_for_a_prometheus_that_is_opened_to_its_placement(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        token = TokenRequest(name="shop", role="deployer", scope={"placements": ["shop*"]}, private=True)
        private = hub.client_for(hub.client.create_token(token).token)

        def add(name, type="Prometheus", **more):
            # With no member, no check runs, so the address is never called.
            hub.client.add_endpoint(EndpointRequest(name=name, type=type, url="http://127.0.0.1:1", **more))

        def apply(endpoint, query="revenue", *, name="shop", value="1", client=private):
            return hub.apply(
                name, [config_map("a", value)], spec(CHECK | {"endpoint": endpoint, "query": query}), client=client
            )

        add("shared"), add("smoke", "Webhook")
        for endpoint in ("shared", "not-added-yet"):
            with pytest.raises(ApiError, match="other teams' metrics"):
                apply(endpoint)
        apply("smoke")

        apply("shared", client=hub.client)
        assert apply("shared", value="2").result == "Changed"
        with pytest.raises(ApiError, match="other teams' metrics"):
            apply("shared", "salaries")

        add("ours", private_placements=["shop"])
        apply("ours")
        with pytest.raises(ApiError, match="other teams' metrics"):
            apply("ours", name="shop-2")
        assert [each.private_placements for each in hub.client.endpoints()] == [["shop"], [], []]
