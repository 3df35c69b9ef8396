"""Refusing what is still encrypted with SOPS. A member would store the ciphertext as the live value."""

import base64
import contextlib
import re
from collections.abc import Iterator
from typing import Any

import orjson

from fleet_api.errors import InputError

ALLOW_ANNOTATION = "fleethub/allow-sops"
_START = "ENC[AES256_GCM,data:"
_CIPHERTEXT = re.compile(r"ENC\[AES256_GCM,data:[\w+/=]*+,iv:[\w+/=]++,tag:[\w+/=]++,type:\w++\]")
# `_START` in base64, at each of the three offsets, without the characters that depend on its neighbours.
_ENCODED_STARTS = [base64.b64encode(b" " * offset + _START.encode())[4:-4].decode() for offset in range(3)]
_SIGNS = [sign.encode() for sign in (_START, *_ENCODED_STARTS)]
_SENTENCE = re.compile(r"`|\b[A-Za-z]+,? [A-Za-z]+,? [A-Za-z]+\b")
_CONTEXT_CHARACTERS = 80


def refusal(where: str, field: str = "", remedy: str = "sops -d FILE | fleethub apply NAME -f -") -> InputError:
    what = f"{field[:300]} is" if field else "this is"
    return InputError(f"{where}: {what} encrypted with SOPS, and cannot be decrypted here. Decrypt it first: {remedy}")


def refuse_ciphertext(content: Any, where: str) -> None:
    """Refuses SOPS ciphertext in a document as it was read: a manifest, a List, a Placement or anything else."""
    for field, _ in find_ciphertext(content):
        raise refusal(where, field)


def without_sources(spec: Any) -> Any:
    """Whether a chart's values may contain ciphertext shows only when it is rendered."""
    return {key: value for key, value in spec.items() if key != "sources"} if isinstance(spec, dict) else spec


def is_encrypted_file(data: bytes) -> bool:
    """Whether SOPS wrote the file. In every format, dotenv and INI included, the file's MAC is ciphertext."""
    return bool(re.search(rb"""mac["']?\s{0,40}[:=]\s?["']?ENC\[AES256_GCM,""", data))


def find_ciphertext(content: Any) -> Iterator[tuple[str, str]]:
    """Yields each ciphertext that would be taken for a value, with its field."""
    with contextlib.suppress(orjson.JSONEncodeError):
        # Much faster than the walk. Base64 may be wrapped.
        text = orjson.dumps(content).replace(b"\\n", b"").replace(b"\\r", b"")
        if not any(sign in text for sign in _SIGNS):
            return
    waiting = [("", content, False)]
    while waiting:
        field, value, secret = waiting.pop()
        if isinstance(value, str):
            yield from ((field.lstrip("."), found) for found in _in_text(value, secret))
        elif isinstance(value, list):
            waiting += reversed([(f"{field}[{index}]", item, secret) for index, item in enumerate(value)])
        elif isinstance(value, dict) and not is_made_for_ciphertext(value):
            secret = secret or value.get("kind") == "Secret"
            waiting += reversed([(f"{field}.{_shown(key)}", item, secret) for key, item in value.items()])


def is_made_for_ciphertext(content: Any) -> bool:
    """A resource that an operator decrypts on the member, such as a SopsSecret, or an override of only such."""
    match content:
        case {"kind": str(), "metadata": {"annotations": dict(annotations)}} if (
            annotations.get(ALLOW_ANNOTATION) == "true"
        ):
            return True
        case {"apiVersion": str(version), "kind": str(kind), "metadata": dict()}:
            return "." in version.partition("/")[0] and _is_sops_kind(kind)
        case {"resourceSelectors": [_, *_] as selectors, "overrideRules": _}:
            return all(isinstance(each, dict) and _is_sops_kind(str(each.get("kind"))) for each in selectors)
    return False


def _is_sops_kind(kind: str) -> bool:
    return kind.isalnum() and "sops" in kind.lower() and not kind.endswith("List")


def _shown(key: Any) -> str:
    return key if isinstance(key, str) and key.isprintable() and _START not in key else "?"


def _in_text(text: str, secret: bool) -> Iterator[str]:
    if any(sign in text.replace("\n", "").replace("\r", "") for sign in _ENCODED_STARTS):
        with contextlib.suppress(ValueError):
            text += "\n" + base64.b64decode(text).decode(errors="replace")
    for match in _CIPHERTEXT.finditer(text):
        before = text[max(0, match.start() - _CONTEXT_CHARACTERS) : match.start()].rpartition("\n")[2]
        after = text[match.end() : match.end() + _CONTEXT_CHARACTERS].partition("\n")[0]
        # Documentation quotes an example within a sentence. A setting has it after `=` or `:`, whatever its comment.
        prose = _SENTENCE.search(before) or (not re.search(r"""[:=]\s*["']?$""", before) and _SENTENCE.search(after))
        if secret or not prose:
            yield match[0]
