"""Renewing the JWT of a GitHub Actions job, which lasts five minutes and so would end a long `--wait`."""

from __future__ import annotations

import base64
import os
import time
from typing import NamedTuple

import httpx
import orjson

from fleet_api.errors import HubUnreachableError
from fleet_api.http_client import CallError, HttpClient

# Enough for a large upload, and for the hub's clock to be ahead.
_RENEW_BEFORE_SECONDS = 60
_CALL_SECONDS = 10
_LARGEST_ANSWER = 1 << 20
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError)


class _Claims(NamedTuple):
    caller: tuple[str, str]
    """The issuer and the subject."""
    audience: str
    expires_at: float


def renewed(token: str) -> str:
    """The token to send now: a new one in place of the job's own JWT if that is about to expire, or else the same."""
    url, secret = (os.environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{name}") for name in ("URL", "TOKEN"))
    if not (url and secret):
        return token
    claims = _unverified_claims(token)
    if claims is None or claims.expires_at > time.time() + _RENEW_BEFORE_SECONDS:
        return token
    try:
        fresh, fresh_claims = _request_token(url, secret, claims.audience)
    except CallError as error:
        if claims.expires_at > time.time():
            return token
        # Waiting commands try again after this error.
        raise HubUnreachableError(f"The JWT has expired, and GitHub Actions gave no new one: {error}.") from None
    # A job may have been given a JWT from elsewhere, and must not go on as somebody else.
    return fresh if fresh_claims.caller == claims.caller else token


def _request_token(url: str, secret: str, audience: str) -> tuple[str, _Claims]:
    try:
        with HttpClient() as http:
            response = http.call(
                "GET",
                httpx.URL(url).copy_set_param("audience", audience),
                headers={"Authorization": f"Bearer {secret}"},
                seconds=_CALL_SECONDS,
                max_bytes=_LARGEST_ANSWER,
            )
        if not response.is_success:
            raise CallError(f"it answered {response.status_code}")
        token = str(orjson.loads(response.content)["value"])
    except httpx.InvalidURL:
        raise CallError("ACTIONS_ID_TOKEN_REQUEST_URL is not an address") from None
    except _UNREADABLE:
        token = ""
    if claims := _unverified_claims(token):
        return token, claims
    raise CallError("its answer holds no JWT")


def _unverified_claims(token: str) -> _Claims | None:
    """The claims of a JWT, or None for any other token. They are not verified, which is for the hub."""
    try:
        _, payload, _ = token.split(".")
        claims = orjson.loads(base64.urlsafe_b64decode(f"{payload}=="))
        audience = claims["aud"] if isinstance(claims["aud"], str) else claims["aud"][0]
        return _Claims((claims["iss"], claims["sub"]), audience, float(claims["exp"]))
    except _UNREADABLE:
        return None
