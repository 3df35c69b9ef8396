"""The hub's settings, each read from the environment variable FLEETHUB_<NAME>."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from fleet_api.errors import FleethubError
from fleet_api.models.access import checked_provider_url
from fleet_api.spec.strategy import Confirm


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "fleethub" / "hub"


def _http_address(url: SecretStr) -> SecretStr:
    try:
        return SecretStr(str(AnyHttpUrl(url.get_secret_value())))
    except ValidationError:
        raise FleethubError("FLEETHUB_WEBHOOK_URL must look like https://HOST/PATH") from None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FLEETHUB_", env_ignore_empty=True, str_strip_whitespace=True)

    data_dir: Path = Field(default_factory=_default_data_dir)
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    admin_token: SecretStr | None = None
    encryption_keys: SecretStr | None = None
    lease_seconds: float = Field(default=60, ge=1, le=3600)
    event_retention_days: float = Field(default=30, gt=0, le=36500)
    collect_seconds: float = Field(default=300, gt=0, le=86400)
    confirm_removals: Annotated[Confirm, BeforeValidator(str.capitalize)] | None = None
    git_timeout_seconds: float = Field(default=120, ge=1, le=3600)
    helm_cpu_seconds: int = Field(default=30, ge=1, le=3600)
    helm_memory_mib: int = Field(default=1024, ge=256, le=2**20)
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    # Many receivers take a token in the address.
    webhook_url: Annotated[SecretStr, AfterValidator(_http_address)] | None = None
    webhook_secret: SecretStr | None = None
    oidc_issuer: Annotated[str, AfterValidator(checked_provider_url)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid email profile"
    oidc_ca_file: FilePath | None = None
    public_url: AnyHttpUrl | None = None
    session_hours: float = Field(default=12, gt=0, le=24 * 30)
    access_contact: str = "an admin of this hub"
    audit_retention_days: float = Field(default=400, gt=0, le=36500)
    requests_per_minute: int = Field(default=12_000, ge=0, le=10**9)
    failed_sign_ins_per_minute: int = Field(default=120, ge=0, le=10**9)
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)] = "INFO"
    log_format: Annotated[Literal["json", "text"], BeforeValidator(str.lower)] | None = None

    @model_validator(mode="after")
    def _pairs_are_whole(self) -> Self:
        for setting, needed in (
            ("webhook_url", "webhook_secret"),
            ("tls_key_file", "tls_cert_file"),
            ("oidc_issuer", "oidc_client_id"),
            ("oidc_client_id", "oidc_client_secret"),
            ("oidc_client_id", "oidc_issuer"),
        ):
            if getattr(self, setting) and not getattr(self, needed):
                raise FleethubError(f"FLEETHUB_{setting.upper()} is set, so set FLEETHUB_{needed.upper()} too.")
        return self


def load_settings(**flags: Any) -> Settings:
    """The environment's settings, except where a command-line flag was given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        causes = (f"FLEETHUB_{'_'.join(map(str, each['loc'])).upper()}: {each['msg']}" for each in error.errors())
        raise FleethubError("\n".join(causes)) from None
