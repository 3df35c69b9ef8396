"""A chart with constants in place of its random values and its clock, so that two of its renders can be compared.

No member gets such a render. A generator that is missed here makes renders differ that need not, which is safe.
"""

from __future__ import annotations

import re

from pydantic import JsonValue

from fleet_sources.charts.chart_files import ChartFiles

# A string or a comment. Every closing mark is optional, so that no text is read twice.
_QUOTED = r""""(?:[^"\\\n]|\\.)*+"?|`[^`]*+`?|/\*.*?(?:\*/|\Z)"""
_ACTION = re.compile(rf"\{{\{{(?:(?!\}}\}})(?:{_QUOTED}|.))*+(?:\}}\}})?", re.S)
_TOKEN = re.compile(rf"{_QUOTED}|(?:\s-)?\}}\}}\Z|[.$]?\w+|.", re.S)
# Each stand-in gives a result that depends on all its arguments, as the generator's does.
_STAND_INS = {
    **dict.fromkeys(("randAlphaNum", "randAlpha", "randNumeric", "randAscii", "randBytes", "shuffle"), "print"),
    **dict.fromkeys(("bcrypt", "htpasswd", "encryptAES", "genPrivateKey"), "print"),
    "randInt": "add",
    "uuidv4": "(print 0)",
    "now": "(toDate `2006` `2000`)",
}
_CERTIFICATE = re.compile(r"gen(CA|SelfSignedCert|SignedCert)(WithKey)?")


def fixed_files(files: ChartFiles) -> ChartFiles:
    """All of them, since `tpl` can make a template of any file."""
    return {name: fixed_text(data.decode("latin-1")).encode("latin-1") for name, data in files.items()}


def fixed_value(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: fixed_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [fixed_value(item) for item in value]
    return fixed_text(value) if isinstance(value, str) else value


def fixed_text(text: str) -> str:
    return _ACTION.sub(lambda action: _fixed_action(action[0]), text)


def _fixed_action(action: str) -> str:
    parts: list[str] = []
    # What closes each parenthesis or certificate that is open. A certificate's arguments end with its command.
    closers: list[str] = []
    for token in _TOKEN.findall(action):
        ends_command = token.strip() in ("|", ")", "}}", "-}}")
        while ends_command and closers and closers[-1] != ")":
            parts.append(closers.pop())
        if token == "(":
            closers.append(")")
        elif token == ")" and closers:
            closers.pop()
        elif _CERTIFICATE.fullmatch(token):
            token = "(dict `Key` `0` `Cert` (sha256sum (toJson (list"
            closers.append("))))")
        parts.append(_STAND_INS.get(token, token))
    return "".join(parts)
