"""What is secret in the text that an API server or a webhook wrote about a Secret."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fleet_api.base import Manifest
from fleet_api.masking import Masker, values_of_secret
from member_agent.cluster.api import KubeError

# How the server prints a value of the wrong type, or a list of bytes.
_GO_VALUE = re.compile(r"(?<=got )[&\w.]*[{\[].*|\[(?:\d{1,3}[ ,] ?)+\d{1,3}\]|\[\]byte\{[^}]*\}")


def scrub(text: str, secrets: Sequence[Manifest]) -> str:
    return _masker(secrets).mask(text) if secrets else text


def scrub_error(error: KubeError, secrets: Sequence[Manifest]) -> KubeError:
    """Masks Secrets' values in an error. Call it before the text is cut, since half a value is not recognised."""
    if not secrets:
        return error
    mask = _masker(secrets).mask
    causes = [{**cause, "message": mask(cause.get("message", ""))} for cause in error.causes]
    return KubeError(error.status, mask(error.message), {**error.details, "causes": causes})


def _masker(secrets: Sequence[Manifest]) -> Masker:
    values = [value for secret in secrets for value in values_of_secret(secret)]
    return Masker(short_values=values, patterns=[_GO_VALUE])
