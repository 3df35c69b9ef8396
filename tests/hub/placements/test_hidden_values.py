"""A spec is shown with its Secret values hidden, and can be edited and sent back like that."""

import base64
from unittest import mock

import pytest

from fleet_api.errors import ApiError
from fleet_api.masking import MASK
from fleet_api.spec.placement import PlacementSpec
from tests.support.hub import config_map, secret

pytestmark = pytest.mark.long("postgresql")

MANIFESTS = [secret("login", "own")]
SPEC = {
    "overrides": [
        {
            "resourceSelectors": [{"kind": "Secret"}],
            "overrideRules": [{"mergePatch": {"stringData": {"password": "hunter2"}}}],
        }
    ]
}


@pytest.fixture
def shop(hub):
    hub.add_member("east")
    hub.apply("shop", MANIFESTS, SPEC)
    return hub


def password(hub):
    [manifest] = hub.client.render("shop", "east", show_secrets=True).manifests
    return base64.b64decode(manifest["data"]["password"]).decode()


def test_override_values_are_given_only_to_one_who_may_see_them_and_asks(shop):
    client = shop.client
    replies = [shop.apply("shop", [*MANIFESTS, config_map("a")], SPEC), client.placement("shop")]
    replies += [steer("shop") for steer in (client.pause, client.resume, client.rollback, client.delete)]
    assert "hunter2" not in str(replies)
    assert "hunter2" in str(client.placement("shop", show_secrets=True))
    for other in (shop.client_with("viewer"), shop.client_with("deployer", namespaces=["other"])):
        with pytest.raises(ApiError) as refusal:
            other.placement("shop", show_secrets=True)
        assert refusal.value.status == 403


def test_a_spec_that_was_read_can_be_edited_and_written_back(shop):
    spec = shop.client.placement("shop").spec
    assert MASK in str(spec)
    assert not shop.client.diff("shop", MANIFESTS, spec).changed
    assert shop.client.apply("shop", MANIFESTS, spec).result == "Unchanged"

    edited = spec.to_json()
    edited["overrides"].insert(0, {"resourceSelectors": [{}], "overrideRules": [{"mergePatch": {"type": "x/y"}}]})
    assert shop.apply("shop", MANIFESTS, edited).status.revision == 2
    assert password(shop) == "hunter2"


def test_a_hidden_value_means_nothing_in_another_placement(shop):
    spec = shop.client.placement("shop").spec
    for submit in (shop.client.diff, shop.client.apply):
        with pytest.raises(ApiError, match=r"overrides\[0\].overrideRules\[0\].*/stringData/password") as refusal:
            submit("copy", MANIFESTS, spec)
        assert refusal.value.status == 422


def test_a_secret_that_was_read_hidden_is_not_taken_back(shop):
    [hidden] = shop.client.render("shop", "east").manifests
    annotated = secret("login", "own")
    annotated["metadata"]["annotations"] = {"copy": MASK}
    encoded = hidden | {"data": {"password": base64.b64encode(MASK.encode()).decode()}}
    for manifest in (hidden, secret("login", MASK), annotated, encoded):
        with pytest.raises(ApiError, match="--show-secrets"):
            shop.client.apply("shop", [manifest], PlacementSpec())
    assert password(shop) == "hunter2"


def test_a_revision_that_was_stored_before_these_checks_still_renders_and_rolls_back(hub):
    hub.add_member("east")
    ciphertext = "ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]"
    old = secret("login", ciphertext)
    old["stringData"]["other"] = MASK
    labelled = {"resourceSelectors": [{}], "overrideRules": [{"mergePatch": {"metadata": {"labels": {"a": "b"}}}}]}
    with (
        mock.patch("hub.features.placements.submission.refuse_ciphertext"),
        mock.patch("fleet_sources.manifests.prepare.check_secret"),
    ):
        hub.apply("shop", [old], {"overrides": [labelled]})
    hub.apply("shop", MANIFESTS)

    hub.client.rollback("shop")
    hub.converge()

    assert password(hub) == ciphertext and hub.status("shop").phase == "Available"
    assert hub.client.revision_diff("shop", 3).changed
