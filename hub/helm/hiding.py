"""Keeping values out of Helm's messages. A template's error can quote one, and any may be a password."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator

from fleet_api.manifests.values import scalars_in
from fleet_api.masking import MASK, hidden_parts
from fleet_api.models.charts import LookupReply
from hub.helm.template import Release

# Hiding shorter ones, such as "1" or "tcp", would leave little to read.
_SHORTEST_HIDDEN = 4
_SHOWN_CHARACTERS = 4000
_TEMPLATE_PATH = r"[-\w.]+/(?:charts/[-\w.]+/)*templates/[-\w./]+\.(?:yaml|yml|tpl|txt|json)(?::\d+)*"


def hide(message: str, release: Release, looked_up: Iterable[LookupReply]) -> str:
    values = [str(value) for value in (*scalars_in(release.values), *_settings(release), *_secrets(looked_up))]
    texts = {
        text
        for value in values
        for text in (value, *map(str.strip, value.splitlines()))
        if len(text) >= _SHORTEST_HIDDEN
    }
    encoded = {base64.b64encode(text.encode(errors="replace")).decode() for text in texts}
    forms = texts | encoded | {json.dumps(text)[1:-1] for text in texts}
    if found := sorted((form for form in forms if form in message), key=len, reverse=True):
        any_value = "|".join(map(re.escape, found))
        # A template's path stays readable, though a value is often the chart's name.
        pattern = rf"(?P<path>{_TEMPLATE_PATH})|(?<![A-Za-z0-9])(?:{any_value})(?![A-Za-z0-9])"
        message = re.sub(pattern, lambda match: match["path"] or MASK, message[: 100 * _SHOWN_CHARACTERS])
    return message[:_SHOWN_CHARACTERS].replace("\0", "\N{REPLACEMENT CHARACTER}")


def _settings(release: Release) -> Iterator[str]:
    for setting in release.settings:
        # Helm splits at each comma, and quotes the pieces that it cannot read.
        value = setting.partition("=")[2].replace("\\,", ",")
        yield from (value, *re.split(r"[,={}]", value))


def _secrets(looked_up: Iterable[LookupReply]) -> Iterator[str]:
    for body in (each.body for each in looked_up if each.body.get("kind") in ("Secret", "SecretList")):
        for secret in body.get("items") or [body]:
            for value in map(str, scalars_in(list(hidden_parts(secret)))):
                yield value
                with contextlib.suppress(ValueError):
                    yield base64.b64decode(value).decode(errors="replace")
