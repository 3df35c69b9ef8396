"""The issuers that sign a JWT for anyone, for any audience, and the claims that tell one customer from the others."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class _Issuer:
    example: str
    confining: tuple[str, ...]
    """Patterns for a grant's KEY=GLOB. Each spells the owner out to its end, since `acme*` also covers `acme-evil`."""


# Neither `actor` nor `job_workflow_ref` confines: a person can be led to start a stranger's workflow, and anyone can
# call a public reusable workflow.
_GITHUB = _Issuer(
    "repository=OWNER/NAME",
    (
        r"(repository_id|repository_owner|repository_owner_id|enterprise|enterprise_id)=[^*]+",
        r"(repository|workflow_ref)=[^*/]+/.*",
        r"sub=(repo|repository):[^*/]+[/@].*",
        r"sub=(repository_id|repository_owner|repository_owner_id):[^*:]+(:.*)?",
    ),
)
_GITLAB = _Issuer(
    "project_path=GROUP/NAME",
    (
        r"(job_)?(project_id|namespace_id|namespace_path)=[^*]+",
        r"(job_)?(project_path|namespace_path)=[^*/]+/.*",
        r"sub=project_path:[^*/]+/.*",
        r"sub=project_id:[^*:]+(:.*)?",
    ),
)
_BUILDKITE = _Issuer(
    "organization_slug=NAME", (r"(organization_slug|organization_id|pipeline_id)=[^*]+", r"sub=organization:[^*:]+:.*")
)
_TERRAFORM = _Issuer(
    "terraform_organization_name=NAME",
    (
        r"terraform_(organization_name|organization_id|project_id|workspace_id)=[^*]+",
        r"(sub|terraform_full_workspace)=organization:[^*:]+:.*",
    ),
)
_CIRCLECI = _Issuer(
    "oidc.circleci.com/project-id=ID", (r"oidc\.circleci\.com/(org|project)-id=[^*]+", r"sub=org/[^*/]+/.*")
)
_GOOGLE = _Issuer(
    "email=NAME@PROJECT.iam.gserviceaccount.com",
    (r"(sub|email|hd)=[^*]+", r"email=.*@[^*@]+\.iam\.gserviceaccount\.com"),
)
# With a further path, as for a GitHub enterprise or a CircleCI organization, the issuer is one customer's own.
_PUBLIC = {
    "token.actions.githubusercontent.com": _GITHUB,
    "codeberg.org/api/actions": _GITHUB,
    "gitlab.com": _GITLAB,
    "agent.buildkite.com": _BUILDKITE,
    "app.terraform.io": _TERRAFORM,
    "app.eu.terraform.io": _TERRAFORM,
    "oidc.circleci.com": _CIRCLECI,
    "accounts.google.com": _GOOGLE,
}


def why_open_to_strangers(issuer: str | None, claims: Iterable[str]) -> str | None:
    """What is wrong with a grant that any customer of a public issuer could match. None for any other grant."""
    address = urlsplit(issuer or "")
    public = _PUBLIC.get((address.hostname or "").rstrip(".") + address.path.rstrip("/"))
    if public is None or any(re.fullmatch(pattern, claim) for claim in claims for pattern in public.confining):
        return None
    return (
        f"Anyone can get a JWT from {issuer}, so a grant on it needs a claim that names your repository or its owner "
        f"in full, such as {public.example}."
    )
