"""The ways in which real providers differ, each simulated on oidc-provider-mock."""

import base64
from unittest import mock
from urllib.parse import unquote_plus

import flask
import pytest
from joserfc.jwk import RSAKey

from tests.hub.access.conftest import SharedHub
from tests.support.oidc import Provider

pytestmark = pytest.mark.slow


@pytest.fixture
def altered(provider):
    """Passes the provider's JSON at a path through a function."""
    changes = {}

    def alter(response):
        change = next((each for path, each in changes.items() if flask.request.path.endswith(path)), None)
        return flask.make_response(change(response.get_json())) if change else response

    with mock.patch.dict(provider.app.after_request_funcs, {None: [alter]}):
        yield changes


def signs_in(hub, name, **claims):
    hub.provider.add_person(name, **claims)
    visitor, back = hub.begin(name)
    return visitor.get(back).status_code == 303


def test_the_client_secret_is_form_encoded_as_the_standard_says(provider: Provider, altered, tmp_path):
    secret = "a+b/c=%41 é:"

    def require_secret(reply):
        sent = base64.b64decode(flask.request.headers["Authorization"].split()[1]).decode().partition(":")[2]
        return reply if unquote_plus(sent) == secret else ({"error": "invalid_client"}, 401)

    altered["/token"] = require_secret
    with mock.patch.dict(provider.settings, oidc_client_secret=secret):
        hub = SharedHub(f"sqlite:///{tmp_path / 'hub.db'}", provider)
    with hub:
        hub.grant("shop")
        assert signs_in(hub, "ada", groups=["shop"])


def test_an_email_from_entra_counts_only_if_its_domain_is_verified(hub):
    hub.grant("staff", claims=["email=*@example.com"])
    entra = {"tid": "9188040d-6c67-4c5b-b112-36a304b66dad"}
    assert not signs_in(hub, "eve", **entra)
    assert not signs_in(hub, "eve", **entra, xms_edov=False)
    assert not signs_in(hub, "eve", email_verified="False")
    assert signs_in(hub, "ada", **entra, xms_edov=True)
    assert signs_in(hub, "bob")


def test_a_key_that_cannot_be_used_spoils_no_other(hub, provider, altered):
    def with_odd_keys(published):
        for_encryption = RSAKey.generate_key(2048).as_dict(kid=published["keys"][0]["kid"], use="enc")
        odd = [{"kty": "AKP", "kid": "new"}, {"kty": "EC", "crv": "P-999", "x": "", "y": ""}, {"kty": "RSA"}, 7]
        return {"keys": [*odd, for_encryption, *published["keys"]]}

    altered["/jwks"] = with_odd_keys
    hub.grant("ci", claims=["sub=repo:*"], issuer=provider.url)
    assert hub.client_for(provider.job_token()).whoami().kind == "job"


def test_claims_that_only_userinfo_has_count_but_do_not_overrule_the_id_token(hub, altered):
    hub.grant("shop"), hub.grant("staff", claims=["email=*@example.com"])
    altered["/userinfo"] = lambda claims: claims | {"groups": ["shop"]}
    assert signs_in(hub, "ada", email="ada@example.org")
    assert not signs_in(hub, "bob", email="bob@example.org", groups=["other"])

    altered["/userinfo"] = lambda claims: claims | {"email_verified": False}
    assert not signs_in(hub, "eve")
    altered["/userinfo"] = lambda claims: claims | {"email": "eve@example.org", "email_verified": True}
    assert not signs_in(hub, "eve", tid="1")


@pytest.mark.parametrize("reply", [("", 503), "<html>", {"sub": "another", "groups": ["other"]}], ids=str)
def test_without_its_userinfo_a_sign_in_has_the_id_tokens_claims_and_no_unverified_email(reply, hub, altered):
    hub.grant("shop"), hub.grant("other"), hub.grant("staff", claims=["email=*@example.com"])
    altered["/userinfo"] = lambda claims: reply
    assert not signs_in(hub, "eve")
    assert signs_in(hub, "ada", groups=["shop"]) and signs_in(hub, "bob", email_verified=True)
