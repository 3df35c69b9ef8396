"""Taking a Secret's values out of text that an API server or a webhook wrote."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fleet_api.base import Manifest
from fleet_api.masking import MASK, hidden_parts
from member_agent.cluster.api import KubeError

# How the server prints a value of the wrong type, or a list of bytes.
_GO_VALUE = re.compile(r"(?<=got )[&\w.]*[{\[].*|\[(?:\d{1,3}[ ,] ?)+\d{1,3}\]|\[\]byte\{[^}]*\}")
# A shorter value is hidden only where it stands alone, or a value such as "a" would leave nothing to read.
_DISTINCTIVE_CHARACTERS = 6


def scrub(text: str, secrets: Sequence[Manifest]) -> str:
    forms = {form for secret in secrets for value in _values(secret) for form in _forms(value)}
    for form in sorted(filter(None, forms), key=len, reverse=True):
        if len(form) >= _DISTINCTIVE_CHARACTERS:
            text = text.replace(form, "\0")
        elif form in text:
            text = re.sub(rf"(?<![\w./-]){re.escape(form)}(?![\w/-])", "\0", text)
    return _GO_VALUE.sub("\0", text).replace("\0", MASK)


def scrub_error(error: KubeError, secrets: Sequence[Manifest]) -> KubeError:
    """Before anything cuts the text short, after which the start of a value could no longer be recognised."""
    causes = [{**cause, "message": scrub(cause.get("message", ""), secrets)} for cause in error.causes]
    return KubeError(error.status, scrub(error.message, secrets), {**error.details, "causes": causes})


def _values(secret: Manifest) -> Iterator[str]:
    pending: list[Any] = list(hidden_parts(secret))
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield value if isinstance(value, str) else json.dumps(value)


def _forms(value: str) -> Iterator[str]:
    texts = {value, base64.b64encode(value.encode()).decode()}
    with contextlib.suppress(ValueError):
        raw = base64.b64decode(value)
        texts |= {raw.decode(errors="replace"), repr(raw)[2:-1]}
    for text in texts:
        lines = [line.strip() for line in text.splitlines() if len(line.strip()) >= _DISTINCTIVE_CHARACTERS]
        yield from (text, text.strip(), json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], *lines)
