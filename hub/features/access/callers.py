"""From a bearer token of any kind to a principal: a hub token, a person's session, or a CI job's JWT."""

from __future__ import annotations

import time
from typing import NamedTuple

from fleet_api.models.members import Token
from hub.errors import UnauthenticatedError
from hub.features.access import sessions, tokens
from hub.features.access.grants import grants_of, principal_from
from hub.features.access.oidc import Provider, claimed_issuer
from hub.features.access.rate_limits import RateLimit
from hub.principal import Principal
from hub.settings import Settings
from hub.store.database import Database
from hub.store.transaction import Txn


class Caller(NamedTuple):
    principal: Principal
    since: float
    until: float | None

    def view(self) -> Token:
        who = self.principal
        fields = {"name": who.name, "role": who.role, "scope": who.scope, "kind": who.kind, "grants": who.grants}
        return Token.model_validate(fields | {"private": who.private, "createdAt": self.since, "expiresAt": self.until})


class Authenticator:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self.settings = database, settings
        self._issuers: dict[str, Provider] = {}
        self.provider = Provider(settings.oidc_issuer, settings) if settings.oidc_issuer else None
        """The one that people sign in with."""
        self.requests = RateLimit(settings.requests_per_minute)
        self.failures = RateLimit(settings.failed_sign_ins_per_minute)

    def identify(self, token: str) -> Caller:
        try:
            row = self._database.read(tokens.find_token, token)
        except UnauthenticatedError:
            if token.startswith(sessions.PREFIX):
                return self._database.read(self._person, token)
            if issuer := claimed_issuer(token):
                return self._job(token, issuer)
            raise
        return Caller(tokens.principal_of(row), row.created_at, row.expires_at)

    def _person(self, txn: Txn, token: str) -> Caller:
        row = sessions.find_session(txn, token, self.settings.oidc_issuer)
        principal = principal_from(row.claims, "person", grants_of(txn, None), self.settings.access_contact)
        return Caller(principal, row.created_at, row.expires_at)

    def _job(self, token: str, issuer: str) -> Caller:
        # Only an address that an admin gave is ever called.
        known = self._database.read(lambda txn: [*grants_of(txn, issuer), *grants_of(txn, _other_form(issuer))])
        if not known:
            raise UnauthenticatedError("No grant names this JWT's issuer. See fleethub grant add --help.")
        claims = self._issuers.setdefault(issuer, Provider(issuer, self.settings)).verify(token)
        audiences = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
        if not (ours := [each for each in known if each.audience in audiences]):
            raise UnauthenticatedError("The JWT's audience is not one that a grant names. Request it for this hub.")
        principal = principal_from(claims, "job", ours, self.settings.access_contact)
        return Caller(principal, time.time(), float(str(claims["exp"])))


def _other_form(issuer: str) -> str:
    """The issuer with its final slash added or removed. Providers differ on that slash, and people on copying it."""
    return issuer.removesuffix("/") if issuer.endswith("/") else f"{issuer}/"
