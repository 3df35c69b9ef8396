"""Grants, sessions and the audit trail."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from fleet_api.base import Model, Name, StrictModel, Text
from fleet_api.models.members import CallerKind, Role, Scope, require_fitting_limits

AuditOutcome = Literal["Succeeded", "Refused", "Failed"]


def checked_provider_url(url: str) -> str:
    """Whoever could alter a plain HTTP reply could supply the keys, and so sign in as anyone."""
    parts = urlsplit(url)
    secure = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1"))
    if not (secure and parts.hostname and url.isascii() and url.isprintable()) or " " in url or "@" in parts.netloc:
        raise ValueError("must look like https://HOST/PATH; plain http is only for localhost")
    return url


def _checked_claim(text: str) -> str:
    key, _, glob = (part.strip() for part in text.partition("="))
    if not (key and glob and text.isprintable()):
        raise ValueError("a claim looks like KEY=GLOB, such as groups=platform or email=*@example.com")
    return f"{key}={glob}"


class GrantRequest(StrictModel):
    name: Name
    role: Role = "viewer"
    claims: list[Annotated[Text, AfterValidator(_checked_claim)]] = Field(
        min_length=1, max_length=20, description="Each is KEY=GLOB, and all must match."
    )
    scope: Scope = Field(default_factory=Scope)
    private: bool = Field(default=False, description="The limits also bound what it can read.")
    issuer: Annotated[Text, AfterValidator(checked_provider_url)] | None = Field(
        default=None, description="For CI jobs, whose JWTs are then bearer tokens. Without it, the grant is for people."
    )
    audience: Annotated[Text, StringConstraints(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.issuer is None) != (self.audience is None):
            raise ValueError("give both an issuer and an audience, or neither")
        require_fitting_limits(self.role, self.scope, private=self.private)
        return self


class Grant(Model):
    name: str
    role: Role
    claims: list[str]
    scope: Scope = Field(default_factory=Scope)
    private: bool = False
    issuer: str | None = None
    audience: str | None = None
    author: str
    created_at: datetime
    problem: str | None = None
    """Why it gives nothing, if so."""


class Session(Model):
    id: int
    name: str
    subject: str
    client: Literal["console", "cli"]
    grants: list[str] = []
    created_at: datetime
    expires_at: datetime


class SignInOptions(Model):
    sso_url: str | None = None
    """Where a browser starts single sign-on. None if the hub has no provider."""


class SignInRequest(StrictModel):
    code: Text = Field(description="What the browser brought to the command line's port.")
    verifier: Text = Field(description="The secret whose SHA-256 began the sign-in.")


class AuditEntry(Model):
    id: int
    time: datetime
    actor: str
    """Empty if the caller proved no identity."""
    actor_kind: CallerKind | None = None
    subject: str | None = None
    """The issuer and subject of a person or a job. It stays the same when a name changes."""
    action: str
    object: str
    outcome: AuditOutcome
    detail: str = ""
    address: str | None = None
