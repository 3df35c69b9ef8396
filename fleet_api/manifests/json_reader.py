"""Reading JSON values that follow one another, as `jq` prints them and kubectl accepts them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from fleet_api.errors import InputError, LimitError
from fleet_api.manifests.budget import TOO_DEEP, Budget

_NEXT = re.compile(r"(?P<separator>^---(?=\s|\Z))|[^ \t\r\n]", re.MULTILINE)
_CHUNK = 1 << 20


def read_json(data: bytes, source: str, budget: Budget) -> Iterator[tuple[Any, int]]:
    """Each value of a UTF-8 stream, with its line. Raises json.JSONDecodeError, since the text may yet be YAML."""
    spend_json_values(data, source, budget)
    text, decoder = data.decode(), json.JSONDecoder()
    start, end, line = 0, 0, 1
    while found := _NEXT.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        budget.documents -= 1
        budget.check(f"{source}:{line}")
        if found["separator"]:
            end = found.end()
            continue
        try:
            content, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise LimitError(f"{source}:{line}: {TOO_DEEP}") from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise InputError(f"{source}:{line}: a number has thousands of digits. Put it in quotes.") from None
        yield content, line


def spend_json_values(data: bytes, source: str, budget: Budget) -> None:
    """Count the values before they are parsed: 128 MiB of `[],` would become gigabytes."""
    if (rough := _separators(data)) < budget.values // 100:
        budget.values -= rough
        return
    # Embedded dashboards are full of commas, so a count that matters has to leave out what is within strings.
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    within_string = 0
    for start in range(0, len(data), _CHUNK):
        pieces = data[start : start + _CHUNK].split(b'"')
        budget.values -= _separators(b"".join(pieces[within_string::2]))
        budget.check(source)
        within_string ^= (len(pieces) - 1) % 2


def _separators(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")
