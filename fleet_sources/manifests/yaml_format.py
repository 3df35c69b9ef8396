"""Reading and printing YAML with libyaml, by kubectl's rules.

No message here quotes the input: an alias, a tag or a malformed scalar may be a Secret's value that lacks its quotes.
"""

import base64
import io
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, StreamEndEvent

from fleet_api.errors import InputError, LimitError
from fleet_api.limits import MAX_DEPTH, TOO_DEEP, InputBudget
from fleet_sources.manifests.values import resolve

_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {_CORE + name for name in ("str", "timestamp", "value", "merge")}
_TYPED_TAGS: dict[str, tuple[type, ...]] = {
    _CORE + "int": (int,),
    _CORE + "float": (int, float),
    _CORE + "bool": (bool,),
    _CORE + "null": (type(None),),
}
_COLLECTION_TAGS = (None, _CORE + "map", _CORE + "seq")
_BAD_TAG = "YAML tags are not supported. If the value starts with '!', put it in quotes."
_TEMPLATE = "If this is a template such as {{ x }}, render it first (a chart takes --helm) or put the value in quotes."
_HINTS = {
    "<document start>": "Start each further document with a line of ---.",
    "tab character": "Indent with spaces.",
    "cannot start any token": "Indent with spaces, not tabs, and quote a value that starts with @, ` or %.",
    "mapping values are not allowed": "Check the indentation, and quote a value that holds ': '.",
    "expected key": "Check the indentation and the quotes.",
    "Unicode character escape": "YAML has no surrogate pairs: write the character itself, or as in \\U0001F600.",
    "unknown escape": "Within double quotes a backslash is written twice.",
}
_NO_BREAK_SPACE = "There is a no-break space (U+00A0) here, as in text copied from a web page. Make it a plain space."
_TEXT_HINTS = {
    rb"(?m)^```": "Remove the Markdown fence, the lines of ```.",
    rb"\xc2\xa0": _NO_BREAK_SPACE,
    rb"(?m)^[ \t]*+//": "A comment starts with #.",
    rb"\{\{": _TEMPLATE,
}
# A List and its `items` put a manifest two levels down.
_MAX_LEVELS = MAX_DEPTH + 2
# U+0085 becomes a space. U+2028 and U+2029 swallow the spaces beside them; two or more after one are the indentation
# that kubectl prints there.
_LOSSY_LINE_BREAK = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9](?:(?<=\S[ \t]...)|(?= \S))(?![\r\n])")
_BEYOND_LATIN_1, _EMOJI = re.compile(r"[^\x00-\xff]"), re.compile(r"[^\x00-\uffff]")
_BOM_AFTER_SEPARATOR = re.compile(rb"(?m)^(---.*\n)\xef\xbb\xbf|^\xef\xbb\xbf(?=---)")


def read_yaml(data: bytes, source: str, budget: InputBudget) -> Iterator[tuple[Any, int, tuple[int, ...]]]:
    """Yields each document of a UTF-8 stream, with its line and the lines of its `items`."""
    # Each of these tests is much faster than the next.
    ascii_only = data.isascii()
    suspect = not ascii_only and any(character.encode() in data for character in "\x85\u2028\u2029")
    if suspect and (found := _LOSSY_LINE_BREAK.search(data)):
        code = f"{ord(found[0].decode()[0]):04X}"
        cause = f"YAML takes U+{code} for a line break and would change the text. Write \\u{code} within double quotes."
        raise InputError(f"{source}:{_line_at(data, found.start())}: {cause}")
    # kubectl reads each document by itself and line by line: each may have a BOM, and the last line gets its end.
    if not ascii_only and b"\xef\xbb\xbf" in data:
        data = _BOM_AFTER_SEPARATOR.sub(rb"\1", data, count=2 * budget.documents + 1)
    data = data if data.endswith(b"\n") else data + b"\n"
    try:
        yield from _Builder(data, source, budget).documents()
    except yaml.reader.ReaderError as error:
        cause = "a control character is not allowed in YAML. Remove it, or write it as \\uXXXX within double quotes."
        raise InputError(f"{source}:{_line_at(data, error.position)}: {cause}") from None
    except yaml.MarkedYAMLError as error:
        raise _explained(error, data, source) from None
    except UnicodeDecodeError:
        raise InputError(f"{source}: {_BAD_TAG}") from None


def _line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def _explained(error: yaml.MarkedYAMLError, data: bytes, source: str) -> InputError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    cause = str(error.problem)
    # Looking ahead, libyaml may reach a limit of its own before the builder reaches ours.
    if "nesting depth" in cause:
        return LimitError(f"{source}:{line}: {TOO_DEEP}")
    if start != line:
        cause += f" ({error.context} that starts on line {start})"
    # A fault often shows only on the line after it.
    nearby = b"".join(islice(io.BytesIO(data), max(line - 2, 0), line))
    hints = [hint for sign, hint in _TEXT_HINTS.items() if re.search(sign, nearby)]
    hints += [hint for sign, hint in _HINTS.items() if sign in cause]
    return InputError(" ".join([f"{source}:{line}: not valid YAML: {cause}.", *hints[:1]]))


class _Builder:
    def __init__(self, data: bytes, source: str, budget: InputBudget) -> None:
        self._next: Any = yaml.CBaseLoader(data).get_event
        self._source = source
        self._budget = budget
        self._anchors: dict[str, Any] = {}
        self._item_lines: dict[int, int] = {}
        # Most keys repeat. Remembering them saves resolving them again, and keeps one copy of each in memory.
        self._keys: dict[str, str] = {}

    def documents(self) -> Iterator[tuple[Any, int, tuple[int, ...]]]:
        self._next()
        while type(self._next()) is not StreamEndEvent:
            self._anchors, self._item_lines = {}, {}
            event = self._next()
            self._budget.documents -= 1
            self._budget.check(self._where(event))
            content, line = self._value(event, 1), event.start_mark.line + 1
            self._next()
            items = content.get("items") if isinstance(content, dict) else None
            lines = tuple(self._item_lines.get(id(item), line) for item in items) if isinstance(items, list) else ()
            yield content, line, lines

    def _where(self, event: Any) -> str:
        return f"{self._source}:{event.start_mark.line + 1}"

    def _refuse(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._where(event)}: {cause}")

    def _value(self, event: Any, level: int) -> Any:
        budget = self._budget
        budget.values -= 1
        if budget.values < 0:
            budget.check(self._where(event))
        kind = type(event)
        if kind is ScalarEvent:
            value = event.value
            if not value.isascii() and _BEYOND_LATIN_1.search(value):
                budget.widen(len(value), self._where(event), emoji=bool(_EMOJI.search(value)))
            if event.tag is not None:
                value = self._tagged(event)
            elif not event.style:
                value = resolve(value)
            if type(value) is float and not math.isfinite(value):
                raise self._refuse(event, "Kubernetes has no infinity or NaN. Put the value in quotes.")
        elif kind is AliasEvent:
            if event.anchor not in self._anchors:
                cause = "an alias names no finished anchor of this document. If it is text, put it in quotes."
                raise self._refuse(event, cause)
            return self._copy(self._anchors[event.anchor], level, event)
        else:
            if level > _MAX_LEVELS:
                raise LimitError(f"{self._where(event)}: {TOO_DEEP}")
            if event.tag not in _COLLECTION_TAGS:
                raise self._refuse(event, _BAD_TAG)
            if event.anchor is not None:
                self._anchors.pop(event.anchor, None)
            value = self._mapping(level) if kind is MappingStartEvent else self._sequence(level)
        if event.anchor is not None:
            self._anchors[event.anchor] = value
        return value

    def _sequence(self, level: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, level + 1))
            if level == 2 and len(items) < self._budget.documents:
                self._item_lines[id(items[-1])] = event.start_mark.line + 1
        return items

    def _mapping(self, level: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        next_event, build, keys = self._next, self._value, self._keys
        while (kind := type(event := next_event())) is not MappingEndEvent:
            simple = kind is ScalarEvent and event.tag is None and event.anchor is None
            key = keys.get(event.value) if simple else None
            if key is None:
                if kind is ScalarEvent and event.value == "<<" and (event.implicit[0] or event.tag == _CORE + "merge"):
                    self._merge(mapping, build(next_event(), level + 1), event)
                    continue
                key = self._key(event, level)
            # kubectl lets the last of two equal keys win. For this one, that would lose a whole object.
            if level == 1 and key == "kind" and key in mapping:
                raise self._refuse(event, "a second 'kind' in one document. Put a line of --- between objects.")
            mapping[key] = build(next_event(), level + 1)
        return mapping

    def _key(self, event: Any, level: int) -> str:
        key = self._value(event, level + 1)
        if isinstance(key, str):
            if key.startswith("\xa0") and not getattr(event, "style", None):
                raise self._refuse(event, _NO_BREAK_SPACE)
            if key and key[0] not in "<\xa0" and len(self._keys) < 10_000 and resolve(key) is key:
                self._keys[key] = key
            return key
        if isinstance(key, dict | list):
            raise self._refuse(event, f"a key must be text. {_TEMPLATE}")
        # kubectl would round a fraction's digits, or turn the key 1.10 into 1.1.
        written = getattr(event, "value", "")
        if key is None or ((isinstance(key, float) or "." in written) and f"{key:.6g}" != written):
            raise self._refuse(event, "this key would be read as null or as a different number. Put it in quotes.")
        return str(key).lower()

    def _merge(self, mapping: dict[str, Any], merged: Any, event: Any) -> None:
        """Applies a `<<` merge. As in kubectl, and unlike in the YAML specification, it replaces the keys above it."""
        for part in reversed(merged) if isinstance(merged, list) else [merged]:
            if not isinstance(part, dict):
                raise self._refuse(event, "'<<' merges a mapping or a list of mappings.")
            mapping.update(part)

    def _tagged(self, event: Any) -> Any:
        if event.tag in _TEXT_TAGS:
            return event.value
        if event.tag == _CORE + "binary":
            try:
                return base64.b64decode("".join(event.value.split()), validate=True).decode()
            except ValueError:
                raise self._refuse(event, "a !!binary value must be UTF-8 text in base64.") from None
        if event.tag not in _TYPED_TAGS:
            raise self._refuse(event, _BAD_TAG)
        if type(value := resolve(event.value)) not in _TYPED_TAGS[event.tag]:
            raise self._refuse(event, "the value is not of the type that its tag names.")
        return value

    def _copy(self, value: Any, level: int, event: Any) -> Any:
        """An alias gets its own copy, or an override of one place would change the other."""
        budget = self._budget
        budget.aliased -= 1
        if isinstance(value, str | dict):
            budget.size -= len(value) if isinstance(value, str) else sum(map(len, value))
        if budget.aliased < 0 or budget.size < 0:
            budget.check(self._where(event))
        if not isinstance(value, dict | list):
            return value
        if level > _MAX_LEVELS:
            raise LimitError(f"{self._where(event)}: {TOO_DEEP}")
        if isinstance(value, dict):
            return {key: self._copy(item, level + 1, event) for key, item in value.items()}
        return [self._copy(item, level + 1, event) for item in value]


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if resolve(text) is not text or any(character in text for character in "\x85\xa0\u2028\u2029"):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def dump_yaml(documents: Iterable[Any]) -> str:
    """YAML that kubectl, and `read_yaml`, read back unchanged."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
