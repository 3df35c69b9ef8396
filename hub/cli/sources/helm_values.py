"""The values that a chart is given, read here to refuse ciphertext and to keep them out of Helm's messages."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet_api.errors import InputError
from fleet_api.limits import MAX_REQUEST_BYTES
from fleet_api.manifests import sops
from fleet_api.manifests.documents import Document, read_stream
from fleet_api.masking import MASK

_REMEDY = "sops -d FILE | fleethub apply NAME --helm CHART --values -"
# Hiding shorter ones, such as "1" or "tcp", would leave little to read.
_SHORTEST_HIDDEN = 4


@dataclass(frozen=True)
class Values:
    given: list[Document]
    stdin: bytes
    """What `--values -` read, to be passed on."""
    repeatable: bool
    """False if a file is a pipe, as in `<(sops -d FILE)`, which only Helm may read, and only once."""

    @classmethod
    def read(cls, files: Sequence[str], sets: Sequence[str]) -> Values:
        stdin = sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1) if "-" in files else b""
        given = _parsed(stdin, "standard input")
        for path in filter(os.path.isfile, files):
            given += _parsed(Path(path).read_bytes(), path)
        for setting in sets:
            # Helm splits at each comma, and quotes the pieces that it cannot read.
            value = setting.partition("=")[2].replace("\\,", ",")
            given.append(Document(value, "--set", 0))
            given += [Document(piece, "--set", 0) for piece in re.split(r"[,={}]", value)]
        return cls(given, stdin, not any(os.path.exists(path) and not os.path.isfile(path) for path in files))

    def refuse_ciphertext(self, chart: str, rendered: Sequence[Document]) -> None:
        """Checked in the values, since a template may hash or test one. A chart may pass one on to a SopsSecret."""
        holders = [each.content for each in rendered if sops.is_made_for_ciphertext(each.content)]
        passed_on = sops.ciphertexts_in(json.dumps(holders))
        defaults = os.path.join(chart, "values.yaml")
        own = _parsed(Path(defaults).read_bytes(), defaults) if os.path.isfile(defaults) else []
        # The chart's own file may hold an example that the given values replace. It counts if SOPS encrypted it.
        own = [each for each in own if sops.is_encrypted_file(json.dumps(each.content).encode())]
        for document in [*self.given, *own]:
            for field, ciphertext in sops.find_ciphertext(document.content):
                if ciphertext not in passed_on:
                    raise sops.refusal(document.source, field, _REMEDY)

    def hide(self, message: str) -> str:
        """A schema's or a template's error can quote a value, and any value may be a password."""
        texts = {text for each in self.given for text in _texts(each.content) if len(text) >= _SHORTEST_HIDDEN}
        forms = {form for text in texts for form in (text, json.dumps(text)[1:-1], _encoded(text))}
        for form in sorted((form for form in forms if form in message), key=len, reverse=True):
            # Within a path, it is the chart's name or the like.
            message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9]|/templates/|/charts/)", "\0", message)
        return message.replace("\0", MASK)


def _parsed(data: bytes, source: str) -> list[Document]:
    with contextlib.suppress(InputError):
        return read_stream(data, source)
    # Helm judges what is not YAML, such as a dotenv file.
    return [Document(data.decode(errors="replace"), source, 0)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif not isinstance(value, bool | None):
        yield from (str(value), *map(str.strip, str(value).splitlines()))


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()
