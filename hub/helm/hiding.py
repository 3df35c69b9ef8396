"""Keeping values out of Helm's messages. A template's error can quote one, and any may be a password."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from fleet_api.manifests.values import scalars_in
from fleet_api.masking import MASK, hidden_parts
from fleet_api.models.charts import LookupReply
from hub.helm.template import Release

# Hiding shorter ones, such as "1" or "tcp", would leave little to read.
_SHORTEST_HIDDEN = 4
_SHOWN_CHARACTERS = 4000
_TEMPLATE_PATH = r"[-\w.]+/(?:charts/[-\w.]+/)*templates/[-\w./]+\.(?:yaml|yml|tpl|txt|json)(?::\d+)*"


def hide(message: str, release: Release, looked_up: Iterable[LookupReply]) -> str:
    # YAML reads an unquoted value that starts with * as an alias, and quotes only a part of it.
    message = re.sub(r"(?<=unknown anchor ')[^'\n]*", MASK, message)
    scalars = [*scalars_in(release.values), *_settings(release), *_secrets(looked_up)]
    values = [*map(str, scalars), *(_as_go_float(each) for each in scalars if not isinstance(each, str))]
    texts = {
        text
        for value in values
        for text in (value, *map(str.strip, value.splitlines()))
        if len(text) >= _SHORTEST_HIDDEN
    }
    encoded = {base64.b64encode(text.encode(errors="replace")).decode() for text in texts}
    forms = texts | encoded | {form for text in texts for form in _escaped(text)}
    if found := sorted((form for form in forms if form in message), key=len, reverse=True):
        any_value = "|".join(map(re.escape, found))
        # A template's path stays readable, though a value is often the chart's name.
        pattern = rf"(?P<path>{_TEMPLATE_PATH})|(?<![A-Za-z0-9])(?:{any_value})(?![A-Za-z0-9])"
        message = re.sub(pattern, lambda match: match["path"] or MASK, message[: 100 * _SHOWN_CHARACTERS])
    return message[:_SHOWN_CHARACTERS].replace("\0", "\N{REPLACEMENT CHARACTER}")


def _escaped(text: str) -> Iterator[str]:
    """As `quote`, `toJson` and `toYaml` print it."""
    quoted = json.dumps(text, ensure_ascii=False)[1:-1]
    yield from (quoted, json.dumps(text)[1:-1], text.replace("'", "''"))
    yield re.sub("[<>&]", lambda each: f"\\u{ord(each[0]):04x}", quoted)


def _as_go_float(number: float) -> str:
    """To Helm every number is a float, so it prints 12345678 as 1.2345678e+07."""
    digits, _, exponent = f"{Decimal(str(number)).normalize():e}".partition("e")
    return f"{digits}e{int(exponent or 0):+03}"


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
