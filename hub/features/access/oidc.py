"""Talking to OpenID providers, and verifying what they sign. Authlib and joserfc do the protocol and cryptography."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

import orjson
from authlib.common.errors import AuthlibBaseError
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, ClaimError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import JWKRegistry, KeySet
from pydantic import AfterValidator, BaseModel

from fleet_api.http_client import CallError, HttpClient, Trust
from fleet_api.models.access import checked_provider_url
from hub.errors import RateLimitedError, UnauthenticatedError, UnavailableError
from hub.features.access.claims import Claims, with_userinfo
from hub.features.access.rate_limits import RateLimit
from hub.settings import Settings

_log = logging.getLogger(__name__)
# No HMAC, whose key would be the public one, and no "none".
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]
# Providers add headers of their own.
_REGISTRY = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_REGISTRY.max_header_length = 8192
_MALFORMED = (JoseError, AuthlibBaseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
_CALL_SECONDS = 10
_IDLE_SECONDS = 5
_LARGEST_ANSWER = 1 << 20
_FRESH_SECONDS, _USABLE_SECONDS = 300, 3600
_CLOCK_SKEW_SECONDS = 60
_MOST_WAITING = 8
_Url = Annotated[str, AfterValidator(checked_provider_url)]


class _Metadata(BaseModel):
    issuer: str
    jwks_uri: _Url
    # A CI system's issuer has only keys.
    authorization_endpoint: _Url | None = None
    token_endpoint: _Url | None = None
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


@dataclass(frozen=True)
class _Published:
    metadata: _Metadata
    keys: KeySet
    fetched_at: float


def claimed_issuer(token: str) -> str | None:
    """The issuer that a token names, which is not verified. None unless the token has the form of a JWT."""
    with contextlib.suppress(*_MALFORMED):
        issuer = orjson.loads(jws.extract_compact(token.encode(), registry=_REGISTRY).payload)["iss"]
        return issuer if isinstance(issuer, str) and issuer.isprintable() else None
    return None


class Provider:
    """One issuer. Its keys are fetched when first needed, so a hub starts while the provider is down."""

    def __init__(self, issuer: str, settings: Settings) -> None:
        self._issuer, self._settings = issuer, settings
        self._published: _Published | None = None
        self._fetching, self._waiting = threading.Lock(), threading.Semaphore(_MOST_WAITING)
        # Anyone can send a JWT that names an unknown key.
        self._fetches = RateLimit(per_minute=20)

    def verify(self, token: str) -> Claims:
        """Checks a JWT's signature, issuer and times, and returns its claims. The caller checks the audience."""
        with _refusing():
            claims, issuer = self._decode(token).claims, self._current().metadata.issuer
            required: jwt.ClaimsOption = {"essential": True}
            rules = {"iss": {**required, "value": issuer}, "sub": required, "aud": required, "exp": required}
            jwt.JWTClaimsRegistry(None, _CLOCK_SKEW_SECONDS, **rules).validate(claims)  # type: ignore[arg-type]
            # The allowance for skew is for a token that is new, and does not lengthen its life.
            if claims["exp"] <= time.time():
                raise ExpiredTokenError("exp")
            return claims

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        if not (endpoint := self._current().metadata.authorization_endpoint):
            raise UnavailableError(f"{self._issuer} does not sign people in. Check FLEETHUB_OIDC_ISSUER.")
        client, scopes = str(self._settings.oidc_client_id), self._settings.oidc_scopes.replace(",", " ").split()
        proof = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        scope = " ".join(dict.fromkeys(["openid", *scopes]))
        return str(prepare_grant_uri(endpoint, client, "code", redirect_uri, scope, state, nonce=nonce, **proof))

    def redeem(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> Claims:
        """The claims of the person whom the code stands for, from the ID token and from userinfo."""
        metadata, client, secret = (
            self._current().metadata,
            self._settings.oidc_client_id,
            self._settings.oidc_client_secret,
        )
        assert client and secret
        basic = "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        if basic:
            # RFC 6749, section 2.3.1, has both form-encoded first, which Authlib leaves to its caller.
            auth = ClientAuth(quote(client, safe=""), quote(secret.get_secret_value(), safe=""), "client_secret_basic")
        else:
            auth = ClientAuth(client, secret.get_secret_value(), "client_secret_post")
        form = prepare_token_request("authorization_code", "", redirect_uri, code=code, code_verifier=verifier)
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        url, headers, form = auth.prepare("POST", str(metadata.token_endpoint), headers, form)
        with self._turn(), self._reaching():
            reply = dict(orjson.loads(self._call(url, headers, form.encode())))
        if not isinstance(token := reply.get("id_token"), str):
            cause = str(reply.get("error", "no ID token"))[:60]
            hint = "An admin must check the hub's client id and secret." if "client" in cause else "Sign in again."
            raise UnauthenticatedError(f"The provider did not accept the sign-in ({cause}). {hint}")
        claims = self.verify(token)
        with _refusing():
            ours = {"client_id": client, "nonce": nonce}
            CodeIDToken(dict(claims), {}, {"aud": {"value": client}}, ours).validate(leeway=_CLOCK_SKEW_SECONDS)
        if not metadata.userinfo_endpoint:
            return claims
        return with_userinfo(claims, self._userinfo(metadata.userinfo_endpoint, reply.get("access_token"), claims))

    def _userinfo(self, url: str, access_token: object, id_token: Claims) -> Claims | None:
        """The userinfo's claims, or None if it cannot be read. Some providers serve it from a host that is blocked."""
        with contextlib.suppress(UnavailableError), self._turn(), self._reaching("userinfo of the provider"):
            body = self._call(checked_provider_url(url), {"Authorization": f"Bearer {access_token}"})
            signed = claimed_issuer(text := body.decode().strip())
            claims: Claims = self._decode(text).claims if signed else dict(orjson.loads(body))
            if claims["sub"] != id_token["sub"]:
                raise CallError("it is about somebody else")
            return claims
        return None

    def _decode(self, token: str) -> jwt.Token:
        known = self._current()
        try:
            return jwt.decode(token, known.keys, registry=_REGISTRY)
        except (InvalidKeyIdError, BadSignatureError):
            # The provider may have a new key.
            return jwt.decode(token, self._refresh(known).keys, registry=_REGISTRY)

    def _current(self) -> _Published:
        known = self._published
        if known is None or (age := time.monotonic() - known.fetched_at) > _USABLE_SECONDS:
            return self._refresh(known)
        if age > _FRESH_SECONDS and not self._fetching.locked():
            with contextlib.suppress(UnavailableError, RateLimitedError):
                return self._refresh(known)
        return known

    def _refresh(self, known: _Published | None) -> _Published:
        with self._turn(), self._fetching:
            if self._published is not None and self._published is not known:
                return self._published
            self._fetches.take("", f"The hub has asked {self._issuer} for its keys too often.")
            with self._reaching():
                metadata = _Metadata.model_validate_json(
                    self._call(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
                )
                if metadata.issuer.rstrip("/") != self._issuer.rstrip("/"):
                    raise UnavailableError(f"{self._issuer} calls itself {metadata.issuer}. Use that as the issuer.")
                keys = _signing_keys(self._call(metadata.jwks_uri))
            self._published = _Published(metadata, keys, time.monotonic())
            return self._published

    def _call(self, url: str, headers: Mapping[str, str] | None = None, form: bytes | None = None) -> bytes:
        """The body of the answer to a GET, or to a POST of the form. The refusal of a form is an answer too."""
        with HttpClient(Trust(self._settings.oidc_ca_file, with_system=True)) as http:
            response = http.call(
                "POST" if form else "GET",
                url,
                body=form,
                headers=headers,
                seconds=_CALL_SECONDS,
                idle_seconds=_IDLE_SECONDS,
                max_bytes=_LARGEST_ANSWER,
            )
        if response.is_success or (form and response.is_client_error):
            return response.content
        raise CallError(f"{url} answered {response.status_code}")

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Limits the calls to the provider, so that one which hangs cannot take the threads that other callers need."""
        if not self._waiting.acquire(blocking=False):
            raise RateLimitedError(f"Too many requests are waiting for {self._issuer}.", 1)
        try:
            yield
        finally:
            self._waiting.release()

    @contextlib.contextmanager
    def _reaching(self, what: str = "provider") -> Iterator[None]:
        try:
            yield
        except CallError as error:
            cause = str(error)
        except _MALFORMED:
            cause = "it does not answer as an OpenID provider does"
        else:
            return
        _log.warning("Cannot use the %s %s: %s", what, self._issuer, cause)
        raise UnavailableError(f"The hub cannot use the provider {self._issuer}: {cause}. Hub tokens still work.")


def _signing_keys(published: bytes) -> KeySet:
    """The keys of a set that can verify a signature. RFC 7517 asks that any other be ignored, such as a new type."""
    keys = []
    for each in orjson.loads(published)["keys"]:
        with contextlib.suppress(*_MALFORMED):
            if each.get("use", "sig") == "sig" and "verify" in each.get("key_ops", ["verify"]):
                keys.append(JWKRegistry.import_key(each))
    if not keys:
        raise CallError("it publishes no key that the hub can verify a signature with")
    return KeySet(keys)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except ExpiredTokenError:
        raise UnauthenticatedError("The JWT has expired. Get a new one.") from None
    except ClaimError as error:
        raise UnauthenticatedError(f"The JWT's claim {error.claim} is missing or wrong.") from None
    except _MALFORMED:
        raise UnauthenticatedError("The JWT is not signed with a key of its issuer.") from None
