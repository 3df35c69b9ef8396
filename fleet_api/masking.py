"""Keeping secret values out of what people see: out of any text, and out of a Secret's manifest."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from fleet_api.base import Manifest
from fleet_api.identity import Identity

MASK = "(hidden)"
# Every other field is hidden, since a misspelt `stringdata` has the same values.
_READABLE_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable")
# A shorter value, such as "1" or "tcp", is part of too many other words to be looked for within them.
SHORTEST_WITHIN_A_WORD = 4
# Of a longer value, only the start is looked for in base64 and other encodings. The rest is hidden along with it.
_ENCODED_CHARACTERS = 2048
# A text of this length may have been cut short by whoever sent it, and so may end in the start of a value.
_POSSIBLY_CUT_CHARACTERS = 256
# A word with both letters and digits, such as the password within an address, is secret even when quoted alone.
_RANDOM_WORD = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{8,}")
_ENCODED_RUN = re.compile(r"[A-Za-z0-9+/]*+=*+")
_ADDRESS_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")

_Span = tuple[int, int]


class _Form(NamedTuple):
    value: str
    is_encoded: bool


class Masker:
    """Finds secret values in text, as they are and in each form in which programs print them.

    A value is found even within a longer word, unless it is shorter than SHORTEST_WITHIN_A_WORD. Those of
    `short_values` are then found where they stand alone, and those of `values` not at all. Whatever one of the
    `patterns` matches is secret too, or only its groups if it has any.
    """

    def __init__(
        self,
        values: Iterable[str | float] = (),
        *,
        short_values: Iterable[str | float] = (),
        patterns: Iterable[re.Pattern[str]] = (),
    ) -> None:
        self._patterns = list(patterns)
        self._forms_by_start: defaultdict[str, dict[str, _Form]] = defaultdict(dict)
        self._short_forms: dict[str, str] = {}
        found_alone = set(_as_texts(short_values))
        for value in sorted(found_alone.union(_as_texts(values)), key=len, reverse=True):
            if len(value.strip()) >= SHORTEST_WITHIN_A_WORD:
                forms = dict.fromkeys(_encoded_forms(value), True) | dict.fromkeys(_readable_forms(value), False)
                for form, is_encoded in forms.items():
                    if len(form) >= SHORTEST_WITHIN_A_WORD:
                        self._forms_by_start[form[:SHORTEST_WITHIN_A_WORD]][form] = _Form(value, is_encoded)
            elif value.strip() and value in found_alone:
                self._short_forms |= dict.fromkeys((_base64(value), value.strip()), value)
        any_short_form = "|".join(map(re.escape, self._short_forms))
        self._standing_alone = re.compile(rf"(?<![\w./-])(?:{any_short_form})(?![\w/-])")

    def finds(self, text: str) -> bool:
        return bool(self.values_in(text))

    def values_in(self, text: str) -> set[str]:
        # Base64 may be wrapped.
        texts = {text, text.replace("\n", "")}
        return {value for each in texts for value, _ in self._values_with_spans(each)}

    def mask(self, text: str, *, readable: Iterable[str] = (), placeholder: str = MASK) -> str:
        """`readable` are public texts, such as names. A value that is merely a part of one is not hidden there."""
        spans = [*(span for _, span in self._values_with_spans(text)), *self._matches(text), *self._cut_off(text)]
        if not spans:
            return text
        public = [span for each in {MASK, *readable} if each for span in _occurrences(text, each)]
        pieces, position = list[str](), 0
        for start, end in sorted(spans):
            if start == end or any(first <= start and end <= last for first, last in public):
                continue
            if start > position or not pieces:
                pieces += [text[position:start], placeholder]
            position = max(position, end)
        return "".join([*pieces, text[position:]])

    def _values_with_spans(self, text: str) -> Iterator[tuple[str, _Span]]:
        if self._short_forms:
            yield from ((self._short_forms[found[0]], found.span()) for found in self._standing_alone.finditer(text))
        if not self._forms_by_start:
            return
        starts = {text[index : index + SHORTEST_WITHIN_A_WORD] for index in range(len(text))}
        for start in self._forms_by_start.keys() & starts:
            for form, (value, is_encoded) in self._forms_by_start[start].items():
                for span in _occurrences(text, form):
                    yield value, _whole_encoded_run(text, span) if is_encoded else span

    def _matches(self, text: str) -> Iterator[_Span]:
        for pattern in self._patterns:
            groups = range(1, pattern.groups + 1) or [0]
            yield from (found.span(group) for found in pattern.finditer(text) for group in groups)

    def _cut_off(self, text: str) -> Iterator[_Span]:
        if len(text) < _POSSIBLY_CUT_CHARACTERS or not self._forms_by_start:
            return
        for index in range(max(0, len(text) - 2 * _ENCODED_CHARACTERS), len(text)):
            forms = self._forms_by_start.get(text[index : index + SHORTEST_WITHIN_A_WORD], ())
            if any(form.startswith(text[index:]) for form in forms):
                yield index, len(text)


def _occurrences(text: str, part: str) -> Iterator[_Span]:
    start = text.find(part)
    while start >= 0:
        yield start, start + len(part)
        start = text.find(part, start + max(1, len(part) // 2))


def _whole_encoded_run(text: str, span: _Span) -> _Span:
    """In base64, the characters on either side of a value carry some of its bits too."""
    start, end = span
    before = _ENCODED_RUN.match(text[max(0, start - 2) : start][::-1])
    after = _ENCODED_RUN.match(text, end)
    assert before and after
    return start - len(before[0].rstrip("=")), after.end()


def _as_texts(values: Iterable[str | float]) -> Iterator[str]:
    for value in values:
        yield str(value)
        if not isinstance(value, str):
            # To Helm every number is a float, so it prints 12345678 as 1.2345678e+07.
            digits, _, exponent = f"{Decimal(str(value)).normalize():e}".partition("e")
            yield f"{digits}e{int(exponent or 0):+03}"


def _readable_forms(value: str) -> Iterator[str]:
    """The value, each of its lines and its random words, also with the escapes of JSON, Go, Python, YAML and URLs."""
    for text in {value, *map(str.strip, value.splitlines()), *_RANDOM_WORD.findall(value)}:
        as_json, raw = json.dumps(text, ensure_ascii=False)[1:-1], text.encode(errors="replace")
        yield from (text, as_json, json.dumps(text)[1:-1], json.dumps(as_json, ensure_ascii=False)[1:-1])
        yield re.sub("[<>&]", lambda each: f"\\u{ord(each[0]):04x}", as_json)
        yield from (repr(text)[1:-1], repr(raw)[2:-1], text.replace("'", "''"))
        yield from (quote(raw[:_ENCODED_CHARACTERS], safe=""), quote_plus(raw[:_ENCODED_CHARACTERS]))
        if len(text) >= 2 * SHORTEST_WITHIN_A_WORD:
            yield from (text.upper(), text.lower())


def _encoded_forms(value: str) -> Iterator[str]:
    """The encodings of a value: base64 once or twice, at any offset in what was encoded; hex; and a list of bytes."""
    start = value.strip()[:_ENCODED_CHARACTERS]
    once = [form for text in {start, json.dumps(start, ensure_ascii=False)[1:-1]} for form in _within_base64(text)]
    yield from once
    yield from (form for text in once for form in _within_base64(text))
    raw = start.encode(errors="replace")
    yield from (raw.hex(), base64.b32encode(raw).decode()[: len(raw) * 8 // 5], " ".join(map(str, raw)))


def _within_base64(text: str) -> Iterator[str]:
    """At each of the three offsets, without the characters that depend on its neighbours."""
    raw = text.encode(errors="replace")
    for offset, skipped in enumerate((0, 2, 3)):
        yield base64.b64encode(b" " * offset + raw).decode()[skipped : (offset + len(raw)) * 4 // 3]


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()


def without_credentials(text: str) -> str:
    """The text without the user name and password of any address in it."""
    return _ADDRESS_CREDENTIALS.sub("", text)


def scalars_in(value: object) -> Iterator[str | int | float]:
    """The texts and numbers at any depth, without the keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars_in(item)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield value


def mask_values(value: Any) -> Any:
    """Hide a value, keeping the keys of any mapping in it."""
    if isinstance(value, dict):
        return {key: mask_values(item) for key, item in value.items()}
    return None if value is None else MASK


def mask_manifest(manifest: Manifest) -> Manifest:
    """A Secret with its values hidden; any other manifest as it is."""
    if not Identity.of(manifest).is_secret:
        return manifest
    masked = {key: value if key in _READABLE_FIELDS else mask_values(value) for key, value in manifest.items()}
    # Tools copy whole Secrets into annotations.
    if annotations := manifest["metadata"].get("annotations"):
        masked["metadata"] = {**manifest["metadata"], "annotations": mask_values(annotations)}
    return masked


def values_of_secret(secret: Manifest) -> Iterator[str | float]:
    """The values that `mask_manifest` hides in a Secret. Those of its `data` come decoded as well."""
    hidden = [value for key, value in secret.items() if key not in _READABLE_FIELDS]
    yield from scalars_in([hidden, secret.get("metadata", {}).get("annotations")])
    for encoded in scalars_in(secret.get("data")):
        with contextlib.suppress(ValueError):
            yield base64.b64decode(str(encoded), validate=True).decode(errors="replace")


def is_secret_path(pointer: str) -> bool:
    """Whether this field of a Secret is, or may contain, something that `mask_manifest` hides."""
    return pointer not in ("/type", "/immutable") and not pointer.startswith("/metadata/labels")
