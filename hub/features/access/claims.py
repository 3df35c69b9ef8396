"""Reading the claims of a verified JWT: whom they name, and whether they match a grant."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from hub.store.audit import storable

Claims = Mapping[str, object]
# `actor` is GitHub's word for whoever started a job, and the `user_` ones are GitLab's.
_NAMING = ("email", "preferred_username", "upn", "nickname", "name", "actor", "user_login", "user_email")


def matches(wanted: Iterable[str], claims: Claims) -> bool:
    """Whether the claims meet each KEY=GLOB of `wanted`. Only `*` is special, and one element of a list is enough."""
    pairs = (each.partition("=") for each in wanted)
    return all(
        any(fnmatchcase(value, re.sub(r"[?\[]", r"[\g<0>]", glob)) for value in _texts(_trusted(claims), key))
        for key, _, glob in pairs
    )


def _trusted(claims: Claims) -> Claims:
    """The claims without an unverified email. At many providers, anyone can type any address into their profile.

    A provider that says nothing is taken to manage its addresses, except Entra ID, which is known by its tenant id. It
    lets guests and other tenants choose theirs, and vouches for one only in the optional claim `xms_edov`.
    """
    is_entra = "tid" in claims
    verified = claims.get("email_verified", claims.get("xms_edov", not is_entra))
    return claims if verified in (True, "true", "1") else {**claims, "email": None}


def with_userinfo(id_token: Claims, userinfo: Claims | None) -> Claims:
    """The ID token's claims, and those that only userinfo has. None stands for a userinfo that could not be read."""
    if userinfo is None:
        # It might have said that the address is not verified.
        return id_token if "xms_edov" in id_token else {"email_verified": False, **id_token}
    if "email" in id_token and id_token["email"] != userinfo.get("email", id_token["email"]):
        userinfo = {**userinfo, "email_verified": False}
    return {**userinfo, **id_token}


def _texts(claims: Claims, key: str) -> list[str]:
    if key in claims:
        values = value if isinstance(value := claims[key], list) else [value]
        return [each if isinstance(each, str) else json.dumps(each) for each in values if isinstance(each, str | int)]
    # A key may itself hold dots, as in kubernetes.io.namespace.
    nested = ((name, value) for name, value in claims.items() if key.startswith(f"{name}."))
    return [text for name, value in nested if isinstance(value, dict) for text in _texts(value, key[len(name) + 1 :])]


def subject_of(claims: Claims) -> str:
    return storable(f"{claims['iss']}#{claims['sub']}", 1000)


def name_of(claims: Claims) -> str:
    names = (text for key in ("email", "preferred_username", "sub") for text in _texts(_trusted(claims), key))
    return storable(next(filter(None, names)), 253)


def aliases_of(claims: Claims) -> frozenset[str]:
    names = (text for key in _NAMING for text in _texts(claims, key) if text)
    return frozenset({subject_of(claims), name_of(claims).casefold(), *(storable(n, 253).casefold() for n in names)})
